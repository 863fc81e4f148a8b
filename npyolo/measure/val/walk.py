"""The walk over a data set that all tasks share."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any, TypeVar

from tqdm import tqdm

from npyolo.arrays import Array
from npyolo.measure.val.report import LeftOut
from npyolo.media.ahead import read_ahead
from npyolo.media.pictures import read_picture
from npyolo.predict.predictor import Predictor

T = TypeVar("T")
U = TypeVar("U")


class Walk:
    """What all tasks share: the walk over the pictures, with its progress bar, its clock and what it leaves out."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self.left_out = LeftOut()
        self.seconds = dict.fromkeys(("preprocess", "inference", "loss", "postprocess"), 0.0)

    def readable(self, items: Sequence[T], read: Callable[[T], U], title: str) -> Generator[tuple[T, U], None, None]:
        """Each item with what `read` makes of it, on another thread. One that cannot be read is left out."""

        def attempt(item: T) -> tuple[T, U | Exception]:
            try:
                return item, read(item)
            except (OSError, ValueError) as error:
                return item, error

        any_read = False
        hidden = None if self.predictor.options.verbose else True  # None: unless standard error is a terminal.
        with (
            closing(read_ahead(map(attempt, items), depth=2)) as outcomes,
            tqdm(outcomes, title, len(items), leave=False, disable=hidden, delay=0.5, unit=" pictures") as bar,
        ):
            for item, outcome in bar:
                if isinstance(outcome, Exception):
                    bar.clear()
                    self.left_out.add(*getattr(outcome, "problems", [str(outcome)]))
                else:
                    any_read = True
                    yield item, outcome
        if not any_read:
            raise ValueError(f"every picture was left out; the first problem: {self.left_out.problems[0]}")

    def picture(self, path: Path) -> Array:
        return read_picture(path, grey=self.predictor.grey, bits=self.predictor.options.bits)

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        start = perf_counter()
        yield
        self.seconds[stage] += perf_counter() - start

    def facts(self, pictures: int) -> dict[str, Any]:
        """The fields that every Report has."""
        speed = {stage: seconds * 1000 / pictures for stage, seconds in self.seconds.items()}
        return {"task": self.predictor.head.task, "pictures": pictures, "left_out": self.left_out, "speed": speed}
