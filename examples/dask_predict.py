"""Map a model over many pictures on a Dask cluster, and print one JSON object a picture, in order.

    python examples/dask_predict.py yolov8n.pt photos/*.jpg
    python examples/dask_predict.py yolov8n.pt /data/photos/*.jpg --scheduler tcp://HOST:8786

Each worker needs npyolo, and the pictures at the same paths. The model is sent to it.
"""

import argparse
import json
import os
import sys

from distributed import Client, WorkerPlugin, get_worker

from npyolo import YOLO

CHUNK = 16  # Pictures in a task, so that scheduling costs little beside them.


class Model(WorkerPlugin):
    """Dask gives each worker one copy, also a worker that joins later. The worker's threads share it."""

    name = "npyolo"

    def __init__(self, path: str) -> None:
        self.model = YOLO(path, threads=1, verbose=False)  # Dask already runs a task on each core.


def detect(paths: list[str]) -> list[dict]:
    model = get_worker().plugins[Model.name].model
    return [record(model, path) for path in paths]


def record(model: YOLO, path: str) -> dict:
    """Plain data, because a Results would carry its whole picture back."""
    try:
        result = next(model(path, stream=True))
        if result.video or result.path != path:
            raise ValueError("it is no single picture")
        return {"path": path, "detections": result.summary()}
    except (OSError, ValueError) as error:
        return {"path": path, "error": str(error)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("pictures", nargs="+")
    parser.add_argument("--scheduler", help="a running cluster's address (default: two workers on this machine)")
    args = parser.parse_args()
    paths = [os.path.abspath(path) for path in args.pictures]
    chunks = [paths[start : start + CHUNK] for start in range(0, len(paths), CHUNK)]
    local = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    failed = False
    with Client(args.scheduler) if args.scheduler else Client(**local) as client:
        client.register_plugin(Model(args.model))
        for task in client.map(detect, chunks, pure=False):
            for one in task.result():
                print(json.dumps(one))
                failed |= "error" in one
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
