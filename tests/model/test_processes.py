"""One model among threads, forks and spawned processes."""

import copy
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from npyolo import YOLO
from npyolo.demo import MODEL
from tests.model.scenes import SIZE, rows, scene, write_scenes

PRELUDE = """
import os, sys, threading
from npyolo import YOLO
from npyolo.demo import MODEL, make_scene
model = YOLO(MODEL, verbose=False, threads=2)
picture = make_scene(0, (128, 160), scale=1).image
def boxes(): return model(picture, imgsz=160)[0].boxes.data.tolist()
def forever():
    while True: boxes()
"""


def run(script, *arguments):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + textwrap.dedent(script), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.fixture(scope="module", autouse=True)
def compiled_kernels(model):
    """So that no child has to say that it is compiling."""
    model.warmup(imgsz=32)


def test_eight_threads_from_the_first_call_give_the_serial_results(model):
    pictures = [scene(seed, [(128, SIZE), (SIZE, 96), (200, 200)][seed % 3]).image for seed in range(8)]
    fresh, start = YOLO(MODEL, verbose=False), threading.Barrier(8)

    def work(picture):
        start.wait()
        return [rows(fresh(picture, imgsz=SIZE, conf=0.01)) for _ in range(5)]

    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(work, pictures))
    assert together == [[rows(model(picture, imgsz=SIZE, conf=0.01))] * 5 for picture in pictures]


def test_eight_threads_in_a_process_that_has_loaded_no_kernel():
    script = """
        from concurrent.futures import ThreadPoolExecutor
        model = YOLO(MODEL, verbose=False)
        with ThreadPoolExecutor(8) as pool:
            together = list(pool.map(lambda _: boxes(), range(8)))
        print(together == [boxes()] * 8, len(together[0]) > 0)
    """
    assert run(script) == "True True\n"


def test_no_result_is_a_view_of_what_the_next_call_uses(model):
    def outputs(seed):
        x = model.preprocess(scene(seed).image, imgsz=SIZE)
        boxes = model(scene(seed).image, imgsz=SIZE)[0].boxes.data
        return [x, boxes, model.forward(x), *model.forward(x, raw=True), *model.trace(x).values()]

    first = outputs(0)
    kept = copy.deepcopy(first)
    for array, before, later in zip(first, kept, outputs(1), strict=True):
        np.testing.assert_array_equal(array, before)
        assert not np.shares_memory(array, later)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
@pytest.mark.parametrize("busy", [False, True])
def test_a_forked_child_predicts(busy):
    script = """
        import signal
        expected = boxes()
        if sys.argv[1] == "True":
            threading.Thread(target=forever, daemon=True).start()
        statuses = set()
        for _ in range(10):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                os._exit(0 if boxes() == expected and model(picture, imgsz=96) else 1)
            statuses.add(os.waitpid(child, 0)[1])
        print(statuses, boxes() == expected)
    """
    assert run(script, str(busy)) == "{0} True\n"


def test_a_model_pickles_without_its_file(tmp_path):
    path = shutil.copy(MODEL, tmp_path)
    model = YOLO(path, verbose=False, threads=1)
    model.names[0] = "disc"
    expected = rows(model(scene().image, imgsz=SIZE))
    os.remove(path)
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert rows(twin(scene().image, imgsz=SIZE)) == expected
        assert (twin.names, twin.threads) == (model.names, 1)


def test_a_spawned_worker_takes_a_model_and_returns_results(model):
    predict = partial(model, imgsz=SIZE)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert rows(pool.submit(predict, scene().image).result(240)) == rows(predict(scene().image))


def test_the_interpreter_exits_cleanly_in_the_middle_of_work(tmp_path):
    write_scenes(tmp_path, 8)
    script = """
        stream = model(sys.argv[1], stream=True, imgsz=160)
        print(len(next(stream)) > 0)
        threading.Thread(target=forever, daemon=True).start()
        boxes()
    """
    assert run(script, str(tmp_path)) == "True\n"


def test_predicting_from_an_array_imports_nothing_that_it_does_not_need():
    script = """
        boxes()
        print([name for name in ("torch", "cv2", "av", "PIL", "tqdm") if name in sys.modules])
    """
    assert run(script) == "[]\n"
