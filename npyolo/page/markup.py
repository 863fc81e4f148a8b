"""HTML and SVG from Python values. Whatever `tag` did not make itself is text, so no name can become markup."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape

from npyolo.text import printable


class Markup(str):
    """A string that goes into the page as it is."""


Content = str | float | Iterable["Content"] | None
VOID = ("img", "meta", "link")


def tag(element: str, *children: Content, **attributes: str | float) -> Markup:
    """Write `class_` for class, and `stroke_width` for stroke-width. None is left out, and lists are joined."""
    pairs = "".join(f' {key.strip("_").replace("_", "-")}="{_text(value)}"' for key, value in attributes.items())
    return Markup(f"<{element}{pairs}>" + ("" if element in VOID else f"{_text(children)}</{element}>"))


def _text(content: Content) -> str:
    if isinstance(content, Markup):
        return content
    if isinstance(content, str):
        return escape(printable(content))
    if isinstance(content, Iterable):
        return "".join(map(_text, content))
    return "" if content is None else f"{round(content, 2):g}"


def section(key: str, title: str, lead: str, *body: Content) -> Markup:
    return tag("section", tag("h2", title), tag("p", lead, class_="lead"), body, id=key)


def table(heads: Sequence[str], rows: Iterable[Sequence[Content]], kind: str = "") -> Markup:
    """One of the kind "long" scrolls under its headings."""
    body = (tag("tr", (tag("td", cell) for cell in row)) for row in rows)
    return tag(
        "div", tag("table", tag("tr", (tag("th", head) for head in heads)), body), class_=f"scroll {kind}".strip()
    )


def legend(texts: Mapping[str, str]) -> Markup:
    """What each colour means, by its class in the style sheet."""
    return tag("ul", (tag("li", text, class_=f"key {kind}") for kind, text in texts.items()), class_="legend")


def chart(label: str, height: int, *marks: Content) -> Markup:
    """A drawing as wide as its place. Marks are placed in percent, so text keeps its size on any screen."""
    return tag("svg", marks, width="100%", height=height, role="img", aria_label=label, class_="chart")


def percent(share: float) -> str:
    return f"{share:.2%}"


def shape(sides: Iterable[int]) -> str:
    return "×".join(map(str, sides))
