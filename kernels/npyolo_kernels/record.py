"""A dataclass that is quick to define, for the forty or so that every start-up has to define."""

from dataclasses import dataclass, field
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

    `dataclass` compiles each method that it writes, and a frozen one with equality has six. This has one.
    """
    cls.__doc__ = cls.__doc__ or cls.__name__  # Or `dataclass` would inspect its signature to write one.
    made = dataclass(eq=False, repr=False)(cls)
    if made.__repr__ is object.__repr__:
        made.__repr__ = _show  # type: ignore[method-assign]
    return made


def _show(value: object) -> str:
    return f"{type(value).__name__}({', '.join(f'{name}={item!r}' for name, item in vars(value).items())})"


def changed(old: T, **changes: Any) -> T:
    """`dataclasses.replace` at a fifth of its cost, for a record that caches nothing. A plan makes over a thousand."""
    new = object.__new__(type(old))
    vars(new).update(vars(old), **changes)
    if hasattr(new, "__post_init__"):
        new.__post_init__()
    return new
