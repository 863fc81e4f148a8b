"""The zip container of both .pt and .npz files, read within the limits."""

import io
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from npyolo_convert.foreign import not_an_archive
from npyolo_convert.limits import MAX_INDEX, MAX_UNPACKED, MIB, Budget
from npyolo_convert.tree import ModelError

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]  # A model's path, or its contents.
IN_MEMORY = "<memory>"  # What stands for the name of a model that has none.
_CHUNK = 1 << 18

# All that zipfile raises on damaged bytes. It seeks wherever the file says, hence OSError.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, OverflowError, RuntimeError, ValueError)


class _SmallReads(io.BufferedReader):
    """zipfile reads its directory in one piece, so this bounds the time and memory that listing takes."""

    def read(self, size: int | None = -1) -> bytes:
        if size is not None and size > MAX_INDEX:
            raise ModelError(f"its zip directory is larger than {MAX_INDEX // MIB} MiB")
        return super().read(size)


class Archive:
    def __init__(self, file: io.BufferedReader) -> None:
        self._file, start = file, file.read(64)
        try:
            self._zip = zipfile.ZipFile(file)
        except ModelError:
            raise
        except _DAMAGE:
            raise not_an_archive(start) from None
        self.sizes = {entry.filename: entry.file_size for entry in self._zip.infolist()}
        if not any(entry.CRC for entry in self._zip.infolist()):  # Torch can be told to compute no checksums.
            for entry in self._zip.infolist():
                del entry.CRC  # zipfile then checks none.
        self.budget = Budget(file.seek(0, os.SEEK_END))
        if (unpacked := sum(self.sizes.values())) > self.budget.max_bytes:
            raise ModelError(f"it would unpack to {unpacked // MIB:,} MiB, past the limit for a file of its size")

    def read(self, name: str) -> NDArray[np.uint8]:
        """One member's bytes, after its checksum has been verified."""
        if name not in self.sizes:
            raise ModelError(f"it is damaged: the entry {name[:80]!r} is missing")
        if (entry := self._zip.getinfo(name)).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ModelError("it is compressed by a method other than deflate")
        data = np.empty(self.sizes[name], np.uint8)
        try:
            if entry.compress_type == zipfile.ZIP_STORED and self._read_stored(entry, data.data):
                return data
            with self._zip.open(name) as member:
                for start in range(0, data.size, _CHUNK):
                    chunk = data[start : start + _CHUNK]
                    memoryview(chunk.data)[:] = member.read(chunk.size)
        except _DAMAGE:
            raise ModelError(f"it is damaged: the entry {name[:80]!r} is cut short or fails its checksum") from None
        return data

    def _read_stored(self, entry: zipfile.ZipInfo, data: memoryview) -> bool:
        """Whether the member could be read whole and sound. zipfile takes ten system calls and two copies for that."""
        self._file.seek(self._start(entry))
        return self._file.readinto(data) == len(data) and zlib.crc32(data) == getattr(entry, "CRC", None)

    def _start(self, entry: zipfile.ZipInfo) -> int:
        """A member's bytes follow its name and its extra field, whose lengths end its header."""
        self._file.seek(entry.header_offset + 26)
        lengths = int.from_bytes(self._file.read(4), "little")
        return entry.header_offset + 30 + (lengths & 0xFFFF) + (lengths >> 16)

    def read_index(self, name: str) -> NDArray[np.uint8]:
        """A member that describes the network. Parsing takes many times its size, so it has a lower limit."""
        if self.sizes.get(name, 0) > MAX_INDEX:
            raise ModelError(f"its description of the network is larger than {MAX_INDEX // MIB} MiB")
        return self.read(name)


def contents(source: Any) -> bytes:
    """All of a binary file object, from its start; or the bytes themselves. The file is left open."""
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if not hasattr(source, "read"):
        raise TypeError(f"a model is a path or name, bytes or a binary file, not {type(source).__name__}")
    if isinstance(source, io.TextIOBase):
        raise TypeError('the model\'s file is open as text: open it with mode "rb"')
    if hasattr(source, "seekable") and source.seekable():
        source.seek(0)
    whole = io.BytesIO()
    while chunk := source.read(_CHUNK):
        if whole.tell() + len(chunk) > MAX_UNPACKED:
            raise ModelError(f"cannot load {IN_MEMORY}: it is larger than {MAX_UNPACKED // MIB:,} MiB")
        whole.write(chunk)
    return whole.getvalue()


def name_of(source: Source) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else IN_MEMORY


@contextmanager
def open_archive(source: Source) -> Iterator[Archive]:
    """Any ModelError that is raised inside the block gains the file's name, and is kept as the cause."""
    name, data = name_of(source), None if isinstance(source, str | os.PathLike) else contents(source)
    try:
        if data is None and os.path.exists(name) and not os.path.isfile(name):
            raise ModelError("it is a folder, a device or a pipe, not a file")
        with _SmallReads(io.FileIO(name) if data is None else io.BytesIO(data)) as file:
            yield Archive(file)
    except ModelError as error:
        raise ModelError(f"cannot load {name}: {error}") from error
