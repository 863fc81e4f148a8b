"""A validation, or two side by side, as one HTML page."""

from collections.abc import Iterator

from npyolo.measure.val.page.curves import conf_section, curves_section
from npyolo.measure.val.page.gallery import disagreements_section, worst_section
from npyolo.measure.val.page.matrix import matrix_section
from npyolo.measure.val.report import MAX_WARNINGS, Report, counted
from npyolo.measure.val.side_by_side import Change, SideBySide
from npyolo.page import document, header
from npyolo.page.markup import Content, Markup, section, table, tag


def report_page(report: Report) -> str:
    """The HTML of one model's report. The worst pictures are read again from their files."""
    headings, overall, *rows = report.table()
    figures = {
        key.removeprefix("metrics/").replace("(", " (").replace("_", ", "): f"{report.results_dict[key]:.3f}"
        for key in report.keys
        if "mAP" in key or "top" in key
    }
    contents = {"classes": "Classes", "matrix": "Confusion", "pictures": "Worst pictures"}
    if report.metrics:
        figures["the conf to deploy with"] = f"{report.best_conf:.3f}"
        contents = {"classes": "Classes", "conf": "Threshold", "curves": "Curves"} | contents
    both = report.side_by_side
    if both:
        contents = {"changes": "Changes"} | contents | {"disagreements": "Disagreements"}
    lead = (
        "Precision and recall are read where the mean F1 peaks." if report.metrics else "Accuracy for each true class."
    )
    lead = f"The labels are of {len(rows)} class{'es' * (len(rows) != 1)}. {lead}"
    return document(
        f"{report.model.name}: npyolo val",
        header("val", report.model.name, _facts(report, *[both.first] if both else []), figures, contents),
        _changes_section(both) if both else None,
        section(
            "classes", "Classes", lead, table(headings, [overall, *rows], "long"), _remarks(report.remarks(), report)
        ),
        (conf_section(report), curves_section({report.model.name: report})) if report.metrics else None,
        matrix_section(report.confusion_matrix.at(report.best_conf)),
        worst_section(report),
        disagreements_section(both, "disagreements") if both else None,
    )


def side_by_side_page(both: SideBySide) -> str:
    """The HTML of two models' reports."""
    first, title = both.first, " → ".join(both.titles)
    headline = [change for change in both.changes if change.figure.endswith(("mAP50-95", "top1"))]
    figures = {f"{change.figure}: {change.verdict}": f"{change.change:+.4f}" for change in headline}
    figures["pictures where they disagree"] = f"{len(both.disagreements)} of {first.pictures}"
    contents = {"changes": "Changes", "classes": "Classes", "curves": "Curves", "pictures": "Disagreements"}
    if not first.metrics:
        del contents["curves"]
    return document(
        f"{title}: npyolo val",
        header("val", title, _facts(first, both.second), figures, contents),
        _changes_section(both, _remarks(both.remarks(), first)),
        _classes_section(both),
        curves_section(dict(zip(both.titles, (first, both.second), strict=True))) if first.metrics else None,
        disagreements_section(both),
    )


def _changes_section(both: SideBySide, remarks: Content = None) -> Markup:
    reach = max(abs(end) for change in both.changes for end in (change.low, change.high, change.change)) or 1
    rows = ([*change.cells(), _interval(change, reach)] for change in both.changes)
    lead = f"{both.explanation()} If it includes zero, other pictures of the same kind could reverse the change."
    return section("changes", "Changes", lead, table([*both.headings, ""], rows), remarks)


def _facts(report: Report, *others: Report) -> list[str]:
    sizes = " and ".join(dict.fromkeys(str(one.imgsz) for one in (report, *others) if one.imgsz))
    counts = counted(report.pictures, "picture"), counted(int(report.nt_per_class.sum()), "label")
    return [report.task, *counts, *[f"imgsz {sizes}"] * bool(sizes)]


def _remarks(lines: list[str], report: Report) -> Iterator[Content]:
    yield (tag("p", line, class_="note") for line in lines)
    if problems := report.left_out.problems[:MAX_WARNINGS]:
        yield tag(
            "details", tag("summary", "Why pictures were left out"), (tag("p", p, class_="note") for p in problems)
        )


def _interval(change: Change, reach: float) -> Markup:
    low, middle, high = (80 + 72 * value / reach for value in (change.low, change.change, change.high))
    marks = (
        tag("line", x1=low, x2=high, y1=9, y2=9, class_="range"),
        tag("line", x1=80, x2=80, y2=18, class_="span"),
        tag("circle", cx=middle, cy=9, r=3),
    )
    hue = {"better": "correct", "worse": "false"}.get(change.verdict, "plain")
    return tag("svg", marks, width=160, height=18, role="img", aria_label=change.verdict, class_=f"interval {hue}")


def _classes_section(both: SideBySide) -> Markup:
    kinds = list(both.first.metrics)
    figure = f"{kinds[-1]} mAP50-95" if kinds else "top1"
    rows = []
    for a, b in zip(both.first.summary(), both.second.summary(), strict=True):
        before, after = (row[kinds[-1]]["mAP50-95"] if kinds else row["top1"] for row in (a, b))
        rows.append((after - before, a["name"], str(a.get("labels", a["pictures"])), f"{before:.4f}", f"{after:.4f}"))
    cells = ([*row, f"{change:+.4f}"] for change, *row in sorted(rows))
    lead = f"Each class's {figure}, from the largest loss to the largest gain. With few labels, most of it is chance."
    return section("classes", "Classes", lead, table(["class", "labels", *both.titles, "change"], cells, "long"))
