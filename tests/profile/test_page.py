import re
import shutil
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from npyolo import YOLO
from npyolo.cli import main
from npyolo.demo import MODEL, make_scene
from npyolo.page.markup import tag
from npyolo.profile.page import page
from npyolo.profile.page.detection import best_detection
from npyolo.profile.timing import profile
from npyolo.text import printable
from tests.browser import chromium, visit
from tests.net import trees

SCENE = make_scene(0, (128, 192), count=3, scale=1).image
HOSTILE = "</title></svg>\"'><img src=stray.png><script>document.title=1</script>&amp;"


class Parsed(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(markup)
        self.close()

    def handle_starttag(self, name, attributes):
        self.tags.append((name, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def text_of(model, x):
    markup = page(model, profile(model, x.shape[2:]), x)
    assert not re.search(r'="[^"]*\b(nan|inf)\b', re.sub(r'"data:[^"]*"', "", markup))
    return Parsed(markup).text


def tiny(folder, head, settings=""):
    text = settings + trees.TINY.replace("[[7, 5], 1, Segment, [nc, 4, 8]]", head)
    return YOLO(trees.write(folder, text), threads=1)


def confident(model):
    """The model with every class logit far above 0."""
    for level in model.network.head.levels:
        level.cls.bias[...] = 3
    return model


@given(st.text() | st.text("<>&\"';/ab"))
def test_any_text_comes_back_as_it_went_in(text):
    parsed = Parsed(tag("p", [text], title=text))
    assert parsed.tags == [("p", {"title": printable(text)})] and parsed.text == printable(text)


@pytest.mark.parametrize(
    "head, settings, words",
    [
        ("[[7, 5], 1, Segment, [nc, 4, 8]]", "", "Mask prototypes"),
        ("[[7, 5], 1, Pose, [nc, [2, 3]]]", "ch: 1\n", "the chances of 0 to 15 strides"),
        ("[[7], 1, Detect, [nc]]", "reg_max: 1\n", "has no DFL"),
        ("[-1, 1, Classify, [nc]]", "", "A classifier draws no box"),
    ],
)
def test_every_kind_of_head_has_a_page(tmp_path, head, settings, words):
    model = confident(tiny(tmp_path, head, settings))
    text = text_of(model, model.preprocess(SCENE, 64))
    assert words in text and "untrained" in text and "5 C2PSA" in text


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("bias", [-30, np.nan])
def test_the_page_says_when_nothing_is_found(tmp_path, bias):
    model = tiny(tmp_path, "[[7, 5], 1, Detect, [nc]]")
    for level in model.network.head.levels:
        level.cls.bias[...] = bias
    assert "no detection" in text_of(model, model.preprocess(SCENE, 64))


def test_a_rotated_box_is_rebuilt_from_its_anchor_and_distributions(tmp_path):
    model = confident(tiny(tmp_path, "[[7, 5], 1, OBB, [nc, 1]]"))
    x, head = trees.noise(1, 3, 32, 64), model.network.head
    for level in head.levels:
        level.box.bias[...] = 4 * trees.noise(64)
    maps = dict(zip(head.maps, model.runner.run({model.network.input: x}, head.maps), strict=True))
    found = best_detection(head, maps)
    left, top, right, bottom = found.chances @ np.arange(16) * found.stride
    centre = complex(*found.anchor) + complex(right - left, bottom - top) / 2 * np.exp(1j * np.radians(found.degrees))
    rebuilt = [centre.real, centre.imag, left + right, top + bottom, found.score]
    assert np.abs(model.forward(x)[0, [0, 1, 2, 3, 4 + found.label]].T - rebuilt).max(axis=1).min() < 1e-3


@pytest.mark.parametrize(
    "words, problem",
    [
        (["scene.png", "--html", "scene.png"], "is an input"),
        (["scene.png", "--html", "link.html"], "is an input"),
        (["--html", "model.npz"], "is an input"),
        (["--html", "scene.png"], "such as report.html"),
        (["missing.png", "--html", "old.html"], "missing.png"),
        (["*.png", "--html", "old.html"], "one picture"),
        (["--imgsz", "0", "--html", "old.html"], "imgsz"),
    ],
)
def test_a_mistake_changes_no_file(tmp_path, monkeypatch, capsys, words, problem):
    monkeypatch.chdir(tmp_path)
    shutil.copy(MODEL, "model.npz")
    for name in ("scene.png", "other.png"):
        Image.fromarray(SCENE).save(name)
    (tmp_path / "link.html").hardlink_to("scene.png")
    (tmp_path / "old.html").write_text("old")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert main(["profile", "model.npz", *words]) == 1
    assert problem in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


def test_a_browser_shows_the_network_and_the_box_that_predict_finds(browser, tmp_path):
    picture, path = tmp_path / "scene.png", tmp_path / "new" / "report.html"
    Image.fromarray(SCENE[..., ::-1]).save(picture)
    assert main(["profile", str(MODEL), str(picture), "--imgsz", "192", "--html", str(path)]) == 0
    tab, model = visit(browser, path), YOLO(MODEL, verbose=False)
    layers = model.trace(model.preprocess(picture, 192))
    shapes = ["×".join(map(str, maps.shape[1:])) for maps in layers.values()]
    for place in ("#network .output", "#features figcaption span"):
        assert tab.locator(place).all_text_contents()[1:-3] == shapes
    assert tab.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert tab.locator("#steps rect").count() == tab.locator("#steps tr").count() - 1 > len(layers)
    assert tab.locator("#roofline circle").count() == tab.locator("#steps td:last-child", has_text="%").count()
    assert tab.locator("#answer .chart rect").count() == 4 * 16

    drawn = tab.locator("#answer .outline").evaluate(
        """outline => {
            const box = outline.getBBox(), move = outline.parentNode.transform.baseVal.consolidate().matrix;
            return [box.x + move.e, box.y + move.f, box.width, box.height];
        }"""
    )
    x1, y1, x2, y2, score, label = model(picture, imgsz=192)[0].boxes.data[0].tolist()
    assert drawn == pytest.approx([x1, y1, x2 - x1, y2 - y1], abs=0.11)  # The page rounds each side to a tenth.
    assert f"“{model.names[int(label)]}” at {score:.2f}" in tab.inner_text("#answer")


def test_names_stay_text_in_a_browser(browser, tmp_path):
    model = YOLO(MODEL, threads=1)
    model.names = dict.fromkeys(model.names, HOSTILE)
    model.network.layers[2].module.kind = HOSTILE
    model.path = tmp_path / "<img src=stray.png>\udcff.npz"  # Not every file system can hold such a name.
    x = model.preprocess(SCENE, 192)
    timings = profile(model, x.shape[2:])
    steps = tuple(replace(step, name=step.name + HOSTILE) for step in timings.steps)
    (tmp_path / "a.html").write_bytes(page(model, replace(timings, steps=steps), x).encode())
    tab = visit(browser, tmp_path / "a.html")
    assert tab.locator("script, img:not([src^='data:'])").count() == 0
    assert tab.title() == r"<img src=stray.png>\udcff.npz: npyolo profile"
    for place in ("#network", "#steps table", "#roofline svg", "#features", "#answer"):
        assert HOSTILE in tab.text_content(place)


def test_the_diagrams_boxes_share_out_the_time_once():
    model = YOLO(MODEL, threads=1)
    timings = profile(model.loaded(), (64, 64))
    steps = tuple(replace(step, seconds=1e-3) for step in timings.steps)
    text = page(model, replace(timings, steps=steps), None)
    diagram = text[text.index('class="diagram"') :].partition("</svg>")[0]
    times = [float(ms) for ms in re.findall(r"([0-9.]+) ms</title>", diagram)]
    assert sum(times) == len(steps) and min(times[-3:]) > 0
