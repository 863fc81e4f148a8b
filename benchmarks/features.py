"""Every other feature, through Python and through the command, on a small and a large input."""

import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import yaml
from PIL import Image

from benchmarks.engines import LIBRARIES, open_library
from benchmarks.harness import CORES, Row, environment, options, publish
from benchmarks.models import Models
from benchmarks.workers import Job, take_turns, workers
from npyolo.media.frame import VideoInfo
from npyolo.media.video.writer import VideoWriter

# What each kind of input is, small and large.
INPUTS = {
    "photo": ("a 213×160 photo", "a 24 MP mosaic of 9 photos"),
    "clip": ("10 frames of 320×240", "30 frames of 1920×1080"),
    "set": ("8 labelled photos", "128 labelled photos"),
    "model": ("yolov8n", "yolov8m"),
}


class Feature(NamedTuple):
    model: str
    input: str
    call: Callable[[Any, str, dict[str, Any]], object]  # Of the model, the input, and where and how quietly to work.
    command: str  # Its words. The model and the input follow the first.
    has_peer: bool = True  # Whether Ultralytics has the same call.


def predict(then: Callable[[Any], object] = len, **settings: Any) -> Callable[[Any, str, dict[str, Any]], object]:
    return lambda model, source, common: then(model(source, **settings, **common)[0])


def track(**settings: Any) -> Callable[[Any, str, dict[str, Any]], object]:
    return lambda model, source, common: sum(1 for _ in model.track(source, stream=True, **settings, **common))


def val(**settings: Any) -> Callable[[Any, str, dict[str, Any]], object]:
    return lambda model, source, common: model.val(data=source, workers=0, **settings, **common)


def count(model: Any, source: str, common: dict[str, Any]) -> object:
    return track(counters=[import_module("npyolo").Line((160, 0), (160, 1080))])(model, source, common)


def save_png(model: Any, source: str, common: dict[str, Any]) -> object:
    return model(source, **common)[0].save(f"{common['project']}/{common['name']}.png")


def judge_port(model: Any, source: str, common: dict[str, Any]) -> object:
    """The port's maps are our own, of each layer."""
    opened, x = type(model)(source), np.random.default_rng(0).random((1, 3, 640, 640), np.float32)
    maps = {f"model.{layer}": values for layer, values in opened.trace(x).items()}
    return import_module("npyolo").compare(opened, x, against=maps)


def reopen(then: Callable[[Any, Path], object]) -> Callable[[Any, str, dict[str, Any]], object]:
    return lambda model, source, common: then(type(model)(source), Path(common["project"], common["name"]))


LOW = {"conf": 0.01}
FEATURES = {
    "predict": Feature("yolov8n", "photo", predict(), "predict"),
    "int8": Feature("yolov8n", "photo", predict(int8=True), "predict --int8", False),
    "save": Feature("yolov8n", "photo", predict(save=True), "predict --save"),
    "saved as PNG": Feature("yolov8n", "photo", save_png, ""),
    "save_txt": Feature("yolo26n-seg", "photo", predict(save_txt=True, **LOW), "predict --save-txt --conf 0.01"),
    "save_crop": Feature("yolov8n", "photo", predict(save_crop=True, **LOW), "predict --save-crop --conf 0.01"),
    "to_json": Feature("yolo26n-seg", "photo", predict(lambda r: r.to_json(), **LOW), "predict --json --conf 0.01"),
    "masks, saved": Feature("yolo26n-seg", "photo", predict(save=True), "predict --save"),
    "retina_masks": Feature(
        "yolo26n-seg", "photo", predict(lambda r: r.masks.data, retina_masks=True), "predict --retina-masks"
    ),
    "pose, saved": Feature("yolov8n-pose", "photo", predict(save=True), "predict --save"),
    "obb": Feature("yolov8n-obb", "photo", predict(imgsz=1024), "predict --imgsz 1024"),
    "classify": Feature("yolov8n-cls", "photo", predict(imgsz=224), "predict --imgsz 224"),
    "tile": Feature("yolov8n", "photo", predict(tile=1280), "predict --tile 1280", False),
    "embed": Feature("yolov8n", "photo", lambda model, source, common: model.embed(source, **common), ""),
    "ByteTrack": Feature("yolov8n", "clip", track(tracker="bytetrack.yaml"), "track"),
    "BoT-SORT": Feature("yolov8n", "clip", track(tracker="botsort.yaml"), "track --tracker botsort.yaml"),
    "masks, tracked and saved": Feature(
        "yolo26n-seg", "clip", track(tracker="bytetrack.yaml", save=True), "track --save"
    ),
    "fixed camera, panned": Feature("yolov8n", "clip", track(fixed_camera=True), "track --fixed-camera", False),
    "counting": Feature("yolov8n", "clip", count, "track --line 160,0,160,1080", False),
    "val": Feature("yolov8n", "set", val(plots=False), "val"),
    "val, with plots": Feature("yolov8n", "set", val(plots=True), "val --plots", False),
    "val of masks": Feature("yolo26n-seg", "set", val(plots=False), "val"),
    "quantize(data=)": Feature(
        "yolov8n", "set", lambda model, data, _: model.quantize(data), "quantize -o out.npz", False
    ),
    "info": Feature("yolov8n", "model", reopen(lambda model, _: model.info(verbose=True)), "info"),
    "convert": Feature(
        "yolov8n", "model", reopen(lambda model, out: model.save(out / "out.npz")), "convert -o out.npz", False
    ),
    "export": Feature(
        "yolov8n", "model", reopen(lambda model, out: model.export(out / "bundle")), "export --out bundle", False
    ),
    "export to C": Feature(
        "yolov8n",
        "model",
        reopen(lambda model, out: model.export(out / "c", format="c")),
        "export --format c --out c",
        False,
    ),
    "compare, of a port": Feature("yolov8n", "model", judge_port, "", False),
    "compare": Feature(
        "yolov8n",
        "model",
        reopen(lambda model, _: import_module("npyolo").compare(model, against="numpy", imgsz=640)),
        "compare --against numpy --imgsz 640",
        False,
    ),
}


