"""A model as one C library that needs no Python: the plan as tables, the kernels and the weights, in a thin shell."""

import os
import re
import sys
import tempfile
from pathlib import Path

from npyolo.clib.layout import Layout
from npyolo.clib.source import CONSTANTS_FILE, Source
from npyolo.predict.predictor import Predictor
from npyolo_kernels.cpu.compiling.link import find_linker, link_objects, run_tool
from npyolo_kernels.cpu.target import Target

HERE = Path(__file__).parent
# With these, the library's file or one of its functions would take the place of the C library's own.
TAKEN = {"c", "dl", "m", "pthread", "rt", "fts", "iconv", "mq", "pidfd", "sem", "shm"}
FLAGS = "-c", "-O2", "-fPIC", "-ffreestanding", "-nostdinc", "-fno-stack-protector", "-fno-asynchronous-unwind-tables"


def export(predictor: Predictor, out: str | os.PathLike[str], target: Target, cc: str | None, name: str | None) -> None:
    """Write libNAME.so, NAME.h and example.c into `out`, beside whatever else is there."""
    name = "npyolo" if name is None else name
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name) or name in TAKEN:
        raise ValueError(f"name must be a C identifier that starts with a letter and is not the system's, not {name!r}")
    folder, library, header = Path(out), f"lib{name}.so", f"{name}.h"
    files = [library, header, *["example.c"] * _is_spare(folder / "example.c")]
    texts = {
        header: _named("npyolo.h", name),
        "example.c": _named("example.c", name),
        "shell.c": _named("shell.c", name),
    }
    taken = [file for file in (library, header) if os.path.lexists(folder / file)]
    if taken and _read(folder / header).partition("\n")[0] != texts[header].partition("\n")[0]:
        raise FileExistsError(f"{folder / taken[0]} exists and is not from an export: choose another folder or name")
    linker, layout = find_linker(target, "linux", cc), Layout(predictor, target)
    source, functions = Source(layout, predictor.names), re.findall(rf"\b({name}_\w+)\(", texts[header])
    texts |= {"model.inc": source.text, "exported": f"{{ global: {'; '.join(functions)}; local: *; }};"}

    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".npyolo-export-", dir=folder) as scratch:
        draft = Path(scratch).absolute()
        for file, text in texts.items():
            (draft / file).write_bytes(text.encode())
        (draft / CONSTANTS_FILE).write_bytes(layout.constants)
        _build(target, linker, source, draft, library)
        for file in files:  # By renaming, so that a program which is running the old library keeps it.
            os.replace(draft / file, folder / file)


def _build(target: Target, linker: list[str], source: Source, draft: Path, library: str) -> None:
    """The shell is compiled for the oldest CPU of its kind. Zig, whose linker the extra brings, has Clang too."""
    options = [f"--version-script={draft / 'exported'}", f"--soname={library}", "-z", "now"]
    if linker[0] == sys.executable:
        compiler = [*linker[:3], "clang", f"--target={target.machine}-linux-gnu"]
    else:
        compiler, options = linker[: linker.index("-shared")], [word for one in options for word in ("-Xlinker", one)]
    own = "-mno-outline-atomics" if target.machine == "aarch64" else "-march=x86-64"
    run_tool(target, [*compiler, *FLAGS, own, f"-I{draft}", str(draft / "shell.c")], draft / "shell.o")
    link_objects(target, [*linker, *options], [(draft / "shell.o").read_bytes(), *source.objects()], draft / library)


def _named(file: str, name: str) -> str:
    """One of this folder's files, for a library of that name."""
    text = (HERE / file).read_text()
    return re.sub(r"(?i)npyolo(?=_|\.h| -o)", lambda found: name.upper() if found[0].isupper() else name, text)


def _is_spare(example: Path) -> bool:
    """Whether there is none, or only one that an export wrote and nobody has changed."""
    name = re.search(r'#include "(\w+)\.h"', text := _read(example))
    return not os.path.lexists(example) or bool(name and text == _named("example.c", name[1]))


def _read(path: Path) -> str:
    return path.read_text(errors="replace") if path.is_file() else ""
