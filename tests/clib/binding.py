"""An exported library through ctypes, as its header describes it, and models of every task to export."""

import ctypes as c
from pathlib import Path

import numpy as np

from npyolo import YOLO
from npyolo.net.weights import state_dict

FORMATS = {name: i for i, name in enumerate(["bgr", "rgb", "bgra", "rgba", "grey", "nv12", "i420"], 1)}
MODELS = {
    "detect": "yolov8n.pt",
    "segment": "yolo26n-seg.pt",
    "pose": "yolov8n-pose-dequantised.pt",
    "obb": "yolov8n.pt",
    "classify": "weather-yolov8n-cls.pt",
}


def model_for(task, shared):
    """No trained model of rotated boxes is at hand. That one is yolov8n, with a seeded branch for the angle."""
    model = YOLO(shared / "models" / MODELS[task], verbose=False)
    if task != "obb":
        return model
    return seeded("yolov8n-obb.yaml", state_dict(model.checkpoint.network))


def seeded(config, trained=()):
    """The network of a YAML, with seeded filters wherever `trained` has none."""
    model, rng = YOLO(config, verbose=False), np.random.default_rng(0)
    state = state_dict(model.checkpoint.network)
    filters = {
        key: rng.normal(0, 0.1, x.shape).astype(np.float16)
        for key, x in state.items()
        if x.ndim == 4 and "dfl" not in key
    }
    return model.load(state | filters | dict(trained))


def structure(**fields):
    return type("Structure", (c.Structure,), {"_fields_": list(fields.items())})


INT, FLOAT, POINTER = c.c_int, c.c_float, c.c_void_p
Picture = structure(pixels=POINTER, width=INT, height=INT, stride=INT, format=INT, u=POINTER, v=POINTER, chroma=INT)
Object = structure(box=FLOAT * 4, score=FLOAT, label=INT, rotated=FLOAT * 5, keypoints=c.POINTER(FLOAT))
Result = structure(count=INT, objects=c.POINTER(Object), probabilities=c.POINTER(FLOAT), ran_twice=INT)
Info = structure(
    task=c.c_char_p, target=c.c_char_p, width=INT, height=INT, nc=INT, names=c.POINTER(c.c_char_p), points=INT, each=INT
)


class Library:
    def __init__(self, folder, name="npyolo"):
        self.path = Path(folder, f"lib{name}.so")
        library = c.CDLL(str(self.path))
        for function, result, *arguments in (
            ("describe", c.POINTER(Info)),
            ("open", INT, INT, POINTER),
            ("detect", INT, POINTER, POINTER, c.c_double, c.c_double, INT, POINTER),
            ("mask", INT, POINTER, INT, POINTER, INT),
            ("close", None, POINTER),
            ("message", c.c_char_p, INT),
        ):
            setattr(self, function, c.CFUNCTYPE(result, *arguments)((f"{name}_{function}", library)))
        self.info = self.describe()[0]


class Handle:
    def __init__(self, library, threads=2):
        self.library, self.pointer = library, POINTER()
        self.check(library.open(threads, c.byref(self.pointer)))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.library.close(self.pointer)

    def check(self, status):
        if status:
            raise ValueError(self.library.message(status).decode())

    def detect(self, array, format="bgr", conf=0.25, iou=0.7, max_det=300, **fields):
        """Everything that it finds, as arrays. `fields` replace those of the picture."""
        given = {"pixels": array.ctypes.data, "width": array.shape[1], "height": len(array), "stride": array.strides[0]}
        picture, result = Picture(**given | {"format": FORMATS.get(format, format)} | fields), Result()
        self.check(self.library.detect(self.pointer, c.byref(picture), conf, iou, max_det, c.byref(result)))
        objects, info = result.objects[: result.count], self.library.info
        return {
            "boxes": np.array([[*o.box, o.score, o.label] for o in objects], np.float32).reshape(-1, 6),
            "rotated": np.array([[*o.rotated] for o in objects], np.float32).reshape(-1, 5),
            "keypoints": np.array([o.keypoints[: info.points * info.each] for o in objects if o.keypoints], np.float32),
            "probs": np.array(result.probabilities[: info.nc] if result.probabilities else [], np.float32),
            "ran_twice": result.ran_twice,
        }

    def mask(self, index, shape):
        """Its rows have gaps between them, which must stay as they were."""
        mask = np.full((shape[0], shape[1] + 3), 7, np.uint8)
        self.check(self.library.mask(self.pointer, index, mask.ctypes.data, mask.strides[0]))
        assert (mask[:, -3:] == 7).all()
        return mask[:, :-3]
