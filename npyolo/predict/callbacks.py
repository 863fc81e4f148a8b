"""The user's functions that are called as a prediction goes on."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from npyolo.arrays import Array
from npyolo.checks import suggestion
from npyolo.media.frame import Frame
from npyolo.media.pictures import read_picture
from npyolo.predict.idioms import Device
from npyolo.predict.job import Job
from npyolo.results.results import Results
from npyolo_kernels.devices import device_name

EVENTS = START, BATCH_START, POSTPROCESS_END, BATCH_END, END = tuple(
    f"on_predict_{moment}" for moment in ("start", "batch_start", "postprocess_end", "batch_end", "end")
)


class Prediction:
    """What each callback is given. There is one for each call, so it can also hold the callbacks' own notes."""

    def __init__(self, model: Any, job: Job) -> None:
        self.model, self._job = model, job
        self.args = SimpleNamespace(**vars(job.options))
        self.device = Device(device_name(model.device if job.options.device is None else job.options.device))
        self.seen = 0  # Pictures so far.
        self.batch: tuple[list[str], list[Array], list[str]] | None = None  # Paths, pictures and empty notes.
        self.results: Any = None

    @property
    def save_dir(self) -> Path | None:
        return self._job.folder

    @property
    def trackers(self) -> Any:
        return self.model.predictor.trackers


class Callbacks(dict[str, list[Callable[[Prediction], object]]]):
    """For each event, its functions in the order in which they are called."""

    def __init__(self) -> None:
        super().__init__((event, []) for event in EVENTS)

    def __missing__(self, event: str) -> Any:
        raise ValueError(
            f"npyolo has only the events of a prediction, and no {event!r}{suggestion(str(event), EVENTS)}"
        )

    def add(self, event: str, function: Callable[[Prediction], object]) -> None:
        if not callable(function):
            raise TypeError(f"a callback is a function that takes the predictor, not {function!r}")
        self[event].append(function)

    def results(self, model: Any, job: Job, stream: bool) -> Iterator[Results] | list[Results]:
        """The job's results, or what the callbacks put in their place."""
        results = self._watched(Prediction(model, job), job, stream) if any(self.values()) else job.results(stream)
        return results if stream else job.as_list(results)

    def _watched(self, now: Prediction, job: Job, stream: bool) -> Iterator[Results]:
        def tell(event: str) -> None:
            for function in list(self[event]):
                function(now)

        def changed(frame: Frame, path: str, image: Array) -> Frame:
            """The frame as the callbacks have left it."""
            if image is not frame.image:
                frame = replace(frame, image=read_picture(image, bands=job.predictor.bands), tensor=None)
            return replace(frame, path=path)

        def find(frames: Sequence[Frame]) -> list[Results]:
            now.batch = [frame.path for frame in frames], [frame.image for frame in frames], [""] * len(frames)
            tell(BATCH_START)
            frames = [changed(*one) for one in zip(frames, *now.batch[:2], strict=True)]
            now.results = job.predictor.predict(frames)
            for frame, result in zip(frames, now.results, strict=True):
                result.source = frame.source
            tell(POSTPROCESS_END)
            now.seen += len(frames)
            now.results = found = list(now.results)
            if len(found) != len(frames) or not all(isinstance(one, Results) for one in found):
                raise ValueError(
                    f"{POSTPROCESS_END} must leave one Results for each picture: result[:0] is one with no objects, "
                    f"and {BATCH_END} may leave anything"
                )
            return found

        job.find, job.batch = find, job.options.batch
        with closing(job.results(stream)) as results:
            tell(START)
            for first in results:  # The rest of its batch follows, once it has been tracked and written.
                now.results = [first, *islice(results, len(now.results) - 1)]
                tell(BATCH_END)
                yield from now.results
        tell(END)
