"""The array type of results: a NumPy array that also answers what scripts ask of a torch tensor."""

from __future__ import annotations

import builtins
import operator
import sys
from collections.abc import Callable, Iterator
from functools import cache, partialmethod
from typing import TYPE_CHECKING, Any

import numpy as np

from npyolo.arrays import Array, as_array, is_torch_tensor

if TYPE_CHECKING:
    from typing_extensions import Self

    _NumpyArray = np.ndarray[Any, np.dtype[Any]]
else:
    _NumpyArray = np.ndarray


class OnHost:
    """Results are always in the host's memory, so moving them is nothing to do."""

    def cpu(self) -> Self:
        return self

    def cuda(self, *device: Any, **options: Any) -> Self:
        return self

    def detach(self) -> Self:
        return self


class _Size(int):
    """`size` is a count of elements to NumPy, and a method that gives the shape to torch."""

    shape: tuple[int, ...]

    def __call__(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]


class _Picked(tuple[Any, Any]):
    """What torch's max, min, sort and topk give."""

    values = property(operator.itemgetter(0))
    indices = property(operator.itemgetter(1))


def _numpys(name: str) -> Any:
    """NumPy's method of that name, which takes torch's `dim` and `keepdim` as well."""

    def method(self: Tensor, *args: Any, **options: Any) -> Any:
        names = {"dim": "axis", "keepdim": "keepdims"}
        answer = getattr(self.numpy(), name)(*args, **{names.get(key, key): value for key, value in options.items()})
        return None if answer is None else np.asarray(answer).view(type(self))

    return method


def _extreme(name: str) -> Any:
    """NumPy's max or min. Called with torch's `dim` or `keepdim`, it gives the places too."""

    def method(self: Tensor, *args: Any, **options: Any) -> Any:
        values = _numpys(name)(self, *args, **options)
        is_torchs = options.keys() & {"dim", "keepdim"}
        return _Picked((values, _numpys(f"arg{name}")(self, *args, **options))) if is_torchs else values

    return method


def _unless_unclear(name: str, torchs: str, method: Any = None, when: Callable[..., Any] = lambda x, args: True) -> Any:
    """A method that torch and NumPy read differently `when` it has those arguments and no keyword tells which is meant.

    That call is an error. `torchs` is how to ask for torch's meaning.
    """

    def checked(self: Tensor, *args: Any, **options: Any) -> Any:
        if not options and not isinstance(self, TensorOfScalars) and when(self, args):
            given = ", ".join(map(repr, args))
            raise TypeError(
                f"torch and NumPy read x.{name}({given}) differently: for torch's meaning write "
                f"{torchs.format(given)}, and for NumPy's x.numpy().{name}({given})"
            )
        return (method or _numpys(name))(self, *args, **options)

    return checked


def _swaps_otherwise(x: Array, axes: tuple[Any, ...]) -> bool:
    """Torch swaps two axes, where NumPy takes them for the new order. Only (1, 0) of a matrix means the same."""
    return len(axes) == 2 and (x.ndim, axes[0] % 2, axes[1] % 2) != (2, 1, 0)


