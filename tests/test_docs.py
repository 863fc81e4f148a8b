"""The docs' Python examples run, and their links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
from itertools import islice
from pathlib import Path

import av
import pytest

from npyolo_convert import convert

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "benchmarks" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# A camera that shows the photo three times, as Picamera2's "RGB888" would, and then ends the program.
PICAMERA2 = """
import numpy as np
from PIL import Image

class Picamera2:
    frames = 3
    create_video_configuration = configure = start = lambda *_, **__: None

    def capture_array(self):
        self.frames -= 1
        if self.frames < 0:
            raise SystemExit
        return np.asarray(Image.open("bus.jpg").resize((640, 480)))[..., ::-1]
"""


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.fixture
def readers_folder(shared, tmp_path):
    """The files that the examples take for granted."""
    for name in ("yolov8n.pt", "best.pt"):
        shutil.copyfile(shared / "models" / "yolov8n.pt", tmp_path / name)
    for name in ("bus.jpg", "photo.jpg"):
        shutil.copyfile(shared / "images" / "bus.jpg", tmp_path / name)
    for folder in ("photos", "images/val", "labels/val", "bundle"):
        (tmp_path / folder).mkdir(parents=True)
    for photo in sorted((shared / "coco128" / "images" / "val").iterdir())[:3]:
        shutil.copy(photo, tmp_path / "photos")
        shutil.copy(photo, tmp_path / "images" / "val")
        shutil.copy(shared / "coco128" / "labels" / "val" / f"{photo.stem}.txt", tmp_path / "labels" / "val")
    shutil.copy(shared / "coco128" / "data.yaml", tmp_path)
    convert(tmp_path / "best.pt", tmp_path / "bundle" / "model.npz")
    (tmp_path / "picamera2.py").write_text(PICAMERA2)
    with av.open(shared / "images" / "people.mp4") as whole, av.open(tmp_path / "clip.mp4", "w") as clip:
        stream = clip.add_stream("mpeg4", rate=30)
        stream.codec_context.width, stream.codec_context.height = 640, 360
        for frame in islice(whole.decode(video=0), 6):
            clip.mux(stream.encode(av.VideoFrame.from_image(frame.to_image(width=640, height=360))))
        clip.mux(stream.encode())
    return tmp_path


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run_in_order(page, readers_folder):
    script = readers_folder / "examples_of_the_page.py"
    script.write_text("\n".join(examples(page)), encoding="utf-8")
    environment = {**os.environ, "NPYOLO_MODELS": str(readers_folder)}
    done = subprocess.run([sys.executable, script], cwd=readers_folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    if page.name == "board.md":
        assert re.fullmatch(r"(0 in, 0 out, ([1-9]) waiting\n)\1\1", done.stdout), "who stands still crosses nothing"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or target.suffix != ".md" or anchor in anchors(target), f"{name}#{anchor}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in (ROOT / "docs").glob("*.md") if f"](docs/{page.name})" not in readme] == []
