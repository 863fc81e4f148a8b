"""The timings, drawn: each step in running order, and each step under the machine's roofline."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from math import ceil, floor, log2

from npyolo.page.markup import Content, Markup, chart, percent, section, table, tag
from npyolo.profile.timing import Profile, Timed

# By the first word of a kernel's name. Any other kernel is "other".
FAMILIES = {
    "winograd": "3×3 convolutions in a basis that needs fewer multiplications",
    "convolve": "convolutions as a matrix product, a tile of registers at a time",
    "stem": "the first convolution, which reads the picture in place",
    "depthwise": "one small filter for each channel",
    "attend": "self-attention",
    "other": "pooling, copies, the outputs' sigmoid and DFL, and any Python function",
}


def steps_section(timings: Profile) -> Markup:
    steps = timings.steps
    rows = ((step.name, *timings.cells(step)) for step in steps)
    return section(
        "steps",
        "Time per step",
        f"The planner fuses the layers into {len(steps)} steps, each one call of a kernel. Here they are in running "
        "order, with their layers' numbers underneath.",
        tag("figure", chart("Milliseconds of each step", 220, _columns(steps)), class_="plot"),
        tag("ul", _shares(timings), class_="shares"),
        tag("details", tag("summary", f"All {len(steps)} steps"), table(("step", *timings.columns), rows)),
    )


def roofline_section(timings: Profile) -> Markup:
    bandwidth = timings.threads * timings.bandwidth
    return section(
        "roofline",
        "Roofline",
        f"No step can compute faster than the measured {timings.peak / 1e9:.0f} GFLOP/s, and one that does little "
        f"with each byte waits for memory, which a core copies at {timings.bandwidth / 1e9:.0f} GB/s. The two limits "
        f"meet at {timings.peak / bandwidth:.1f} FLOP a byte. A dot is a step that multiplies, and its area is its "
        "time: large dots far below the roof are where tuning pays.",
        tag("figure", chart("Roofline", 340, _roofline(timings, bandwidth)), class_="plot"),
        tag("ul", (tag("li", name, class_=f"key {name}") for name in _families(timings) if name != "other")),
        tag(
            "p",
            "Both axes are logarithmic. A step's bytes are its maps and weights, once each; maps that stay in a "
            "near cache can lift it above the slope. Winograd counts only the products that it really does, so it "
            "sits lower than the direct convolution that it outruns.",
            class_="note",
        ),
    )


def _family(step: Timed) -> str:
    word = step.kernel.partition("_")[0]
    return word if word in FAMILIES else "other"


def _families(timings: Profile) -> dict[str, float]:
    """The seconds of each family that runs."""
    sums = {name: sum(step.seconds for step in timings.steps if _family(step) == name) for name in FAMILIES}
    return {name: seconds for name, seconds in sums.items() if seconds}


def _shares(timings: Profile) -> Iterator[Markup]:
    for name, seconds in _families(timings).items():
        share = tag("b", f"{name} {seconds / timings.seconds:.0%}")
        yield tag("li", share, tag("span", FAMILIES[name]), class_=f"key {name}")


def _tooltip(step: Timed) -> Markup:
    speed = f", {step.flops / step.seconds / 1e9:.0f} GFLOP/s" if step.flops else ""
    return tag("title", f"{step.name}: {step.kernel}, {step.seconds * 1e3:.3f} ms{speed}")


def _gridline(label: str, share: float) -> Content:
    y = percent(1 - share)
    return tag("line", x2="100%", y1=y, y2=y, class_="grid"), tag("text", label, x=-6, y=y, dy=4, class_="faint end")


def _columns(steps: Sequence[Timed]) -> Iterator[Content]:
    longest, width = max(step.seconds for step in steps), 1 / len(steps)
    tick = float(f"{longest / 4:.0e}")
    yield (_gridline(f"{n * tick * 1e3:g}", n * tick / longest) for n in range(int(longest / tick) + 1))
    yield tag("text", "ms", x=-6, y=-12, class_="faint end")
    for number, step in enumerate(steps):
        height = step.seconds / longest
        place = {"x": number * width, "y": 1 - height, "width": 0.8 * width, "height": height}
        yield tag("rect", _tooltip(step), class_=_family(step), **{key: percent(v) for key, v in place.items()})
    start = 0.0
    for layer, group in groupby(step.layer for step in steps):
        span = width * len(list(group))
        yield tag(
            "line", x1=percent(start), x2=percent(start + span - 0.2 * width), y1="103%", y2="103%", class_="span"
        )
        if span > 0.035:  # A narrower run has no room for its number on a phone.
            yield tag("text", layer, x=percent(start + span / 2), y="100%", dy=22, class_="faint middle")
        start += span


def _roofline(timings: Profile, bandwidth: float) -> Iterator[Content]:
    """Everything here is in powers of two: FLOP a byte across, and GFLOP/s up."""
    steps = sorted((step for step in timings.steps if step.flops), key=lambda step: -step.seconds)
    dots = [(log2(step.flops / step.bytes), log2(step.flops / step.seconds / 1e9)) for step in steps]
    ridge, roof = log2(timings.peak / bandwidth), log2(timings.peak / 1e9)
    xs, ys = zip((ridge - 2, roof - 2), (ridge + 1, roof), *dots, strict=True)
    left, right, bottom, top = floor(min(xs) - 0.2), ceil(max(xs) + 0.2), floor(min(ys) - 0.1), max(ys) + 0.4

    def at(x: float, y: float, x_name: str = "x", y_name: str = "y") -> dict[str, str]:
        return {x_name: percent((x - left) / (right - left)), y_name: percent((top - y) / (top - bottom))}

    yield (_gridline(f"{2**y:.4g}", (y - bottom) / (top - bottom)) for y in range(bottom, ceil(top)))
    for x in range(left, right + 1, ceil((right - left) / 8)):
        yield tag("line", class_="grid", **at(x, bottom, "x1", "y1"), **at(x, top, "x2", "y2"))
        yield tag("text", f"{2**x:.4g}", dy=16, class_="faint middle", **at(x, bottom))
    yield tag("text", "GFLOP/s", x=-34, y=-12, class_="faint")
    yield tag("text", "FLOP a byte", dx=-4, dy=-6, class_="faint end", **at(right, bottom))
    run = min(ridge - left, roof - bottom)
    for x, y in ((ridge - run, roof - run), (right, roof)):
        yield tag("line", class_="roof", **at(ridge, roof, "x1", "y1"), **at(x, y, "x2", "y2"))
    yield tag("text", f"peak {2**roof:.0f}", dx=-4, dy=-8, class_="end", **at(right, roof))
    for step, dot in zip(steps, dots, strict=True):
        radius = max(10 * (step.seconds / steps[0].seconds) ** 0.5, 2)
        yield tag("circle", _tooltip(step), r=radius, class_=f"dot {_family(step)}", **at(*dot, "cx", "cy"))
