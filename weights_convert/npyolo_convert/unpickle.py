"""Read a pickle as data.

A pickle is a program for a small stack machine. Ours is a machine that cannot import or call: where
the program says "call this", it writes down a `Call`. Python's own unpickler is not safe even with
`find_class` overridden: ten bytes make it allocate gigabytes, and a nested tuple as a key overflows
its stack.
"""

import pickletools
from dataclasses import dataclass
from typing import Any

from npyolo_convert.budget import checked_name
from npyolo_convert.limits import MAX_GLOBALS, MAX_OPCODES
from npyolo_convert.tree import ModelError


@dataclass(eq=False, repr=False, slots=True)
class Global:
    """A class or function that the pickle names."""

    path: str


@dataclass(eq=False, repr=False, slots=True)
class Call:
    """An object that the pickle wanted to make. `path` is empty if what makes it has no name."""

    path: str
    args: tuple[Any, ...]
    state: Any = None


@dataclass(eq=False, repr=False, slots=True)
class Persistent:
    """A reference to something outside the pickle. For torch, that is a storage."""

    key: Any


_NUMBERS = {"BININT", "BININT1", "BININT2", "LONG1", "LONG4", "BINFLOAT"}
_LITERALS = _NUMBERS | {"NONE", "BINUNICODE", "SHORT_BINUNICODE", "BINBYTES", "SHORT_BINBYTES", "BYTEARRAY8"}


def unpickle(program: bytes) -> Any:
    """Lists, tuples, dicts and scalars come back as such, sets as lists, and all else as the records above."""
    machine = _Machine()
    try:
        for count, (opcode, argument, _) in enumerate(pickletools.genops(program)):
            if count >= MAX_OPCODES:
                raise ModelError(f"its pickle has more than {MAX_OPCODES:,} instructions")
            machine.step(opcode.name, argument)
        return machine.stack.pop()
    except ModelError:
        raise
    except (ValueError, LookupError, DeprecationWarning):  # The last, for a bad escape, if warnings are errors.
        raise ModelError("its pickle is damaged") from None


class _Machine:
    def __init__(self) -> None:
        self.stack: list[Any] = []
        self._below_marks: list[list[Any]] = []
        self._memo: dict[int, Any] = {}
        self._globals = 0

    def step(self, opcode: str, argument: Any) -> None:
        stack = self.stack
        if opcode in _LITERALS:
            stack.append(argument)
            return
        match opcode:
            case "BINPUT" | "LONG_BINPUT":
                self._memo[argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(self._memo[argument])
            case "MEMOIZE":
                self._memo[len(self._memo)] = stack[-1]
            case "REDUCE" | "NEWOBJ":
                stack.append(_call(*self._pop(2)))
            case "NEWOBJ_EX":
                stack.append(_call(*self._pop(3)[:2]))
            case "EMPTY_TUPLE":
                stack.append(())
            case "EMPTY_DICT":
                stack.append({})
            case "EMPTY_LIST" | "EMPTY_SET":
                stack.append([])
            case "NEWTRUE" | "NEWFALSE":
                stack.append(opcode == "NEWTRUE")
            case "MARK":
                self._below_marks.append(stack)
                self.stack = []
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._pop(int(opcode[-1]))))
            case "TUPLE" | "FROZENSET":
                items = self._pop_to_mark()
                self.stack.append(tuple(items))
            case "SETITEM" | "SETITEMS":
                items = self._pop(2) if opcode == "SETITEM" else self._pop_to_mark()
                _fill(self.stack[-1], items)
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = self._pop(1) if opcode == "APPEND" else self._pop_to_mark()
                if isinstance(self.stack[-1], list):
                    self.stack[-1].extend(items)
            case "BUILD":
                state = stack.pop()
                if isinstance(stack[-1], Call):
                    stack[-1].state = state
            case "BINPERSID":
                stack.append(Persistent(stack.pop()))
            case "GLOBAL" | "STACK_GLOBAL":
                self._globals += 1
                if self._globals > MAX_GLOBALS:
                    raise ModelError(f"its pickle names more than {MAX_GLOBALS:,} classes and functions")
                module, name = argument.split(" ", 1) if opcode == "GLOBAL" else self._pop(2)
                stack.append(_global(module, name))
            case "POP":
                stack.pop()
            case "POP_MARK":
                self._pop_to_mark()
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise ModelError(f"its pickle has the instruction {opcode}, which torch does not write")

    def _pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _pop_to_mark(self) -> list[Any]:
        items, self.stack = self.stack, self._below_marks.pop()
        return items


def _global(module: object, name: object) -> Global:
    if not (isinstance(module, str) and isinstance(name, str)):
        raise ValueError("a global's name is not text")
    return Global(checked_name(f"{module}.{name}"))


def _call(callee: object, args: object) -> Any:
    if not isinstance(args, tuple):
        raise ValueError("arguments are not a tuple")
    match callee:
        case Global(path):
            pass
        case Call("dill._dill._create_type", (_, name, _, {"__module__": module})):  # A class stored as its code.
            path = _global(module, name).path
        case _:
            path = ""
    return {} if path == "collections.OrderedDict" else Call(path, args)


def _fill(target: object, items: list[Any]) -> None:
    """Keep only keys that are short text or small integers: hashing or comparing others can take for ever."""
    if isinstance(target, dict):
        for key, value in zip(items[::2], items[1::2], strict=True):
            if (isinstance(key, str) and len(key) <= 1024) or (isinstance(key, int) and key.bit_length() < 32):
                target[key] = value
