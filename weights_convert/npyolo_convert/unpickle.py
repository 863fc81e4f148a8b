"""Read a pickle as data.

A pickle is a program for a small stack machine. Ours is a machine that cannot import or call: where
the program says "call this", it writes down a `Call`. Python's own unpickler is not safe even with
`find_class` overridden: ten bytes make it allocate gigabytes, and a nested tuple as a key overflows
its stack.
"""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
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


Reader = Callable[[bytes, int], tuple[Any, int]]  # The program and a place in it, to a value and the place after it.


def _number(form: str) -> Reader:
    unpack, size = struct.Struct(form).unpack_from, struct.calcsize(form)
    return lambda program, at: (unpack(program, at)[0], at + size)


def _sized(form: str, convert: Callable[[bytes], Any]) -> Reader:
    """Bytes that follow their count. If they are too few, the next instruction lies past the end."""
    unpack, size = struct.Struct(form).unpack_from, struct.calcsize(form)

    def read(program: bytes, at: int) -> tuple[Any, int]:
        stop = at + size + unpack(program, at)[0]
        return convert(program[at + size : stop]), stop

    return read


_text, _integer = (
    partial(str, encoding="utf-8", errors="surrogatepass"),
    partial(int.from_bytes, byteorder="little", signed=True),
)
_index = struct.Struct("<I").unpack_from
_CONSTANTS = {0x29: (), 0x4E: None, 0x88: True, 0x89: False}  # EMPTY_TUPLE, NONE, NEWTRUE, NEWFALSE
_LITERALS: dict[int, Reader] = {
    0x4A: _number("<i"),  # BININT
    0x4D: _number("<H"),  # BININT2
    0x47: _number(">d"),  # BINFLOAT
    0x8A: _sized("B", _integer),  # LONG1
    0x8B: _sized("<I", _integer),  # LONG4
    0x8C: _sized("B", _text),  # SHORT_BINUNICODE
    0x58: _sized("<I", _text),  # BINUNICODE
    0x43: _sized("B", bytes),  # SHORT_BINBYTES
    0x42: _sized("<I", bytes),  # BINBYTES
    0x96: _sized("<Q", bytearray),  # BYTEARRAY8
}


def unpickle(program: bytes) -> Any:
    """Lists, tuples, dicts and scalars come back as such, sets as lists, and all else as the records above."""
    try:
        return _run(program)
    except ModelError:
        raise
    except (ValueError, LookupError, struct.error, DeprecationWarning):  # The last, if a bad escape is an error.
        raise ModelError("its pickle is damaged") from None


def _run(program: bytes) -> Any:
    """One loop with no call for most instructions, and the commonest first: a model has tens of thousands."""
    stack: list[Any] = []
    below_marks: list[list[Any]] = []
    memo: dict[int, Any] = {}
    at = names = 0
    for _ in range(MAX_OPCODES):
        code = program[at]
        at += 1
        match code:
            case 0x68:  # BINGET
                stack.append(memo[program[at]])
                at += 1
            case 0x72:  # LONG_BINPUT
                memo[_index(program, at)[0]] = stack[-1]
                at += 4
            case _ if code in _CONSTANTS:
                stack.append(_CONSTANTS[code])
            case 0x52 | 0x81:  # REDUCE, NEWOBJ
                args = stack.pop()
                stack[-1] = _call(stack[-1], args)
            case 0x4B:  # BININT1
                stack.append(program[at])
                at += 1
            case 0x28:  # MARK
                below_marks.append(stack)
                stack = []
            case _ if code in _LITERALS:
                value, at = _LITERALS[code](program, at)
                stack.append(value)
            case 0x74 | 0x91:  # TUPLE, FROZENSET
                items, stack = stack, below_marks.pop()
                stack.append(tuple(items))
            case 0x85 | 0x86 | 0x87:  # TUPLE1, TUPLE2, TUPLE3
                stack.append(tuple(_pop(stack, code - 0x84)))
            case 0x75 | 0x73:  # SETITEMS, SETITEM
                items, stack = (stack, below_marks.pop()) if code == 0x75 else (_pop(stack, 2), stack)
                _fill(stack[-1], items)
            case 0x51:  # BINPERSID
                stack[-1] = Persistent(stack[-1])
            case 0x5D | 0x8F:  # EMPTY_LIST, EMPTY_SET
                stack.append([])
            case 0x7D:  # EMPTY_DICT
                stack.append({})
            case 0x62:  # BUILD
                state = stack.pop()
                if isinstance(stack[-1], Call):
                    stack[-1].state = state
            case 0x71:  # BINPUT
                memo[program[at]] = stack[-1]
                at += 1
            case 0x6A:  # LONG_BINGET
                stack.append(memo[_index(program, at)[0]])
                at += 4
            case 0x94:  # MEMOIZE
                memo[len(memo)] = stack[-1]
            case 0x65 | 0x90 | 0x61:  # APPENDS, ADDITEMS, APPEND
                items, stack = (_pop(stack, 1), stack) if code == 0x61 else (stack, below_marks.pop())
                if isinstance(stack[-1], list):
                    stack[-1].extend(items)
            case 0x63 | 0x93:  # GLOBAL, STACK_GLOBAL
                if (names := names + 1) > MAX_GLOBALS:
                    raise ModelError(f"its pickle names more than {MAX_GLOBALS:,} classes and functions")
                for _ in range(2 if code == 0x63 else 0):  # The module and the name are two lines of text.
                    start, at = at, program.index(b"\n", at) + 1
                    stack.append(program[start : at - 1].decode())
                stack.append(_global(*_pop(stack, 2)))
            case 0x92:  # NEWOBJ_EX
                stack.append(_call(*_pop(stack, 3)[:2]))
            case 0x30:  # POP
                stack.pop()
            case 0x31:  # POP_MARK
                stack = below_marks.pop()
            case 0x80 | 0x95:  # PROTO, FRAME
                at += 1 if code == 0x80 else 8
            case 0x2E:  # STOP
                return stack.pop()
            case _:
                from pickletools import genops

                name = next(genops(program[at - 1 :]))[0].name
                raise ModelError(f"its pickle has the instruction {name}, which torch does not write")
    raise ModelError(f"its pickle has more than {MAX_OPCODES:,} instructions")


def _pop(stack: list[Any], count: int) -> list[Any]:
    if len(stack) < count:
        raise IndexError("the stack is too low")
    items = stack[-count:]
    del stack[-count:]
    return items


def _global(module: object, name: object) -> Global:
    if not (isinstance(module, str) and isinstance(name, str)):
        raise ValueError("a global's name is not text")
    return Global(checked_name(f"{module}.{name}"))


def _call(callee: object, args: object) -> Any:
    if not isinstance(args, tuple):
        raise ValueError("arguments are not a tuple")
    if type(callee) is Global:
        return {} if callee.path == "collections.OrderedDict" else Call(callee.path, args)
    match callee:
        case Call("dill._dill._create_type", (_, name, _, {"__module__": module})):  # A class stored as its code.
            return _call(_global(module, name), args)
    return Call("", args)


def _fill(target: object, items: list[Any]) -> None:
    """Keep only keys that are short text or small integers: hashing or comparing others can take for ever."""
    if isinstance(target, dict):
        for key, value in zip(items[::2], items[1::2], strict=True):
            if (type(key) is str and len(key) <= 1024) or (isinstance(key, int) and key.bit_length() < 32):
                target[key] = value
