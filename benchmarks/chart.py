"""The race as a bar chart."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.engines import ENGINES
from benchmarks.harness import Row

OURS, PEER = "#0b6fc2", "#a9b1ba"


def draw(path: Path, title: str, rows: Sequence[Row], footnote: str) -> None:
    """One panel for each row, all on one scale. An engine that is not float32 is hollow."""
    engines = [engine for engine in ENGINES.values() if all(engine.title in row for row in rows)]
    engines.sort(key=lambda engine: rows[0][engine.title])
    figure = Figure(figsize=(9, 1.5 + 0.32 * len(engines)), layout="constrained")
    panels = figure.subplots(1, len(rows), sharex=True, sharey=True, squeeze=False)[0]
    for panel, row in zip(panels, rows, strict=True):
        colours = [OURS if engine.package == "npyolo" else PEER for engine in engines]
        bars = panel.barh(
            [engine.title for engine in engines],
            [row[engine.title] for engine in engines],
            color=[
                colour if engine.precision == "float32" else "white"
                for engine, colour in zip(engines, colours, strict=True)
            ],
            edgecolor=colours,
            height=0.7,
        )
        panel.bar_label(bars, fmt="%.1f ms", padding=4)
        panel.set_title(f"{row['threads']} thread{'s' * (row['threads'] > 1)}", loc="left", fontsize=11)
        panel.margins(x=0.2)
        panel.set_xticks([])
        panel.tick_params(length=0)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.suptitle(f"{title}: one forward pass, in float32 unless marked (shorter is better)", fontsize=12)
    figure.supxlabel(footnote.replace("; ", "\n"), fontsize=7.5, color="#555555")
    with matplotlib.rc_context({"svg.hashsalt": "npyolo"}):  # The same figures give the same file.
        figure.savefig(path, metadata={"Date": None})
