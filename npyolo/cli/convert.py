"""Turn an Ultralytics checkpoint into a pickle-free .npz with the same weights.

npyolo runs a .pt as it is; the converted file opens sooner and holds nothing but the model.
It replaces an earlier conversion, but never any other file.
"""

import argparse
from pathlib import Path

from npyolo.hub import find_model
from npyolo.net.opening import network_of
from npyolo.text import printable
from npyolo_convert import convert, load


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a .pt file, or an official name such as yolov8n.pt")
    parser.add_argument("-o", "--out", metavar="PATH", help="a file or a folder (default: MODEL's name with .npz)")


def run(args: argparse.Namespace) -> int:
    source = find_model(args.model)
    target = target_for(args.model, source, args.out)
    head = network_of(load(source)).head  # A model that we cannot run is refused now, not on the device.
    target.parent.mkdir(parents=True, exist_ok=True)
    megabytes = convert(source, target).stat().st_size / 1e6
    print(printable(f"Wrote {target}: {head.task}, {head.nc} classes, {megabytes:.1f} MB"))
    return 0


def target_for(model: str, source: Path, out: str | None, ending: str = ".npz") -> Path:
    """A model that was found by its bare name is written to the working folder, not to the cache."""
    name = source.stem + ending
    if out is None:
        return Path(name) if model in (source.name, source.stem) else source.with_name(name)
    path = Path(out).expanduser()
    return path / name if path.is_dir() or out.endswith(("/", "\\")) else path
