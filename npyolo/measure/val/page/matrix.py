"""The confusion matrix, drawn so that 80 classes can be read, and its largest mistakes in words."""

from collections import Counter
from collections.abc import Iterator

from npyolo.measure.confusion import OVERLAP, ConfusionMatrix
from npyolo.page.markup import Content, Markup, legend, section, table, tag

MOST_CLASSES = 100
OTHERS = -1  # The row and the column of all the classes past those.
MARGIN, WIDTH = 124, 1040  # The room for names, and the page's width.
LETTERS = 18


def matrix_section(confusion: ConfusionMatrix) -> Markup:
    lead = (
        "A column is a true class, a row is what the model said, and a colour is as strong as its share of the column."
    )
    if confusion.task != "classify":
        lead += (
            f" This is at conf={confusion.conf:.3f}; a prediction stands for a label that it overlaps by more than "
            f"{OVERLAP}. The last row has the missed objects, and the last column the false ones."
        )
    counts, background = confusion.counts, confusion.nc
    errors: Counter[int] = Counter()
    for (said, true), number in counts.items():
        errors.update(dict.fromkeys({said, true} - {background}, number * (said != true)))
    shown = sorted(number for number, _ in errors.most_common(MOST_CLASSES))
    names = {number: confusion.name(number) for number in shown}
    if len(errors) > len(shown):
        lead += f" The {MOST_CLASSES} classes with the most errors are shown one by one."
        names[OTHERS] = "all others"
    kinds = {"correct": "the right class", "mistaken": "another class"}
    if confusion.task != "classify":
        names[background] = confusion.name(background)
        kinds |= {"missed": "missed", "false": "false"}
    mistakes = [
        (confusion.name(true), confusion.name(said), str(number))
        for (said, true), number in counts.most_common()
        if said != true and background not in (said, true)
    ]
    commonest = tag("div", table(("this", "was taken for", "times"), mistakes[:10]), class_="narrow")
    return section(
        "matrix",
        "Confusion matrix",
        lead,
        legend(kinds),
        tag("div", _drawing(confusion, names), class_="scroll"),
        tag("p", "Classes that were neither labelled nor predicted are left out.", class_="note"),
        (tag("h3", "The commonest confusions"), commonest) if mistakes else None,
    )


def _drawing(confusion: ConfusionMatrix, names: dict[int, str]) -> Markup:
    cell = min(max((WIDTH - MARGIN) // len(names), 11), 48)
    side = MARGIN + cell * len(names)
    return tag(
        "svg",
        tag("g", _frame(names, cell), _entries(confusion, names, cell), transform=f"translate({MARGIN},{MARGIN})"),
        width=side,
        height=side,
        role="img",
        aria_label="The confusion matrix",
        class_="matrix dense" if cell < 24 else "matrix",
    )


def _frame(names: dict[int, str], cell: int) -> Iterator[Content]:
    length = cell * len(names)
    yield (
        tag("text", "true →", x=-8, y=-24, class_="faint end"),
        tag("text", "predicted ↓", x=-8, y=-10, class_="faint end"),
    )
    for start in range(0, length, 2 * cell):
        yield tag("rect", y=start, width=length, height=cell, class_="band")
        yield tag("rect", x=start, width=cell, height=length, class_="band")
    for place, name in enumerate(names.values()):
        middle = (place + 0.5) * cell
        text = name[: LETTERS - 1] + "…" if len(name) > LETTERS else name, tag("title", name)
        yield tag("text", text, x=-6, y=middle, class_="end")
        yield tag("text", text, x=6, y=middle, transform="rotate(-90)")


def _entries(confusion: ConfusionMatrix, names: dict[int, str], cell: int) -> Iterator[Content]:
    counts: Counter[tuple[int, int]] = Counter()
    totals: Counter[int] = Counter()
    for pair, number in confusion.counts.items():
        said, true = (one if one in names else OTHERS for one in pair)
        counts[said, true] += number
        totals[true] += number
    places, background = {number: place * cell for place, number in enumerate(names)}, confusion.nc
    for (said, true), number in counts.items():
        kind = "missed" if said == background else "false" if true == background else "mistaken"
        kind = "plain" if said == true == OTHERS else "correct" if said == true else kind
        x, y, share = places[true], places[said], number / totals[true]
        title = tag("title", f"{names[true]} taken for {names[said]}: {number} of {totals[true]}")
        yield tag("rect", title, x=x, y=y, width=cell, height=cell, opacity=0.25 + 0.6 * share, class_=f"entry {kind}")
        fit = {"textLength": str(cell - 1), "lengthAdjust": "spacingAndGlyphs"} if 4.5 * len(str(number)) > cell else {}
        yield tag("text", str(number), x=x + cell / 2, y=y + cell / 2, class_="count", **fit)
