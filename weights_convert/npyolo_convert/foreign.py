"""Say what a file is, when it is not a model that we run."""

import re
from collections.abc import Collection
from functools import lru_cache

from npyolo_convert.tree import ModelError

WHAT_WE_RUN = "npyolo runs Ultralytics YOLOv8, v3u, v5u, v6, v9, v10, 11, 12 and 26 checkpoints (.pt) and its own .npz"

_FIRST_BYTES = {
    rb"\Z": "it is empty",
    rb"PK\x03\x04": "it is truncated or damaged: its zip directory is unreadable. Copy or download it again",
    rb"version https://git-lfs": "it is a Git LFS pointer, not the model. Fetch the model with `git lfs pull`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|!--)": "it is an HTML page, not a model. Download it again",
    rb"\s*<\?xml": f"it is XML, such as an OpenVINO model or a server's error page; {WHAT_WE_RUN}",
    rb"\xff\xd8\xff|\x89PNG": "it is a picture, not a model. The model comes first, then the picture",
    rb"\x80[\x02-\x05]": f"it is a bare pickle, or in the format of torch before 1.6; {WHAT_WE_RUN}",
    rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]": f"it is an ONNX model; {WHAT_WE_RUN}",
    rb"....TFL3": f"it is a TensorFlow Lite model; {WHAT_WE_RUN}",
    rb"7767517": f"it is an ncnn model; {WHAT_WE_RUN}",
    rb'....\0\0\0\0\{"': f"it is a safetensors file; {WHAT_WE_RUN}",
    rb'ptrt|ftrt|..\0\0\{"': f"it is a TensorRT engine; {WHAT_WE_RUN}",
}

_CLASSES: dict[str | tuple[str, ...], str] = {  # By the start of a class's name. A line break stands for its end.
    "RTDETR": "an RT-DETR model",
    "World": "a YOLO-World model",
    "YOLOE": "a YOLOE model",
    ("Depth\n", "DepthModel\n"): "a depth model",
    "SemanticSegment": "a semantic segmentation model",
    "models.yolo.": "a model of the older, anchor-based YOLOv5 project, or of a fork of it such as YOLOv7",
}


def not_an_archive(start: bytes) -> ModelError:
    """The error for a file that is no zip, given its first bytes."""
    for pattern, cause in _FIRST_BYTES.items():
        if re.match(pattern, start, re.DOTALL):
            return ModelError(cause)
    return ModelError(f"it is not a model file; {WHAT_WE_RUN}")


def refuse_foreign_archive(members: Collection[str]) -> None:
    """Let only a zip that torch.save wrote pass."""
    if any(name.endswith("/constants.pkl") for name in members):
        what = "a TorchScript export"
    elif any(name.endswith("/archive_format") for name in members):
        what = "a torch.export program (.pt2)"
    elif any(name.endswith("/data.pkl") or name == "data.pkl" for name in members):
        return
    elif members and all(name.endswith(".npy") for name in members):
        what = "a NumPy archive that `npyolo convert` did not write"
    else:
        what = "a zip archive with no checkpoint in it (unpack it, if the .pt is inside)"
    raise ModelError(f"it is {what}; {WHAT_WE_RUN}")


@lru_cache(64)
def refuse_foreign_class(kind: str) -> None:
    for start, what in _CLASSES.items():
        if f"{kind}\n".startswith(start):
            raise ModelError(f"it is {what} ({kind}); {WHAT_WE_RUN}")
