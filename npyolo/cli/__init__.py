"""The `npyolo` command. Each subcommand is a module here with `add_arguments(parser)` and `run(args) -> int`."""

import argparse
import errno
import io
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import NoReturn

from npyolo import __version__
from npyolo.cli.spelling import as_options, command_first, without_secrets
from npyolo.text import printable

COMMANDS = {
    "predict": "find objects in pictures, folders, videos or streams",
    "track": "follow objects through a video",
    "serve": "track with a live page, and answer Frigate and Home Assistant over HTTP",
    "val": "measure accuracy on a labelled data set",
    "convert": "turn a .pt checkpoint into a pickle-free .npz",
    "quantize": "make a model int8, which is faster and smaller",
    "export": "write a bundle that runs on NumPy alone",
    "info": "list a model's layers, parameters and GFLOPs",
    "trace": "write every op's output for one picture",
    "compare": "check each layer against torch, NumPy, an ONNX export or your own port",
    "profile": "time each step of the network",
    "benchmark": "check and time a model on this machine, in float32 and int8",
    "demo": "run a small bundled detector, with no download",
}
OUT_OF_MEMORY = "out of memory: try a smaller --imgsz, --batch, picture or model"
INTERRUPTED, PIPE_CLOSED = 130, 141  # What a shell reports for SIGINT and SIGPIPE.


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        report(f"{message} (see `{self.prog} --help`)")
        raise SystemExit(2)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. NPYOLO_DEBUG=1 turns an error's line into a traceback."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # The stream was closed before the start, as some services do.
            setattr(sys, name, io.TextIOWrapper(io.FileIO(os.devnull, "w")))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name that the terminal cannot encode is no failure.
    signals: list[int] = []
    try:
        with warnings.catch_warnings(), _as_ctrl_c(signals):
            warnings.showwarning = lambda message, *_: report(message, "warning")
            status = _dispatch(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
    except KeyboardInterrupt:
        status = INTERRUPTED
    except Exception as error:
        is_interrupt = signals and not isinstance(error, OSError)  # C code may turn it into another error.
        status = INTERRUPTED if is_interrupt else PIPE_CLOSED if _is_closed_pipe(error) else 1
        if status == 1:
            if os.environ.get("NPYOLO_DEBUG"):
                raise
            report(OUT_OF_MEMORY if isinstance(error, MemoryError) else str(error) or type(error).__name__)
    _drop_unwritable_output()
    return status


def report(problem: object, kind: str = "error") -> None:
    """Print one line on standard error."""
    line = printable(" ".join(str(problem).splitlines()))
    print(f"npyolo: {kind}: {line}", file=sys.stderr)


def _is_closed_pipe(error: Exception) -> bool:
    """Windows calls it an invalid argument."""
    is_invalid = isinstance(error, OSError) and error.errno == errno.EINVAL and error.filename is None
    return isinstance(error, BrokenPipeError) or (is_invalid and sys.platform == "win32")


def _dispatch(words: list[str]) -> int:
    words = command_first([without_secrets(word) for word in words], COMMANDS)
    try:
        command = _overview().parse_args(words[:1] or ["--help"]).command
        module = import_module(f"npyolo.cli.{command}")
        parser = _Parser(
            prog=f"npyolo {command}", description=module.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
        )
        module.add_arguments(parser)
        if command != "demo":
            parser.add_argument(
                "--blocks", metavar="FILE", action="append", help="a Python file that describes the model's own blocks"
            )
        args = parser.parse_intermixed_args(as_options(words[1:], parser))
    except SystemExit as stop:  # How argparse ends --help, --version and a mistake.
        return int(stop.code or 0)
    for file in vars(args).pop("blocks", None) or ():
        import_module("npyolo.net").load_blocks(file)
    return int(module.run(args))


def _overview() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="npyolo",
        description="YOLO inference with no deep-learning framework.",
        epilog="For example: npyolo predict yolov8n.pt photo.jpg --save",
    )
    parser.add_argument("--version", action="version", version=f"npyolo {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser


@contextmanager
def _as_ctrl_c(seen: list[int]) -> Iterator[None]:
    """A command that is stopped, or loses its terminal, finishes its video and removes its half-written files."""

    def stop(number: int, _: object) -> NoReturn:
        seen.append(number)
        raise KeyboardInterrupt

    with ExitStack() as stack:
        for name in ("SIGINT", "SIGTERM", "SIGHUP") if threading.current_thread() is threading.main_thread() else ():
            number = getattr(signal, name, 0)  # Windows has no SIGHUP, and nohup ignores it.
            if number and signal.getsignal(number) != signal.SIG_IGN:
                stack.callback(signal.signal, number, signal.signal(number, stop))
        yield


def _drop_unwritable_output() -> None:
    """Python flushes again as it exits, and would complain of the same closed pipe or full disk."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
