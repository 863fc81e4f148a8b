"""`npyolo predict`, also when the world around it fails."""

import io
import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
from PIL import Image

from npyolo import YOLO
from npyolo.cli import main, progress
from npyolo.demo import MODEL, NAMES
from tests.model.scenes import SIZE, scene, write_scenes

PREDICT = ["predict", str(MODEL), "--imgsz", str(SIZE)]
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")


@pytest.fixture(scope="module", autouse=True)
def model():
    """Warm, so that no command has to say that it is compiling."""
    return YOLO(MODEL, verbose=False).warmup(imgsz=32)


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@contextmanager
def start(*words, stdout=subprocess.PIPE, before=""):
    script = f"import sys\nfrom npyolo.cli import main\n{before}\nsys.exit(main())"
    command = [sys.executable, "-c", script, *PREDICT, *words]
    with subprocess.Popen(command, stdout=stdout, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        except BaseException:
            process.kill()  # So that a command that hangs fails its test, rather than hold up the rest.
            raise


def saved_pictures(tmp_path):
    """Every file that a run has left, each of which must be a whole picture."""
    files = [path for path in (tmp_path / "runs").rglob("*") if path.is_file()]
    for path in files:
        assert path.suffix == ".jpg" and not path.name.startswith(".")
        with Image.open(path) as picture:
            picture.load()
    return files


def test_a_line_a_picture_and_where_they_went(model, tmp_path, capsys):
    paths = write_scenes(tmp_path / "in", 2)
    assert main([*PREDICT, "in", "--save"]) == 0
    *lines, last = capsys.readouterr().out.splitlines()
    for number, (line, path) in enumerate(zip(lines, paths, strict=True), 1):
        assert line.startswith(f"image {number}/2 ") and f"{path.name}: {model(path, imgsz=SIZE)[0].verbose()}" in line
    assert last == f"Results saved to {os.path.join('runs', 'detect', 'predict')}"
    assert len(saved_pictures(tmp_path)) == 2


def test_json_is_alone_on_standard_output(model, tmp_path, capsys):
    paths = write_scenes(tmp_path / "in", 3)
    assert main([*PREDICT, *map(str, paths), "--json", "--save", "half=True"]) == 0
    out, err = capsys.readouterr()
    expected = [{"path": str(path), "detections": model(path, imgsz=SIZE)[0].summary()} for path in paths]
    assert [json.loads(line) for line in out.splitlines()] == expected
    assert "npyolo: warning: half" in err and "Results saved" in err


@pytest.mark.parametrize(
    "spelling", ["--classes {0} {2}", "--classes {1},{2}", "classes=[{0}, {2}]", "classes=['{1}']"]
)
def test_classes(tmp_path, capsys, spelling):
    write_scenes(tmp_path / "in", 1)
    label = int(scene().classes[0])
    assert main([*PREDICT, "in", "--json", *spelling.format(label, NAMES[label], label).split()]) == 0
    assert {found["class"] for found in json.loads(capsys.readouterr().out)["detections"]} == {label}


def test_unreadable_pictures_are_named_and_the_rest_are_done(tmp_path, capsys):
    write_scenes(tmp_path / "in", 3)[1].write_bytes(b"not a picture")
    assert main([*PREDICT, "missing.jpg", "in", "--save"]) == 1
    out, err = capsys.readouterr()
    missing, damaged = err.splitlines()
    assert "missing.jpg" in missing and "001.png" in damaged
    assert "002.png" in out and sorted(path.stem for path in saved_pictures(tmp_path)) == ["000", "002"]


def test_long_work_shows_a_bar_on_a_terminal_only(tmp_path, monkeypatch, capsys):
    write_scenes(tmp_path / "in", 3)
    monkeypatch.setattr(progress, "PATIENCE", 0)
    assert main([*PREDICT, "in"]) == 0 and capsys.readouterr().err == ""

    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", Terminal())
    assert main([*PREDICT, "in"]) == 0 and "1/3" in sys.stderr.getvalue()


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_an_interruption_leaves_whole_files_and_no_traceback(tmp_path, name):
    write_scenes(tmp_path / "in", 8)
    # A background job ignores the first of these, and nohup the second.
    before = "import signal as s; s.signal(s.SIGINT, s.default_int_handler); s.signal(s.SIGHUP, s.SIG_DFL)"
    with start(*["in"] * 1000, "--save", before=before) as process:
        for _ in range(5):
            process.stdout.readline()
        process.send_signal(getattr(signal, name))
        _, err = process.communicate(timeout=120)
    assert (process.returncode, err) == (130, "")
    assert 5 <= len(saved_pictures(tmp_path)) < 8000


@posix
def test_a_closed_pipe_ends_the_work_quietly(tmp_path):
    write_scenes(tmp_path / "in", 8)
    with start(*["in"] * 1000, "--json", "--save") as process:
        json.loads(process.stdout.readline())
        process.stdout.close()
        assert (process.wait(120), process.stderr.read()) == (141, "")
    assert 1 <= len(saved_pictures(tmp_path)) < 8000


@posix
def test_a_disk_with_no_room_leaves_no_half_written_file(tmp_path):
    write_scenes(tmp_path / "in", 4)
    with start(
        "in", "--save", before="import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))"
    ) as process:
        _, err = process.communicate(timeout=120)
    assert process.returncode == 1 and len(err.splitlines()) == 1 and "File too large" in err
    assert saved_pictures(tmp_path) == []


def test_streams_that_were_closed_before_the_start(tmp_path):
    write_scenes(tmp_path / "in", 2)
    with start("in", "--save", before="sys.stdout = sys.stderr = None") as process:
        assert (process.communicate(timeout=120), process.returncode) == (("", ""), 0)
    assert len(saved_pictures(tmp_path)) == 2


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_under_standard_output_is_one_line(tmp_path):
    write_scenes(tmp_path / "in", 2)
    with open("/dev/full", "w") as full, start("in", "--json", stdout=full) as process:
        _, err = process.communicate(timeout=120)
    assert process.returncode == 1 and len(err.splitlines()) == 1 and "No space left" in err


def test_quantize_takes_a_word(capsys):
    assert main(["predict", str(MODEL), "missing.jpg", "quantize=w8a16"]) == 1
    assert "quantize='w8a16' is not supported" in capsys.readouterr().err
