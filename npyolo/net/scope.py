"""A module of an untrusted tree, read only through checks.

Our kernels check no bounds, so every setting and array passes through here on its way into the graph.
"""

import reprlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from npyolo.arrays import Array, Pair
from npyolo_convert.limits import MAX_CHANNELS, MAX_WINDOW
from npyolo_convert.tree import ModelError, Module

FLOAT32_MAX = 2.0**128 - 2.0**104
FLOATS = set(map(np.dtype, (np.float16, np.float32, np.float64)))
SHOWN_PARTS = 12
COUNTERS = ("num_batches_tracked", "total_ops", "total_params")  # Left by training and by profilers.
RENAMED: dict[str, str] = {}  # For a user's class, by its name or its whole path, the standard class that it equals.


class Scope:
    """A module and its checkpoint path. `w["cv1"]` is a child's scope, and iterating gives a Sequential's."""

    def __init__(self, module: Module, path: str, layer: str = "") -> None:
        self.module = module
        self.kind = RENAMED.get(module.kind) or RENAMED.get(module.kind.rpartition(".")[2], module.kind)
        self.path = path
        self._layer = layer  # How errors introduce the layer that this module is part of.
        self._read = set(COUNTERS)

    def __contains__(self, name: str) -> bool:
        return name in self.module.children

    def __getitem__(self, name: str) -> "Scope":
        if name not in self.module.children:
            raise self.error(f"its part {name!r} is missing")
        self._read.add(name)
        return Scope(self.module.children[name], f"{self.path}.{name}", self._layer or self._title())

    def __iter__(self) -> Iterator["Scope"]:
        if self.kind not in ("Sequential", "ModuleList"):
            raise self.error("a Sequential or ModuleList belongs here")
        for index, name in enumerate(self.module.children):
            if name != str(index):
                raise self.error(f"its part number {index} is named {reprlib.repr(name)}")
            yield self[name]

    def error(self, problem: str) -> ModelError:
        """An error that names the layer and the block."""
        where = f"{self._layer}, {self.path} ({kind_of(self.module)})" if self._layer else self._title()
        return ModelError(f"{where}: {problem}")

    def if_renamed(self, usual: str) -> str:
        """Advice for a class that no block can describe."""
        line = f"renamed({kind_of(self.module)!r}, {usual!r})"
        return f"If it is such a class under another name, say so in one line, as in {line}: see docs/blocks.md"

    def _title(self) -> str:
        kind = kind_of(self.module)
        return f"layer {self.path.removeprefix('model.')} ({kind})" if self.path.startswith("model.") else kind

    def parts(self) -> str:
        """Its children and arrays, for an error. It is empty if there are none."""
        parts = [f"{name} ({kind_of(child)})" for name, child in self.module.children.items()]
        parts += [f"{name} {list(array.shape)}" for name, array in self.module.arrays.items() if name not in COUNTERS]
        more = f" and {len(parts) - SHOWN_PARTS} more" if len(parts) > SHOWN_PARTS else ""
        return f"the parts {', '.join(parts[:SHOWN_PARTS])}{more}" if parts else ""

    def skip(self, *names: str) -> None:
        """Declare parts that do not affect inference."""
        self._read.update(names)

    def check_all_read(self) -> None:
        """Refuse a block that someone has extended: to leave their part out would give wrong results."""
        for name in (*self.module.children, *self.module.arrays):
            if name not in self._read:
                raise self.error(
                    f"it has a part {reprlib.repr(name)} that the standard block lacks, or that its @block leaves "
                    "unused: see docs/blocks.md"
                )

    def expect(self, name: str, *allowed: object) -> None:
        """Refuse a setting that we do not implement. A missing one has the first allowed value."""
        if self.module.attrs.get(name, allowed[0]) not in allowed:
            raise self._bad(name, repr(allowed[0]))

    def flag(self, name: str, default: bool | None = None) -> bool:
        value = self.module.attrs.get(name, default)
        if value not in (False, True):
            raise self._bad(name, "true or false")
        return bool(value)

    def number(self, name: str) -> float:
        value = self.module.attrs.get(name)
        if not isinstance(value, (int, float)) or not abs(value) <= FLOAT32_MAX:
            raise self._bad(name, "a finite number")
        return float(value)

    def count(self, name: str, most: int = MAX_CHANNELS, default: int | None = None) -> int:
        value: Any = self.module.attrs.get(name, default)
        if not _is_whole(value, 1, most):
            raise self._bad(name, f"a whole number from 1 to {most}")
        return int(value)

    def pair(self, name: str, least: int = 1, most: int = MAX_WINDOW) -> Pair:
        """A setting for both axes, which torch stores as one number or as two."""
        value = self.module.attrs.get(name)
        both: Any = value if isinstance(value, list) else [value]
        both = both * 2 if len(both) == 1 else both
        if len(both) != 2 or not (_is_whole(both[0], least, most) and _is_whole(both[1], least, most)):
            raise self._bad(name, f"one or two whole numbers from {least} to {most}")
        return int(both[0]), int(both[1])

    def counts(self, name: str, least: int = 1, most: int = MAX_CHANNELS) -> list[int]:
        values = self.module.attrs.get(name)
        if not isinstance(values, list) or not all(_is_whole(each, least, most) for each in values):
            raise self._bad(name, f"a list of whole numbers from {least} to {most}")
        return [int(each) for each in values]

    def values(self, name: str) -> Array:
        """An array of any shape, flat and in float64, for a block to compute with."""
        rank = np.ndim(self.module.arrays.get(name, 0))
        return self.array(name, *[None] * rank).astype(np.float64).ravel()

    def tensor(self, name: str) -> Array:
        """A copy of an array in its own shape, for a function to compute with. Floats are float32."""
        if name not in self.module.arrays:
            raise self.error(f"its {name} is missing")
        self._read.add(name)
        array = self.module.arrays[name]
        return array.astype(np.float32 if array.dtype in FLOATS else array.dtype)

    def array(self, name: str, *shape: int | None) -> Array:
        """A float array of this shape, as stored; None stands for any length. The readers refuse NaN and infinity."""
        array = self.module.arrays.get(name)
        if array is None:
            raise self.error(f"its {name} is missing")
        self._read.add(name)
        if not 0 < array.size <= MAX_CHANNELS and not all(0 < length <= MAX_CHANNELS for length in array.shape):
            raise self.error(f"its {name} has the shape {array.shape}, but each side must be 1 to {MAX_CHANNELS:,}")
        if shape != array.shape and not _fits(array.shape, shape):
            needed = str(shape).replace("None", "any")
            raise self.error(f"its {name} has the shape {array.shape}, but the layer needs {needed}")
        if array.dtype not in FLOATS:
            raise self.error(f"its {name} holds {array.dtype}, not floating-point numbers")
        return array

    def optional_array(self, name: str, *shape: int | None) -> Array | None:
        return self.array(name, *shape) if name in self.module.arrays else None

    def _bad(self, name: str, wanted: str) -> ModelError:
        found = reprlib.repr(self.module.attrs[name]) if name in self.module.attrs else "missing"
        return self.error(f"its {name} is {found}, but npyolo runs only {wanted}")


def kind_of(module: Module) -> str:
    """The module's kind, short and free of control characters."""
    return repr(module.kind[:80])[1:-1]


def _fits(shape: tuple[int, ...], needed: tuple[int | None, ...]) -> bool:
    return len(shape) == len(needed) and all(a in (None, b) for a, b in zip(needed, shape, strict=True))


def _is_whole(value: object, least: int, most: int) -> bool:
    return isinstance(value, (int, float)) and least <= value <= most and value == int(value)
