from pathlib import Path

import pytest

from npyolo.cli import main
from npyolo.demo import MODEL
from npyolo_convert import load, save
from tests.convert.checkpoints import contents


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def weights(shared):
    Path("run 1").mkdir()
    Path("run 1/best.pt").write_bytes((shared / "models/releases/v8.3.0-best.pt").read_bytes())
    return "run 1/best.pt"


@pytest.mark.parametrize(
    "options, written",
    [
        ([], "run 1/best.npz"),
        (["--out", "a/b.npz"], "a/b.npz"),
        (["-o", "."], "best.npz"),
        (["-o", "c/"], "c/best.npz"),
    ],
)
def test_where_the_file_goes(weights, capsys, options, written):
    assert main(["convert", weights, *options]) == 0
    assert f"Wrote {Path(written)}: detect, 3 classes" in capsys.readouterr().out
    assert contents(load(written).network)[2:] == contents(load(weights).network)[2:]


def test_a_model_from_the_models_folder_is_written_here(weights, monkeypatch):
    monkeypatch.setenv("NPYOLO_MODELS", "run 1")
    assert main(["convert", "best.pt"]) == 0
    assert list(Path().rglob("*.npz")) == [Path("best.npz")]


def test_another_file_and_the_input_are_kept(capsys):
    Path("notes.npz").write_text("mine")
    Path("model.npz").write_bytes(MODEL.read_bytes())
    assert main(["convert", "model.npz", "--out", "notes.npz"]) == main(["convert", "model.npz"]) == 1
    not_ours, itself = capsys.readouterr().err.splitlines()
    assert "not a converted model" in not_ours and "the input itself" in itself
    assert Path("notes.npz").read_text() == "mine"


def test_a_block_that_we_do_not_run_is_refused(capsys):
    checkpoint = load(MODEL)
    checkpoint.network.children["model"].children["4"].kind = "HGBlock"
    save(checkpoint, "other.npz")
    assert main(["convert", "other.npz", "--out", "out.npz"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "HGBlock" in line and "layer 4" in line and not Path("out.npz").exists()
