"""The figures of docs/parity.md: the worst errors of `compare` against torch, on bus.jpg."""

import os
import sys

from benchmarks.harness import QUIET_PEERS, Row, options, publish
from benchmarks.models import TRAINED, Models, origin
from npyolo import YOLO, compare
from npyolo.parity.report import Report, worst

SEEDED = ["yolov8s", "yolov8m", "yolov8l", "yolov8x", "yolov8n-seg", "yolov8n-obb", "yolov8n-cls"]
SEEDED += ["yolov3-tiny", "yolov6n", "yolov9t", "yolov9e", "yolov10n", "yolov10s", "yolo12n", "yolo12l"]


def summary(report: Report) -> Row:
    layers = [check for check in report.checks if check.layer is not None]
    errors = {
        "local": [check.local.error for check in layers if check.local],
        "accumulated": [check.accumulated.error for check in layers],
        "torch's own": [check.yardstick for check in layers],
        "pixels": [check.accumulated.error for check in report.checks if check.kind == "pixels"],
        "scores": [check.accumulated.error for check in report.checks if check.kind == "scores"],
        "float64": [check.float64.error for check in report.checks if check.float64],
    }
    row = {title: f"{worst(found):.1e}" for title, found in errors.items() if found}
    return {**row, "passed": "yes" if report.passed else "NO"}


def main() -> None:
    parser = options(__doc__)
    parser.add_argument(
        "--models", nargs="+", default=[*TRAINED, *SEEDED], help="trained weights, or any config to seed"
    )
    parser.add_argument("--device", default="cpu", help="to check")
    parser.add_argument("--imgsz", type=int, default=640, help="for trained weights")
    parser.add_argument("--seeded-imgsz", type=int, default=256, help="for seeded weights")
    args = parser.parse_args()
    os.environ.update(QUIET_PEERS)
    models, rows = Models(args.shared, args.cache), []
    for name in args.models:
        model = YOLO(models.checkpoint(name), device=args.device)
        report = compare(model, models.photo(), imgsz=args.imgsz if name in TRAINED else args.seeded_imgsz)
        print(name if report.passed else report, file=sys.stderr)
        size = "×".join(map(str, report.shape[2:]))
        rows.append({"model": name, "weights": origin(name), "input": size, **summary(report)})
    publish(
        args.out, f"parity-{args.device}", {f"Worst errors on device {args.device}": rows}, ["torch", "ultralytics"]
    )
    if any(row["passed"] != "yes" for row in rows):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
