"""Precision, recall and F1 as curves, and the threshold that they suggest."""

from collections.abc import Iterator, Mapping

import numpy as np

from npyolo.arrays import Array
from npyolo.measure.metrics import CURVES
from npyolo.measure.val.report import TITLES, Report
from npyolo.page.markup import Content, Markup, chart, legend, percent, section, table, tag

MOST_CLASSES = 100  # More thin lines would only make a grey area.
SIDES = ("first", "second")


def conf_section(report: Report) -> Markup:
    box, best = report.metrics["box"], report.best_conf
    rows = []
    for conf in sorted({best, *(c for c in (0.1, 0.25, 0.5, 0.75) if c >= report.confusion_matrix.conf)}):
        means = (np.interp(conf, box.px, _mean(curve)) for curve in (box.p_curve, box.r_curve, box.f1_curve))
        matrix = report.confusion_matrix.at(conf)
        errors = (sum(n for place, n in matrix.counts.items() if place[axis] == matrix.nc) for axis in (0, 1))
        cells = [f"{conf:.3f}", *(f"{mean:.3f}" for mean in means), *map(str, errors)]
        rows.append([tag("b", cell) for cell in cells] if conf == best else cells)
    lead = (
        f"Predict with conf={best:.3f}, where the boxes' smoothed mean F1 peaks, if a missed object and a false one "
        "cost you the same. Go lower to miss fewer, and higher for fewer false ones."
    )
    headings = ("conf", "precision", "recall", "F1", "missed objects", "false objects")
    return section("conf", "The threshold", lead, table(headings, rows))


def curves_section(reports: Mapping[str, Report]) -> Markup:
    """One model's curves with its classes', or those of two, by their titles."""
    first = next(iter(reports.values()))
    lead = "At an overlap of 0.5. A thick line is the mean of the classes, and the dashed one marks the threshold."
    if len(reports) == 1:
        lead += " A thin line is one class: point at it for its name."
    key = legend(dict(zip(SIDES, reports, strict=True))) if len(reports) > 1 else None
    groups = (
        (
            tag("h3", TITLES[kind]) if len(first.metrics) > 1 else None,
            tag("div", (_figure(list(reports.values()), kind, name) for name in CURVES), class_="pairs"),
        )
        for kind in first.metrics
    )
    return section("curves", "Curves", lead, key, groups)


def _figure(reports: list[Report], kind: str, name: str) -> Markup:
    field, x_axis, y_axis = CURVES[name]
    first, lines = reports[0], []
    if len(reports) == 1:
        numbers, curves = first.metrics[kind].ap_class_index, getattr(first.metrics[kind], field)
        for row in np.argsort(-first.nt_per_class[numbers], kind="stable")[:MOST_CLASSES]:
            lines.append(_line(curves[row], 9, first.confusion_matrix.name(int(numbers[row])), "thin"))
    for report, side in zip(reports, SIDES, strict=False):
        lines.append(_line(_mean(getattr(report.metrics[kind], field)), 3, report.model.name, side))
    x = percent(first.best_conf)
    marks = (
        _axes(x_axis, y_axis),
        tag("svg", lines, viewBox="0 0 999 1000", preserveAspectRatio="none", overflow="visible"),
        tag("line", x1=x, x2=x, y2="100%", class_="mean") if x_axis == "Confidence" else None,
    )
    return tag("figure", chart(f"{TITLES[kind]}: {name}", 240, marks), class_="plot")


def _axes(x_axis: str, y_axis: str) -> Iterator[Content]:
    for tick in (0, 0.2, 0.4, 0.6, 0.8, 1):
        x, y = percent(tick), percent(1 - tick)
        yield tag("line", x1=x, x2=x, y2="100%", class_="grid"), tag("line", x2="100%", y1=y, y2=y, class_="grid")
        yield tag("text", tick, x=x, y="100%", dy=16, class_="faint middle")
        yield tag("text", tick, x=-8, y=y, dy=4, class_="faint end")
    yield tag("text", x_axis, x="50%", y="100%", dy=34, class_="middle"), tag("text", y_axis, x=-26, y=-14)


def _line(values: Array, step: int, title: str, kind: str) -> Markup:
    points = " ".join(f"{x},{1000 * (1 - values[x]):.0f}" for x in range(0, len(values), step))
    return tag("polyline", tag("title", title), points=points, class_=f"curve {kind}")


def _mean(curves: Array) -> Array:
    mean: Array = curves.sum(0) / max(len(curves), 1)
    return mean
