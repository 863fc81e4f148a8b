"""What all commands share: help, Ultralytics' spelling, and one-line errors."""

import argparse
import signal
import subprocess
import sys

import pytest

from npyolo import YOLO
from npyolo.cli import COMMANDS, main, predict
from npyolo.cli.common import arguments
from npyolo.cli.spelling import as_options, command_first
from npyolo.demo import MODEL


def parsed(*words):
    command, *rest = command_first(list(words), COMMANDS)
    parser = argparse.ArgumentParser()
    predict.add_arguments(parser)
    return command, parser.parse_intermixed_args(as_options(rest, parser))


@pytest.mark.parametrize(
    "theirs, ours",
    [
        ("predict model=m.pt source=a.jpg", "predict m.pt a.jpg"),
        ("detect predict source=a.jpg conf=0.4 model=m.pt", "predict m.pt --conf 0.4 a.jpg"),
        ("task=detect mode=predict model=m.pt source=0", "predict m.pt 0"),
        ("predict m.pt source=a.jpg save=True save_txt=false", "predict m.pt a.jpg --save"),
        ("predict save=true a.jpg b.jpg model=m.pt", "predict m.pt a.jpg b.jpg --save"),
        ("predict m.pt a.jpg rect=False classes=None", "predict m.pt a.jpg --no-rect"),
        ("predict m.pt a.jpg imgsz=[384, 640]", "predict m.pt --imgsz 384 640 a.jpg"),
        ("predict m.pt 0 imgsz=320", "predict m.pt --imgsz 320 0"),
        ("predict m.pt a.jpg name=x=1", "predict m.pt a.jpg --name x=1"),
        ("predict m.pt source=http://host/a.jpg?w=1", "predict m.pt http://host/a.jpg?w=1"),
    ],
)
def test_both_spellings_mean_the_same(theirs, ours):
    assert parsed(*theirs.split()) == parsed(*ours.split())


def test_the_names_of_ultralytics_8_0_mean_todays():
    model = YOLO(MODEL)
    options = model.options(arguments(parsed("predict", "m.pt", "0", "hide_conf=True", "line_thickness=2")[1], model))
    assert (options.style.conf, options.style.line_width) == (False, 2)


def test_a_file_that_looks_like_an_argument_is_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "conf=1.jpg").touch()
    assert parsed("predict", "m.pt", "conf=1.jpg")[1].source == ["conf=1.jpg"]


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(command, capsys):
    assert main([command, "--help"]) == 0
    assert capsys.readouterr().out.startswith(f"usage: npyolo {command}")


def test_help_lists_the_commands_and_imports_no_numpy():
    script = "import sys; from npyolo.cli import main; main([]); assert 'numpy' not in sys.modules"
    out = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert all(command in out for command in COMMANDS)


@pytest.mark.parametrize(
    "line, status, words",
    [
        ("predikt m.pt", 2, "predikt"),
        ("train model=m.pt", 2, "train"),
        ("predict m.pt", 2, "SOURCE"),
        ("predict m.pt a.jpg colour=red", 2, "unknown argument 'colour'"),
        ("predict m.pt a.jpg save=maybe", 2, "True or False"),
        ("predict m.pt a.jpg --imgsz big", 2, "such as 640"),
        ("predict m.pt a.jpg --imgsz rtsp://admin:secret@cam", 2, "rtsp://cam"),
        ("predict missing\x1b[2J.pt a.jpg", 1, "missing"),
    ],
)
def test_a_mistake_gets_one_line(capsys, line, status, words):
    assert main(line.split()) == status
    out, err = capsys.readouterr()
    assert not out and words in err and err.endswith("\n") and err[:-1].isprintable()


def test_a_lack_of_memory_is_one_line(monkeypatch, capsys):
    monkeypatch.setattr("npyolo.cli.predict.open_model", lambda args: bytearray(1 << 62))
    assert main(["predict", "m.pt", "a.jpg"]) == 1
    assert capsys.readouterr().err.startswith("npyolo: error: out of memory: try a smaller")


def test_debugging_shows_the_exception(monkeypatch):
    monkeypatch.setenv("NPYOLO_DEBUG", "1")
    with pytest.raises(OSError, match="missing"):
        main(["predict", "missing.pt", "a.jpg"])


def test_ctrl_c_that_a_library_turns_into_another_error_is_still_ctrl_c(monkeypatch):
    def run(args):
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            raise ValueError("setting an array element with a sequence") from None

    monkeypatch.setattr("npyolo.cli.info.run", run)
    assert main(["info", "m.pt"]) == 130


def test_benchmark_takes_several_sizes(monkeypatch):
    monkeypatch.setattr("npyolo.cli.benchmark.run", lambda args: args.imgsz != [64, 96, 128])
    assert main(["benchmark", "model.npz", "--imgsz", "64", "96", "128"]) == 0