class Tensor(OnHost, _NumpyArray):
    """An ndarray with the methods of a torch tensor that scripts use on results. `.numpy()` gives a plain view.

    An element of a float array is a Tensor with no axes, as in torch, so `box.conf[0].cpu()` works. An element
    of an integer array has those methods too, but is a NumPy integer: OpenCV takes nothing else for a coordinate.
    """

    device = "cpu"
    is_cuda = is_quantized = False  # torchvision asks.

    def numpy(self) -> Array:
        return np.asarray(self)

    @property
    def data(self) -> Any:
        """Torch's meaning: the tensor itself."""
        return self

    def astype(self, *args: Any, **options: Any) -> Any:
        """As NumPy's. Only a script that expects a plain array or number calls this, so it gets one."""
        return self.numpy().astype(*args, **options)[()]

    def to(self, *targets: Any, **options: Any) -> Tensor:
        """Convert to a dtype, NumPy's or torch's. A device is ignored."""
        for target in (*targets, options.get("dtype")):
            if isinstance(target, type | np.dtype):
                return self._cast(target)
            if str(target).startswith("torch."):
                return self._cast(str(target).removeprefix("torch."))
        return self

    def type(self, dtype: Any) -> Tensor:
        return self.to(dtype)

    def _cast(self, dtype: Any) -> Tensor:
        return self.numpy().astype(dtype, copy=False).view(Tensor)

    int, long, byte = partialmethod(_cast, np.int32), partialmethod(_cast, np.int64), partialmethod(_cast, np.uint8)
    bool, float, double = partialmethod(_cast, np.bool_), partialmethod(_cast, "f4"), partialmethod(_cast, "f8")

    def clone(self) -> Tensor:
        return self.copy()

    def contiguous(self) -> Tensor:
        return self if self.flags.c_contiguous else self.copy()

    def numel(self) -> builtins.int:
        return self.numpy().size

    def dim(self) -> builtins.int:
        return self.ndim

    @property
    def size(self) -> _Size:
        size = _Size(self.numel())
        size.shape = self.shape
        return size

    def unique(self, return_counts: builtins.bool = False) -> Any:
        values, counts = np.unique(self.numpy(), return_counts=True)
        return (as_tensor(values), as_tensor(counts)) if return_counts else as_tensor(values)

    def abs(self) -> Tensor:
        return as_tensor(np.abs(self))

    def clamp(self, min: Any = None, max: Any = None) -> Tensor:
        return as_tensor(np.clip(self.numpy(), min, max))

    def argsort(self, *args: Any, descending: builtins.bool = False, **options: Any) -> Tensor:
        places: Tensor = _numpys("argsort")(-self.double() if descending else self, *args, **options)
        return places

    def _sort(self, *args: Any, **options: Any) -> Any:
        """NumPy's, in place. Called with torch's `dim` or `descending`, it gives the sorted values and their places."""
        if not options.keys() & {"dim", "descending", "stable"}:
            return self.numpy().sort(*args, **options)
        return self._sorted(*args, **options)

    def _sorted(self, dim: builtins.int = -1, descending: builtins.bool = False, stable: object = True) -> _Picked:
        places = self.argsort(dim, descending=descending, kind="stable")
        return _Picked((as_tensor(np.take_along_axis(self.numpy(), places.numpy(), dim)), places))

    def topk(self, k: builtins.int) -> _Picked:
        return _Picked(part[..., :k] for part in self._sorted(descending=True))

    def eq(self, other: Any) -> Tensor:
        return as_tensor(self == other)

    def _nonzero(self, as_tuple: builtins.bool = True) -> Any:
        return self.numpy().nonzero() if as_tuple else as_tensor(np.argwhere(self.numpy()))

    def squeeze(self, axis: Any = None, dim: Any = None) -> Tensor:
        """As in torch, an axis that is longer than 1 stays."""
        axis = dim if axis is None else axis
        stays = isinstance(axis, builtins.int) and self.shape[axis] != 1
        return self if stays else self.numpy().squeeze(axis).view(type(self))

    def unsqueeze(self, dim: builtins.int) -> Tensor:
        return as_tensor(np.expand_dims(self, dim))

    def permute(self, *dims: Any) -> Tensor:
        return as_tensor(self.numpy().transpose(*dims))

    sum, mean, prod, amax = map(_numpys, ("sum", "mean", "prod", "max"))
    any, all, argmax, argmin = map(_numpys, ("any", "all", "argmax", "argmin"))

    max = _unless_unclear("max", "x.max(dim={})", _extreme("max"), lambda x, args: args)
    min = _unless_unclear("min", "x.min(dim={})", _extreme("min"), lambda x, args: args)
    transpose = _unless_unclear("transpose", "x.swapaxes({})", when=_swaps_otherwise)
    repeat = _unless_unclear("repeat", "np.tile(x, ({}))")
    sort = _unless_unclear("sort", "x.sort(dim=..., descending=False)", _sort)
    nonzero = _unless_unclear("nonzero", "x.nonzero(as_tuple=False)", _nonzero)
    std = _unless_unclear("std", "x.std(..., ddof=1)", np.ndarray.std)
    var = _unless_unclear("var", "x.var(..., ddof=1)", np.ndarray.var)
    put, resize = _unless_unclear("put", "torch.put(x, {})"), _unless_unclear("resize", "x.reshape({})")

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(plain_index(index))
        if isinstance(item, np.integer):
            return _with_methods(item.dtype)(item)
        return as_tensor(item) if isinstance(item, np.floating) else item

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    # NumPy converts only an array with no axes to a number. Torch converts any with one element, such as `box.cls`.

    def __int__(self) -> builtins.int:
        return builtins.int(self._number())

    def __float__(self) -> builtins.float:
        return builtins.float(self._number())

    def __index__(self) -> builtins.int:
        return operator.index(self._number())

    def __round__(self, digits: builtins.int | None = None) -> Any:
        return round(self._number(), digits)

    def __hash__(self) -> builtins.int:  # type: ignore[override]
        return hash(self._number())

    def __format__(self, spec: str) -> str:
        return format(self._number(), spec) if spec or not self.ndim else str(self)

    def _number(self) -> Any:
        if self.numel() != 1:
            raise TypeError(f"an array of shape {self.shape} is not one number: index it, or call .tolist()")
        return self.item()

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """NumPy's functions get plain arrays, as they call the methods above in NumPy's meaning."""
        return super().__array_function__(function, types, *_converted((args, kwargs), np.asarray))

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Torch calls this when one of its functions, such as torch.where, meets one of our arrays."""
        args, kwargs = _converted((args, kwargs or {}), lambda x: sys.modules["torch"].from_numpy(x.numpy().copy()))
        return function(*args, **kwargs)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise AttributeError(f"a result's array has no {name!r}: for all of torch, use torch.from_numpy(x.numpy())")


@cache
def _with_methods(dtype: np.dtype[Any]) -> Any:
    """A subclass of one of NumPy's integers that borrows from Tensor whatever it lacks."""
    integer = dtype.type

    def borrow(self: Any, name: str) -> Any:
        return object.__getattribute__(self, name) if name.startswith("_") else getattr(as_tensor(integer(self)), name)

    return type(integer.__name__, (integer,), {"__getattr__": borrow, "__repr__": lambda self: repr(integer(self))})


class TensorOfScalars(Tensor):
    """What a container holds after `.numpy()`. Calls have NumPy's meaning, and elements are NumPy's numbers."""

    def __getitem__(self, index: Any) -> Any:
        return np.ndarray.__getitem__(self, plain_index(index))


def _converted(value: Any, convert: Callable[[Tensor], Any]) -> Any:
    """Arguments with each Tensor among them converted."""
    if type(value) in (list, tuple):
        return type(value)(_converted(item, convert) for item in value)
    if type(value) is dict:
        return {key: _converted(item, convert) for key, item in value.items()}
    return convert(value) if isinstance(value, Tensor) else value


def as_tensor(values: Any) -> Tensor:
    return as_array(values).view(Tensor)


def plain_index(index: Any) -> Any:
    """An index without torch tensors, one of which NumPy would take for an integer if it had one element."""
    if type(index) is tuple:
        return tuple(map(plain_index, index))
    return as_array(index) if is_torch_tensor(index) else index
