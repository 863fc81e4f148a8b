"""Race npyolo's `forward` against ONNX Runtime, OpenVINO, ncnn and torch, and its `predict` against Ultralytics."""

import argparse
import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks import engines
from benchmarks.engines import ENGINES, LIBRARIES, Engine
from benchmarks.harness import Row, machine, options, publish
from benchmarks.int8_models import int8_model, photos
from benchmarks.models import Models
from benchmarks.workers import Turns, Worker, take_turns, workers
from npyolo import YOLO
from npyolo.parity.report import relative_error, worst
from npyolo.quantize.calibration import CONFIDENT, changes


@dataclass(frozen=True)
class Case:
    model: str
    size: tuple[int, int] = (640, 640)
    int8: bool = True  # Whether the engines below float32 run too.


CASES = {
    "yolov8n": Case("yolov8n"),
    "yolov8n-320": Case("yolov8n", (320, 320), int8=False),
    "yolov8n-64": Case("yolov8n", (64, 64), int8=False),
    "yolov8n-cls-224": Case("yolov8n-cls", (224, 224), int8=False),
    **{name: Case(name) for name in ("yolov8s", "yolov8m", "yolov8n-seg", "yolov8n-pose", "yolo11n", "yolo26n")},
    **{name: Case(name, int8=False) for name in ("yolo12n", "yolov9t", "yolov10n")},
}
# float32: the most that an output may differ from torch's, which is too little for a narrower type. Else: of the drift.
LIMITS = {"float32": 1e-3, "bf16": 0.05, "int8": 0.3}
DRIFT_PHOTOS = 32
FORWARD, PREDICT = "`forward`, median milliseconds", "`predict` on bus.jpg as an array, median milliseconds"


def output_error(outputs: list[Any], expected: list[Any]) -> float:
    """The worst relative error of the boxes, the other rows, and any prototypes."""
    ours, theirs = ([found[0][:, :4], found[0][:, 4:], *found[1:]] for found in (outputs, expected))
    return worst(relative_error(a, b) for a, b in zip(ours, theirs, strict=True))


def load_checked(
    team: Mapping[str, Worker], judge: Worker, models: Models, case: Case, threads: int
) -> dict[str, float]:
    """Give each engine its model, and stop unless its output is right. Returns the drift of those below float32."""
    x, checkpoint, drifts = models.input(case.size), models.checkpoint(case.model), {}
    expected = judge.load(engines.torch_forward, checkpoint, x, threads)
    for name, worker in team.items():
        if worker is judge:
            continue
        engine = ENGINES[name]
        if engine.precision == "int8":
            path = int8_model(models, case.model, case.size, engine.export or "")
        else:
            path = models.export(case.model, case.size, engine.export) if engine.export else checkpoint
        if engine.precision != "float32":
            drifts[name] = score_drift(worker, engine, path, models, case)
        error = drifts.get(name, 0.0)
        outputs = worker.load(engine.forward, path, x, threads)
        if engine.precision == "float32":
            error = output_error(outputs, expected)
        print(f"  {engine.title} is off by {error:.0e}", file=sys.stderr)
        if not error <= LIMITS[engine.precision]:
            raise SystemExit(f"{engine.title} gives a wrong output for {case.model}, so its time would mean nothing")
    return drifts


def score_drift(worker: Worker, engine: Engine, path: Path, models: Models, case: Case) -> float:
    """From float32, on photos that nobody calibrated on. With seeded weights, the best anchors count as confident."""
    inputs, exact = photos(models, case.size, slice(-DRIFT_PHOTOS, None)), YOLO(models.checkpoint(case.model))
    theirs = worker.load(engines.on_each, engine.forward, path, inputs)
    ours, nc = engines.on_each(engines.npyolo_forward, exact.path, inputs)(), len(exact.names)
    conf = min(CONFIDENT, float(np.quantile([y[0, 4 : 4 + nc].max(0) for y in ours], 0.999)))
    return float(np.hstack([changes(*pair, nc, conf) for pair in zip(theirs, ours, strict=True)])[0].mean())


