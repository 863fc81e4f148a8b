"""Dataclasses that are quick to define, for the sixty or so that every start-up has to define."""

from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:  # It only speaks to the type checker, and Python 3.10 lacks it.

    def dataclass_transform(**_):
        return lambda function: function


T = TypeVar("T")


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def record(cls: type[T]) -> type[T]:
    """A dataclass that equals only itself, and that the type checker holds frozen.

    `dataclass` compiles each method that it writes, and a frozen one with equality has six. This has none.
    """
    cls.__doc__ = cls.__doc__ or cls.__name__  # Or `dataclass` would inspect its signature to write one.
    made: Any = dataclass(init=False, eq=False, repr=False)(cls)
    every = fields(made)
    names, in_order = {one.name for one in every}, [one.name for one in every if not one.kw_only]
    defaults = {one.name: one.default for one in every if one.default is not MISSING}
    check = getattr(made, "__post_init__", None)

    def __init__(self: Any, *values: Any, **named: Any) -> None:
        given = dict(zip(in_order, values, strict=False), **named)
        vars(self).update(defaults, **given)
        if len(given) != len(values) + len(named) or vars(self).keys() != names:
            wrong = ", ".join(map(repr, sorted(vars(self).keys() ^ names))) or "one value for each field"
            raise TypeError(f"{cls.__name__} {'has no argument' if given.keys() - names else 'needs'} {wrong}")
        if check:
            check(self)

    made.__init__ = __init__
    if made.__repr__ is object.__repr__:
        made.__repr__ = _show
    return cls


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def value(cls: type[T]) -> type[T]:
    """A record that is frozen, and equals any other with the same fields."""
    made: Any = record(cls)
    key = attrgetter(*(one.name for one in fields(made) if one.compare))
    made.__eq__ = lambda self, other: type(other) is cls and key(self) == key(other)
    made.__hash__ = lambda self: hash(key(self))
    made.__setattr__ = made.__delattr__ = _refuse
    return cls


def _refuse(self: object, name: str, *_: object) -> None:
    raise FrozenInstanceError(f"cannot change {name!r} of a {type(self).__name__}")


def _show(self: Any) -> str:
    return f"{type(self).__name__}({', '.join(f'{one.name}={getattr(self, one.name)!r}' for one in fields(self))})"


def changed(old: T, **changes: Any) -> T:
    """`dataclasses.replace` at a fifth of its cost, for a record that caches nothing. A plan makes over a thousand."""
    new = object.__new__(type(old))
    vars(new).update(vars(old), **changes)
    if hasattr(new, "__post_init__"):
        new.__post_init__()
    return new
