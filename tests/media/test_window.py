"""The window, on a virtual screen. Each script has a process of its own, as Tk keeps its display for good."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import numpy as np
import pytest

from npyolo.media import window
from tests.needs import need

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses X11")

PRELUDE = """
import numpy as np
from PIL import ImageGrab
from npyolo.media import window

picture = np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8)

def on_screen():
    root = window._windows[0].root
    root.update()
    root.winfo_pointerxy()  # A round trip, so that the server has drawn.
    x, y = root.winfo_rootx(), root.winfo_rooty()
    return np.asarray(ImageGrab.grab((x, y, x + root.winfo_width(), y + root.winfo_height())))[..., ::-1]

def press(key):
    root = window._windows[0].root
    root.focus_force()
    root.after(0, lambda: root.event_generate(f"<KeyPress-{key}>"))
"""


@pytest.fixture(scope="module")
def display():
    need(shutil.which("Xvfb") and find_spec("_tkinter"), "Xvfb and tkinter")
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "400x300x24", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        yield f":{int(server.stdout.readline())}"
        server.terminate()


def run(script, display):
    environment = os.environ | {"DISPLAY": display}
    return subprocess.run(
        [sys.executable, "-c", PRELUDE + script], env=environment, capture_output=True, text=True, timeout=60
    )


def test_frames_replace_each_other_and_fit_the_screen(display):
    ended = run(
        """
for frame in (picture, picture[::-1], picture[:30]):
    window.show(frame, "[exit] $x", wait=False)
    np.testing.assert_array_equal(on_screen(), frame)
assert window._windows[0].root.title() == "[exit] $x"
window.show(np.zeros((1000, 2000, 3), np.uint8), "large", wait=False)
assert on_screen().shape == (180, 360, 3)
""",
        display,
    )
    assert (ended.returncode, ended.stderr) == (0, "")


def test_a_key_ends_a_wait_and_q_ends_a_video(display):
    ended = run(
        """
window.show(picture, "a", wait=False)
press("space")
window.show(picture, "a", wait=True)
assert not window._windows
window.show(picture, "b", wait=False)
try:
    for key in ("space", "q"):
        press(key)
        window.show(picture, "b", wait=False)
        print(key)
except KeyboardInterrupt:
    print("stopped")
""",
        display,
    )
    assert (ended.stdout.split(), ended.stderr) == (["space", "stopped"], "")


def test_without_a_screen_it_says_what_to_do_instead():
    last_line = run("window.show(picture, 'a', wait=True)", "").stderr.splitlines()[-1]
    assert last_line.startswith("OSError: cannot show a picture") and "--save" in last_line


def test_another_thread_is_refused():
    with ThreadPoolExecutor() as pool, pytest.raises(OSError, match="needs the main one"):
        pool.submit(window.show, np.zeros((4, 4, 3), np.uint8), "a", False).result()