def race_forward(models: Models, cases: list[str], names: list[str], threads: int, turns: Turns) -> list[Row]:
    rows: list[Row] = []
    with workers(dict.fromkeys([*names, "torch"], threads)) as started:
        everyone = {name: started[name] for name in names}
        if "openvino-bf16" in everyone and everyone["openvino-bf16"].load(engines.openvino_precision) != "bf16":
            del everyone["openvino-bf16"]
        for case in cases:
            print(f"{case}, {threads} thread(s)", file=sys.stderr)
            team = {
                name: one for name, one in everyone.items() if CASES[case].int8 or ENGINES[name].precision == "float32"
            }
            drifts = load_checked(team, started["torch"], models, CASES[case], threads)
            times = {name: 1000 * median(found) for name, found in take_turns(team, *turns).items()}
            row: dict[str, Any] = {"case": case, "threads": threads}
            for name, time in times.items():
                row[ENGINES[name].title] = time
                row |= {f"{ENGINES[name].title}, drift": drifts[name]} if name in drifts else {}
            peers = {name: time for name, time in times.items() if ENGINES[name].package != "npyolo"}
            exact = [time for name, time in peers.items() if ENGINES[name].precision == "float32"]
            if exact and "npyolo" in times:
                row["lead over the best float32 peer"] = min(exact) / times["npyolo"]
            if peers and "npyolo-int8" in times:
                row["int8's lead over the best peer"] = min(peers.values()) / times["npyolo-int8"]
            rows.append(row)
    return rows


def race_predict(models: Models, threads: int, turns: Turns) -> Row:
    with workers(dict.fromkeys(LIBRARIES, threads)) as team:
        ours, theirs = (
            worker.load(engines.predict, name, models.checkpoint("yolov8n"), models.photo(), threads)
            for name, worker in team.items()
        )
        np.testing.assert_allclose(ours[:, :4], theirs[:, :4], rtol=0, atol=0.05)
        np.testing.assert_allclose(ours[:, 4:], theirs[:, 4:], rtol=0, atol=2e-4)
        times = {LIBRARIES[name]: 1000 * median(found) for name, found in take_turns(team, *turns).items()}
    return {"case": "yolov8n", "threads": threads, **times, "lead": times["Ultralytics"] / times["npyolo"]}


def merged(earlier: list[Row], rows: list[Row]) -> list[Row]:
    newest = {(list(CASES).index(row["case"]), row["threads"]): row for row in [*earlier, *rows]}
    return [newest[key] for key in sorted(newest)]


def main() -> None:
    device = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    device.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    chosen, rest = device.parse_known_args()
    if chosen.device == "cuda":
        from benchmarks import gpu

        return gpu.main(["--no-tests", *rest])
    parser = options(__doc__)
    parser.add_argument("--device", choices=["cpu"], help="or cuda, which races torch with cuDNN and has its own help")
    parser.add_argument("--cases", nargs="+", choices=[*CASES, "predict"], default=[*CASES, "predict"], help="to run")
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES), help="for `forward`")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2], help="thread counts")
    parser.add_argument("--rounds", type=int, default=12, help="turns for each engine")
    parser.add_argument("--seconds", type=float, default=0.1, help="the length of a turn")
    parser.add_argument("--append", action="store_true", help="keep the other rows of the last results in --out")
    args = parser.parse_args()
    models, turns = Models(args.shared, args.cache), (args.rounds, args.seconds)

    cases = [case for case in args.cases if case != "predict"]
    tables: dict[str, list[Row]] = {FORWARD: [], PREDICT: []}
    earlier = json.loads((args.out / "race.json").read_text())["tables"] if args.append else dict(tables)
    for threads in args.threads:
        if cases:
            tables[FORWARD] = [*tables[FORWARD], *race_forward(models, cases, args.engines, threads, turns)]
        if "predict" in args.cases:
            tables[PREDICT] = [*tables[PREDICT], race_predict(models, threads, turns)]
    tables = {title: merged(earlier[title], rows) for title, rows in tables.items()}

    shown = {title for row in tables[FORWARD] for title in row}
    packages = [*(engine.package for engine in ENGINES.values() if engine.title in shown), "torch", "ultralytics"]
    publish(args.out, "race", tables, packages)
    if tables[FORWARD]:
        from benchmarks.chart import draw

        first = [row for row in tables[FORWARD] if row["case"] == tables[FORWARD][0]["case"]]
        size = "×".join(map(str, CASES[first[0]["case"]].size))
        draw(args.out / "race.svg", f"{CASES[first[0]['case']].model} at {size}", first, machine(packages))


if __name__ == "__main__":
    main()
