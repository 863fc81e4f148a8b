"""Read a pickle as data.

A pickle is a program for a small stack machine. Ours is a machine that cannot import or call: where
the program says "call this", it writes down a `Call`. Python's own unpickler is not safe even with
`find_class` overridden: ten bytes make it allocate gigabytes, and a nested tuple as a key overflows
its stack.
"""

import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from operator import methodcaller
from typing import Any

from npyolo_convert.limits import MAX_GLOBALS, MAX_OPCODES, checked_name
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


PERSISTENT = object()  # (PERSISTENT, key) refers to something outside the pickle. For torch, that is a storage.
Reader = Callable[[Iterator[int]], Any]  # It takes one value from the program's next bytes.


def _number(form: str) -> Reader:
    unpack, size = struct.Struct(form).unpack, struct.calcsize(form)
    return lambda program: unpack(bytes(islice(program, size)))[0]


def _sized(form: str, convert: Callable[[bytes], Any]) -> Reader:
    """Bytes that follow their count. If they are too few, the next instruction lies past the end."""
    count = _number(form)
    return lambda program: convert(bytes(islice(program, count(program))))


_text = methodcaller("decode", "utf-8", "surrogatepass")
_integer = partial(int.from_bytes, byteorder="little", signed=True)
_WIDE = [index.to_bytes(4, "little") for index in range(256)]
_ORDERED_DICT = Global("collections.OrderedDict")  # Each module has a dozen, most of them empty.
_CONSTANTS = {0x4E: None, 0x88: True, 0x89: False}  # NONE, NEWTRUE, NEWFALSE
_LITERALS: dict[int, Reader] = {
    0x4A: _number("<i"),  # BININT
    0x4D: _number("<H"),  # BININT2
    0x47: _number(">d"),  # BINFLOAT
    0x8A: _sized("B", _integer),  # LONG1
    0x8B: _sized("<I", _integer),  # LONG4
    0x8C: _sized("B", _text),  # SHORT_BINUNICODE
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
    except (ValueError, LookupError, StopIteration, struct.error, DeprecationWarning):  # A bad escape may warn.
        raise ModelError("its pickle is damaged") from None


def _run(data: bytes) -> Any:
    """One loop with no call for most instructions, and the commonest first: a model has tens of thousands."""
    program, names = iter(data), 0
    stack: list[Any] = []
    below_marks: list[list[Any]] = []
    memo: dict[bytes, Any] = {}  # By the four bytes of an index, which need no decoding.
    fours = map(struct.Struct("4B").pack, program, program, program, program)
    for code in islice(program, MAX_OPCODES) if len(data) > MAX_OPCODES else program:
        if code == 0x68:  # BINGET
            stack.append(memo[_WIDE[next(program)]])
        elif code == 0x72:  # LONG_BINPUT
            memo[next(fours)] = stack[-1]
        elif code == 0x29:  # EMPTY_TUPLE
            stack.append(())
        elif code == 0x52:  # REDUCE
            args, callee = stack.pop(), stack.pop()
            stack.append({} if callee is _ORDERED_DICT and type(args) is tuple else _call(callee, args))
        elif code == 0x4B:  # BININT1
            stack.append(next(program))
        elif code == 0x28:  # MARK
            below_marks.append(stack)
            stack = []
        elif code in {0x74, 0x91}:  # TUPLE, FROZENSET
            items, stack = stack, below_marks.pop()
            stack.append(tuple(items))
        elif code in _CONSTANTS:
            stack.append(_CONSTANTS[code])
        elif code == 0x58:  # BINUNICODE
            stack.append(_text(bytes(islice(program, int.from_bytes(next(fours), "little")))))
        elif code == 0x85:  # TUPLE1
            stack.append((stack.pop(),))
        elif code in {0x75, 0x73}:  # SETITEMS, SETITEM
            items, stack = (stack, below_marks.pop()) if code == 0x75 else ([stack.pop(-2), stack.pop()], stack)
            _fill(stack[-1], items)
        elif code == 0x51:  # BINPERSID
            stack.append((PERSISTENT, stack.pop()))
        elif code == 0x86:  # TUPLE2
            stack.append((stack.pop(-2), stack.pop()))
        elif code == 0x87:  # TUPLE3
            stack.append((stack.pop(-3), stack.pop(-2), stack.pop()))
        elif code in _LITERALS:
            stack.append(_LITERALS[code](program))
        elif code in {0x5D, 0x8F}:  # EMPTY_LIST, EMPTY_SET
            stack.append([])
        elif code == 0x7D:  # EMPTY_DICT
            stack.append({})
        elif code in {0x81, 0x92}:  # NEWOBJ; and NEWOBJ_EX, which also has keywords
            start = -2 if code == 0x81 else -3
            stack[start:] = [_call(stack[start], stack[start + 1])]
        elif code == 0x62:  # BUILD
            state = stack.pop()
            if isinstance(stack[-1], Call):
                stack[-1].state = state
        elif code == 0x71:  # BINPUT
            memo[_WIDE[next(program)]] = stack[-1]
        elif code == 0x6A:  # LONG_BINGET
            stack.append(memo[next(fours)])
        elif code == 0x94:  # MEMOIZE
            memo[len(memo).to_bytes(4, "little")] = stack[-1]
        elif code in {0x65, 0x90, 0x61}:  # APPENDS, ADDITEMS, APPEND
            items, stack = ([stack.pop()], stack) if code == 0x61 else (stack, below_marks.pop())
            if isinstance(stack[-1], list):
                stack[-1].extend(items)
        elif code in {0x63, 0x93}:  # GLOBAL, STACK_GLOBAL
            if (names := names + 1) > MAX_GLOBALS:
                raise ModelError(f"its pickle names more than {MAX_GLOBALS:,} classes and functions")
            for _ in range(2 if code == 0x63 else 0):  # The module and the name are two lines of text.
                stack.append(bytes(iter(lambda: next(program, -1), 0x0A)).decode())
            stack.append(_global(stack.pop(-2), stack.pop()))
        elif code == 0x30:  # POP
            stack.pop()
        elif code == 0x31:  # POP_MARK
            stack = below_marks.pop()
        elif code in {0x80, 0x95}:  # PROTO, FRAME
            bytes(islice(program, 1 if code == 0x80 else 8))
        elif code == 0x2E:  # STOP
            return stack.pop()
        else:
            from pickletools import genops

            name = next(genops(bytes([code]) + bytes(program)))[0].name
            raise ModelError(f"its pickle has the instruction {name}, which torch does not write")
    next(program)  # If nothing is left, it was cut short.
    raise ModelError(f"its pickle has more than {MAX_OPCODES:,} instructions")


def _global(module: object, name: object) -> Global:
    if not (isinstance(module, str) and isinstance(name, str)):
        raise ValueError("a global's name is not text")
    path = checked_name(f"{module}.{name}")
    return _ORDERED_DICT if path == _ORDERED_DICT.path else Global(path)


def _call(callee: object, args: object) -> Any:
    if not isinstance(args, tuple):
        raise ValueError("arguments are not a tuple")
    if type(callee) is Global:
        return {} if callee is _ORDERED_DICT else Call(callee.path, args)
    match callee:
        case Call("dill._dill._create_type", (_, name, _, {"__module__": module})):  # A class stored as its code.
            return _call(_global(module, name), args)
    return Call("", args)


def _fill(target: object, items: list[Any]) -> None:
    """Keep only keys that are short text or small integers: hashing or comparing others can take for ever."""
    if isinstance(target, dict):
        for key in (rest := iter(items)):
            value = next(rest)
            if (type(key) is str and len(key) <= 1024) or (isinstance(key, int) and key.bit_length() < 32):
                target[key] = value
