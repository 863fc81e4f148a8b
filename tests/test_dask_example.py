"""examples/dask_predict.py, on a local cluster of two worker processes."""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from npyolo import YOLO
from npyolo.demo import MODEL
from tests.model.scenes import write_scenes
from tests.needs import need

EXAMPLE = Path(__file__).parents[1] / "examples" / "dask_predict.py"

# Run by each worker: it notes every model that is built there.
SPY = """
import os
from npyolo import YOLO

def noting(self, checkpoint, adopt=YOLO._adopt):
    with open("loads.txt", "a") as file:
        print(os.getpid(), file=file)
    adopt(self, checkpoint)

if YOLO._adopt.__name__ != "noting":  # Dask runs this file twice.
    YOLO._adopt = noting
"""


def test_two_workers_load_the_model_once_each_and_give_the_results_in_order(tmp_path, monkeypatch):
    need(find_spec("distributed"), "dask[distributed]")
    paths = write_scenes(tmp_path / "in", 50)
    paths[20].write_text("no picture")
    write_scenes(tmp_path / "in" / "folder", 2)
    paths.append(tmp_path / "in" / "folder")
    (tmp_path / "spy.py").write_text(SPY)
    monkeypatch.setenv("DASK_DISTRIBUTED__WORKER__PRELOAD", '["spy.py"]')
    monkeypatch.setenv("DASK_TEMPORARY_DIRECTORY", str(tmp_path))
    ended = subprocess.run([sys.executable, EXAMPLE, MODEL, *paths], cwd=tmp_path, capture_output=True, text=True)

    records = [json.loads(line) for line in ended.stdout.splitlines()]
    assert [record["path"] for record in records] == [str(path) for path in paths], ended.stderr
    assert paths.pop().is_dir() and records.pop()["error"] == "it is no single picture"
    assert ended.returncode == 1 and paths.pop(20).name in records.pop(20)["error"]
    assert [record["detections"] for record in records] == [r.summary() for r in YOLO(MODEL)(paths, verbose=False)]
    loads = (tmp_path / "loads.txt").read_text().split()
    assert len(loads) == len(set(loads)) == 2
