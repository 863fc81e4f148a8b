"""A command that runs until it is stopped, and a camera that shows shapes walking through a door."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import numpy as np

from npyolo.demo import MODEL
from tests.model.scenes import scene

WIDTH, FAR = 352, 188  # Of the picture, and the step at which all three shapes are past the door.
DOOR = ["--imgsz", str(WIDTH), "--line", "door=174,0,174,128", "--conf", "0.5"]
ENVIRONMENT = {"no_proxy": "127.0.0.1,localhost", "NPYOLO_STREAM_TIMEOUT": "2", "NPYOLO_KEY": ""}


def hall(step):
    return np.pad(scene(0).image, ((0, 0), (step, WIDTH - 160 - step), (0, 0)), "edge")


class Walk:
    """A camera's pictures. The shapes move towards `goal` by 4 pixels a frame."""

    step = goal = 0

    def __call__(self, _):
        self.step += int(np.clip(self.goal - self.step, -4, 4))
        return hall(self.step)


def until(condition):
    deadline = time.monotonic() + 120  # The first run compiles the kernels.
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


@contextmanager
def running(command, *words, stdin=None, **environment):
    """A process, whose `out` and `err` are the lines so far."""
    line = [sys.executable, "-m", "npyolo", command, str(MODEL), "--threads", "1", *map(str, words)]
    pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(line, env=os.environ | ENVIRONMENT | environment, text=True, **pipes) as process:
        process.out, process.err = [], []

        def collect(pipe, lines):
            for line in pipe:
                lines.append(line)

        pairs = (process.stdout, process.out), (process.stderr, process.err)
        readers = [threading.Thread(target=collect, args=pair) for pair in pairs]
        for reader in readers:
            reader.start()
        try:
            yield process
        finally:
            process.kill()
            for reader in readers:
                reader.join()
    assert "Traceback" not in "".join(process.err), "".join(process.err)


def records(process, key):
    """The lines of --json so far that have this key."""
    return [record for record in map(json.loads, list(process.out)) if key in record]
