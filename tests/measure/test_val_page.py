"""The page of `val`, in a real browser."""

import base64
import csv
import io
import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from npyolo import YOLO
from npyolo.demo import MODEL
from npyolo.measure.confusion import LABEL, PREDICTION, ConfusionMatrix, Picture
from npyolo.measure.val import SideBySide, report_page, side_by_side_page
from npyolo.measure.val.page.matrix import matrix_section
from npyolo.page import document, write_page
from tests.browser import chromium, visit
from tests.measure.shapes import write_dataset

HOSTILE = '=1,"</title></svg><script>alert(1)</script><img src=stray.png>'


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def data(tmp_path):
    """Picture 1 has a label where nothing is, and lacks the labels of all that it shows."""
    data = write_dataset(tmp_path / "a&lt;b")
    (data.parent / "labels" / "val" / "1.txt").write_text("2 0.1 0.75 0.05 0.125")
    return data


def test_the_worst_picture_shows_its_missed_and_false_objects(browser, data, tmp_path):
    model = YOLO(MODEL, verbose=False)
    report = model.val(data, imgsz=160, plots=True, project=tmp_path)
    tab = visit(browser, tmp_path / "val" / "report.html")
    assert tab.locator("#classes tr").nth(1).locator("td").last.inner_text() == f"{report.box.map:.4f}"
    assert f"conf={report.box.conf:.3f}" in tab.inner_text("#conf")
    assert tab.locator("#curves polyline").count() == 4 * (len(report.box.ap) + 1)
    assert (
        sum(map(int, tab.locator("#matrix .count").all_text_contents()))
        == report.confusion_matrix.at(report.box.conf).matrix.sum()
    )
    worst = tab.locator(".shot").first
    assert worst.locator("b").inner_text() == "1.png"

    def drawn(kind):
        """As shares of the picture."""
        frame, boxes = (
            np.array(
                worst.locator(what).evaluate_all(
                    "all => all.map(e => e.getBBox()).map(b => [b.x, b.y, b.width, b.height])"
                )
            )
            for what in ("image", f".{kind} rect")
        )
        return sorted((np.hstack([boxes[:, :2] + boxes[:, 2:] / 2, boxes[:, 2:]]) / np.tile(frame[0, 2:], 2)).tolist())

    np.testing.assert_allclose(drawn("missed"), [[0.1, 0.75, 0.05, 0.125]], atol=0.002)
    [found] = model(data.parent / "images" / "val" / "1.png", imgsz=160, conf=0.5)
    np.testing.assert_allclose(drawn("false"), sorted(found.boxes.xywhn.tolist()), atol=0.02)


@pytest.mark.filterwarnings("ignore:class 0 is")
def test_names_and_paths_stay_text(browser, data, tmp_path):
    model = YOLO(MODEL, verbose=False)
    model.names = dict.fromkeys(model.names, HOSTILE)
    first = replace(model.val(data, imgsz=160), model=tmp_path / "<img src=stray.png>.pt")
    assert {row["Class"] for row in csv.DictReader(first.to_csv().splitlines())} == {f"'{HOSTILE}"}
    both = SideBySide(first, model.val(data, imgsz=160, max_det=1))
    for text, places in ((report_page(first), ["#curves", "#matrix"]), (side_by_side_page(both), [])):
        write_page(tmp_path / "page.html", text)
        tab = visit(browser, tmp_path / "page.html")
        assert tab.locator("script, img").count() == 0
        assert tab.title().startswith("<img src=stray.png>.pt") and "a&lt;b" in tab.inner_text("body")
        assert all(HOSTILE in tab.text_content(place) for place in ("#classes", "#pictures", *places))
    assert tab.locator(".shot").count() == 2 * len(both.disagreements) > 0


@pytest.mark.parametrize("nc, shown", [(80, 80), (1000, 101)])
def test_a_large_matrix_can_be_read(browser, tmp_path, nc, shown):
    pictures = [
        Picture(tmp_path, np.array([(true, 0)], LABEL), np.array([(true * 7 % nc, 0, 1, 0)], PREDICTION))
        for true in range(nc)
    ]
    names = {number: f"baseball glove {number}" for number in range(nc)}
    write_page(tmp_path / "a.html", document("", matrix_section(ConfusionMatrix("classify", names, nc, pictures, 0))))
    tab = visit(browser, tmp_path / "a.html")
    assert sum(map(int, tab.locator(".count").all_text_contents())) == nc
    labels = tab.locator(".matrix text.end:has(title)")
    rows = np.array(labels.evaluate_all("all => all.map(e => e.getBoundingClientRect()).map(b => [b.left, b.top])"))
    size = float(re.sub("px", "", labels.first.evaluate("e => getComputedStyle(e).fontSize")))
    assert len(rows) == shown and np.diff(rows[:, 1]).min() >= size >= 11
    assert rows[:, 0].min() >= tab.locator(".matrix").bounding_box()["x"]


def test_a_picture_of_many_bands_shows_its_first_three(data, tmp_path):
    """The first band alone is too dark for its depth to be known."""
    config = tmp_path / "five.yaml"
    config.write_text("{ch: 5, nc: 4, backbone: [[-1, 1, Conv, [8, 8, 8, 0]]], head: [[[0], 1, Detect, [nc]]]}")
    model = YOLO(config, verbose=False)
    model.load({f"model.{i}.{key}": x for i in (0, 1) for key, x in model.layers[i].state_dict().items()})
    for path in list(data.parent.glob("images/val/*.png")):
        first, *rest = (Image.fromarray(np.full((32, 32), level << 8, np.uint16)) for level in (10, 120, 240, 0, 0))
        first.save(path.with_suffix(".tiff"), save_all=True, append_images=rest)
        path.unlink()
    page = report_page(model.val(data, imgsz=32))
    shown = Image.open(io.BytesIO(base64.b64decode(re.search(r"image/jpeg;base64,([^\"]+)", str(page))[1])))
    np.testing.assert_allclose(shown.getpixel((16, 16)), (240, 120, 10), atol=2)
