"""What every benchmark shares: its options, and results saved as JSON and Markdown with the machine that gave them."""

import argparse
import json
import os
import platform
from collections.abc import Iterable, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from npyolo_kernels.cpu.target import host_target
from npyolo_kernels.system import cpu_name

Row = Mapping[str, Any]

ROOT = Path(__file__).resolve().parents[1]
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# The peers report usage and install packages unless told not to.
QUIET_PEERS = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "ORT_DISABLE_TELEMETRY": "1", "NNCF_CI": "1"}


def options(description: str | None) -> argparse.ArgumentParser:
    """A parser with the three folders that a benchmark uses."""
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "npyolo-benchmarks")
    shared = os.environ.get("NPYOLO_SHARED", ROOT.parent / "shared")
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--shared", type=_folder, default=str(shared), help="holds models/, images/ and coco128/")
    parser.add_argument("--cache", type=_absolute, default=cache, help="for seeded models and the peers' exports")
    parser.add_argument("--out", type=_absolute, default=cache / "results", help="for the results")
    return parser


def _absolute(text: str) -> Path:
    return Path(text).resolve()


def _folder(text: str) -> Path:
    if not Path(text, "models").is_dir():
        raise argparse.ArgumentTypeError(f"{text} has no models/: set NPYOLO_SHARED or pass --shared")
    return _absolute(text)


def environment(threads: int) -> dict[str, str]:
    """The environment of a process that may use so many threads."""
    return {**os.environ, **QUIET_PEERS, "YOLO_VERBOSE": "false", "OMP_NUM_THREADS": str(threads)}


def machine(packages: Iterable[str]) -> str:
    versions = [f"{name} {metadata.version(name)}" for name in dict.fromkeys(["npyolo", "numpy", "numba", *packages])]
    return (
        f"{cpu_name()} ({host_target().name}, {CORES} cores); Python {platform.python_version()}, {', '.join(versions)}"
    )


def markdown(rows: Sequence[Row]) -> str:
    titles = list(dict.fromkeys(title for row in rows for title in row))
    lines = [titles, ["---"] * len(titles), *([_cell(row.get(title, "")) for title in titles] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.1e}" if 0 < abs(value) < 0.01 else f"{value:#.3g}"


def publish(out: Path, name: str, tables: Mapping[str, Sequence[Row]], packages: Iterable[str] = ()) -> None:
    """Print titled tables, and save them as NAME.md and NAME.json."""
    about = machine(packages)
    text = "\n\n".join([*(f"{title}\n\n{markdown(rows)}" for title, rows in tables.items() if rows), about])
    out.mkdir(parents=True, exist_ok=True)
    (out / f"{name}.md").write_text(text + "\n", encoding="utf-8")
    (out / f"{name}.json").write_text(json.dumps({"machine": about, "tables": tables}, indent=1), encoding="utf-8")
    print(f"\n{text}\n\nSaved as {out / name}.md and .json")
