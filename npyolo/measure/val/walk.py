"""The walk over a data set that all tasks share."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any, TypeVar

from tqdm import tqdm

from npyolo.arrays import Array
from npyolo.measure.confusion import ConfusionMatrix, Picture
from npyolo.measure.val.output import LabelFiles, Output
from npyolo.measure.val.report import LeftOut
from npyolo.media.ahead import read_ahead
from npyolo.media.pictures import read_picture
from npyolo.predict.loaded import Loaded
from npyolo.predict.options import Options
from npyolo.predict.predictor import Predictor

T = TypeVar("T")
U = TypeVar("U")


class Walk:
    """What all tasks share: the walk over the pictures, with its progress bar, its clock and what it leaves out."""

    def __init__(self, model: Loaded, options: Options, output: Output) -> None:
        self.predictor, self.output = Predictor(model, options), output
        self.model_file = model.weights_file or model.path
        self.seen: list[Picture] = []
        self.saved: dict[str, Path] = {}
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
        return read_picture(path, bands=self.predictor.bands, bits=self.predictor.options.bits)

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        start = perf_counter()
        yield
        self.seconds[stage] += perf_counter() - start

    def label_files(self, pictures: Sequence[Path]) -> LabelFiles | None:
        options = self.predictor.options
        if not options.save_txt:
            return None
        files = LabelFiles(self.output.folder, pictures, self.predictor.names, options.save_conf)
        self.saved["label_files"] = files.folder
        return files

    def facts(self, source: str, names: dict[int, str], nt_per_class: Array, conf: float) -> dict[str, Any]:
        """The fields that every Report has."""
        task, pictures = self.predictor.head.task, len(self.seen)
        return {
            "task": task,
            "model": self.model_file,
            "source": source,
            "imgsz": max(self.predictor.size),
            "bands": self.predictor.bands,
            "bits": self.predictor.options.bits,
            "names": names,
            "pictures": pictures,
            "nt_per_class": nt_per_class,
            "confusion_matrix": ConfusionMatrix(task, names, len(nt_per_class), self.seen, conf),
            "left_out": self.left_out,
            "speed": {stage: seconds * 1000 / pictures for stage, seconds in self.seconds.items()},
            "saved": self.saved,
        }
