"""The benchmarks' promises: an engine that waits is stopped, and one with a wrong output is not timed."""

import os
import time
from functools import partial

import numpy as np
import psutil
import pytest
from PIL import Image

from benchmarks import first_result, race
from benchmarks.harness import markdown
from benchmarks.workers import take_turns, workers


def test_workers_are_processes_of_their_own_and_are_stopped_between_turns():
    with workers({"one": 1, "two": 2}) as team:
        assert [worker.load(partial, os.getenv, "OMP_NUM_THREADS") for worker in team.values()] == ["1", "2"]
        processes = [psutil.Process(worker.load(partial, os.getpid)) for worker in team.values()]
        assert {name: len(times) for name, times in take_turns(team, 3, 0).items()} == {"one": 3, "two": 3}
        for process in processes:
            for _ in range(1000):  # The signal takes a moment to arrive.
                if process.status() == psutil.STATUS_STOPPED:
                    break
                time.sleep(0.01)
            assert process.status() == psutil.STATUS_STOPPED
        with pytest.raises(RuntimeError, match="invalid literal"):
            team["one"].load(partial, int, "x")
    assert not any(process.is_running() for process in processes)


def test_a_wrong_score_is_not_hidden_by_the_size_of_the_boxes():
    expected = np.concatenate([np.full((1, 4, 5), 640.0), np.full((1, 2, 5), 0.5)], axis=1)
    wrong = expected.copy()
    wrong[0, 5, 0] = 0.55
    assert race.output_error([wrong], [expected]) == pytest.approx(0.1)


def test_the_bare_engines_suppress_within_a_class_and_scale_back(tmp_path):
    Image.new("RGB", (960, 1280)).save(tmp_path / "photo.png")
    anchors = [[50, 50, 20, 20, 0.8, 0], [51, 50, 20, 20, 0.9, 0], [50, 50, 20, 20, 0, 0.5], [9, 9, 2, 2, 0.2, 0]]
    found = first_result.detect(lambda x: [np.array(anchors).T[None]], tmp_path / "photo.png")
    np.testing.assert_allclose(found, [[82, 80, 122, 120, 0.9, 0], [80, 80, 120, 120, 0.5, 1]])


def test_appended_results_replace_their_own_rows_only():
    def row(case, threads, ms):
        return {"case": case, "threads": threads, "npyolo": ms}

    earlier = [row("yolov8n", 1, 9.0), row("yolov8m", 1, 123.4)]
    assert markdown(race.merged(earlier, [row("yolov8n", 2, 0.5), row("yolov8n", 1, 1.0)])).splitlines()[2:] == [
        "| yolov8n | 1 | 1.00 |",
        "| yolov8n | 2 | 0.500 |",
        "| yolov8m | 1 | 123 |",
    ]