def make_inputs(models: Models, folder: Path) -> dict[str, list[Path]]:
    """From COCO's photos, which no other timing but that of a folder uses."""
    coco = models.shared / "coco128"
    photos = sorted((coco / "images" / "val").glob("*.jpg"))
    mosaic = Image.new("RGB", (6000, 4000))
    for index, path in enumerate(photos[8:17]):
        mosaic.paste(Image.open(path).resize((2000, 1334)), (index % 3 * 2000, index // 3 * 1334))
    mosaic.save(folder / "large.jpg")
    Image.open(photos[8]).resize((213, 160)).save(folder / "small.jpg")
    for name, (width, height), frames, labelled in (("small", (320, 240), 10, 8), ("large", (1920, 1080), 30, 128)):
        scene = np.array(mosaic.resize((width + 2 * frames, height)))[..., ::-1]
        writer = VideoWriter(folder / f"{name}.mp4", VideoInfo(0, 0, 30))
        for index in range(frames):  # The camera pans.
            writer.write(scene[:, 2 * index :][:, :width].copy(), VideoInfo(index, index / 30, 30))
        writer.close()
        for part in ("images", "labels"):
            (folder / name / part).mkdir(parents=True)
        for path in photos[:labelled]:
            shutil.copy(path, folder / name / "images")
            if (polygons := coco / "polygons" / f"{path.stem}.txt").exists():
                shutil.copy(polygons, folder / name / "labels")
        names = yaml.safe_load((coco / "data.yaml").read_bytes())["names"]
        facts = {"path": str(folder / name), "train": "images", "val": "images", "names": names}
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(facts), encoding="utf-8")
    found = {
        kind: [folder / f"{name}.{suffix}" for name in ("small", "large")]
        for kind, suffix in (("photo", "jpg"), ("clip", "mp4"), ("set", "yaml"))
    }
    return found | {"model": [models.checkpoint("yolov8n"), models.checkpoint("yolov8m")]}


def job(name: str, source: Path, library: str, models: Models, folder: Path) -> Job:
    model = open_library(library, models.checkpoint(FEATURES[name].model), CORES)
    common = {"device": "cpu", "verbose": False, "project": str(folder), "name": library, "exist_ok": True}
    return lambda: FEATURES[name].call(model, str(source), common) is None


def command_seconds(feature: Feature, source: Path, models: Models, folder: Path) -> float:
    """Of the whole process, with the kernels already compiled."""
    verb, *flags = feature.command.split()
    model = [] if feature.input == "model" else [models.checkpoint(feature.model)]
    words = [sys.executable, "-m", "npyolo", verb, *model, *["--data"] * (feature.input == "set"), source, *flags]
    cached = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(models.cache / "bytecode")}
    times: list[float] = []
    while len(times) < 2 and sum(times) < 5:
        with TemporaryDirectory(dir=folder) as here:
            start = time.perf_counter()
            subprocess.run(words, cwd=here, env=environment(CORES) | cached, capture_output=True, check=True)
            times.append(time.perf_counter() - start)
    return min(times)


def measure(models: Models, names: list[str], folder: Path) -> list[Row]:
    inputs, rows = make_inputs(models, folder), list[Row]()
    with workers(dict.fromkeys(LIBRARIES, CORES)) as everyone:
        for name in names:
            feature, row = FEATURES[name], dict[str, Any](feature=name, input=FEATURES[name].input)
            team = {library: everyone[library] for library in list(LIBRARIES)[: 1 + feature.has_peer]}
            for size, source in zip(("small", "large"), inputs[feature.input], strict=True):
                start = time.perf_counter()
                for library, worker in team.items():
                    worker.load(job, name, source, library, models, folder)
                is_quick = time.perf_counter() - start < 5
                ours, *theirs = map(median, take_turns(team, 2 if is_quick else 1, 0.3, warm=False).values())
                row[f"{size}: Python, ms"], row[f"{size}: lead"] = 1000 * ours, theirs[0] / ours if theirs else ""
                seconds = command_seconds(feature, source, models, folder) if feature.command else ""
                row[f"{size}: command, s"] = seconds
            rows.append(row)
            print(row, file=sys.stderr)
    return rows


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--features", nargs="+", choices=FEATURES, default=list(FEATURES), help="to run")
    args = parser.parse_args()
    with TemporaryDirectory() as folder:
        rows = measure(Models(args.shared, args.cache), args.features, Path(folder))
    legend = [{"input": kind, "small": small, "large": large} for kind, (small, large) in INPUTS.items()]
    publish(args.out, "features", {"Features": rows, "Inputs": legend}, ["ultralytics", "simplejpeg"])


if __name__ == "__main__":
    main()
