"""What every report's HTML page is made of. A page is one file, with no script and nothing to fetch."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from npyolo.page.markup import Content, Markup, tag
from npyolo_convert.atomic import atomic_write

POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def document(title: str, *body: Content) -> str:
    head = (
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("link", rel="icon", href="data:,"),
        tag("style", Markup(Path(__file__).with_name("style.css").read_text("utf-8"))),
    )
    return "<!doctype html>\n" + tag("html", tag("head", head), tag("body", body), lang="en") + "\n"


def header(
    command: str, title: str, facts: Iterable[str], figures: Mapping[str, str], contents: Mapping[str, str]
) -> Markup:
    """`figures` are by their captions, and `contents` has the sections' titles by their ids."""
    return tag(
        "header",
        tag("p", f"npyolo {command}", class_="brand"),
        tag("h1", title),
        tag("p", " · ".join(facts), class_="lead"),
        tag("ul", (tag("li", tag("b", value), label) for label, value in figures.items()), class_="figures"),
        tag("nav", (tag("a", name, href=f"#{key}") for key, name in contents.items())),
    )


def check_destination(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Going by the name also saves the picture in `--html photo.jpg`, where --html was taken for a switch."""
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise FileExistsError(f"{path} is an input: give the page another name")
    if path.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"--html takes the name of the page to write, such as report.html, not {path}")


def write_page(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        file.write(text.encode())
