"""Finding a network's YAML by its name, and reading it as plain values."""

import re
from pathlib import Path
from typing import Any

from npyolo.yaml_file import read_yaml, scalar
from npyolo_convert.limits import MAX_YAML_BYTES
from npyolo_convert.tree import ModelError

BUILT_IN = Path(__file__).with_name("configs")
SCALE_LETTER = re.compile(r"(yolov?[0-9]+)([nsmlx])")

# Each of these tasks is a built-in detector with another last row.
TASK_HEADS = {"-seg": ("Segment", ["nc", 32, 256]), "-pose": ("Pose", ["nc", [17, 3]]), "-obb": ("OBB", ["nc", 1])}
SETTINGS = (
    *("backbone", "head", "nc", "ch", "channels", "kpt_shape", "reg_max", "end2end", "activation"),
    *("scale", "scales", "depth_multiple", "width_multiple"),
)


def read_config(path: Path) -> dict[str, Any]:
    """The settings of a user's file, or of a built-in one. yolov8s-seg.yaml is yolov8-seg.yaml at scale s."""
    general = path.with_name(SCALE_LETTER.sub(r"\1", path.name, count=1))
    file = next((file for file in (path, general) if file.is_file()), None)
    config = _built_in(general, path) if file is None else _read(file)
    if letter := SCALE_LETTER.search(path.name):
        config["scale"] = letter[2]
    return config


def _built_in(general: Path, asked: Path) -> dict[str, Any]:
    task = next((task for task in TASK_HEADS if task in general.name), "")
    file = BUILT_IN / general.name.replace(task, "", 1)
    if general.parent != Path() or not file.is_file() or (task and "-cls" in file.name):
        choices = "yolov8n.yaml, at scale n, s, m, l or x, and its -seg, -pose, -obb, -cls, -p2 and -p6"
        raise FileNotFoundError(f"there is no file {asked}; the built-in networks are {choices}")
    config = _read(file)
    if task:
        config["head"][-1][2:] = TASK_HEADS[task]
    if task == "-pose":
        config["nc"] = 1
    return config


def _read(file: Path) -> dict[str, Any]:
    try:
        texts = read_yaml(file, MAX_YAML_BYTES)
    except ValueError as error:
        raise ModelError(str(error)) from None

    def typed(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: typed(item) for key, item in value.items()}
        return [typed(item) for item in value] if isinstance(value, list) else scalar(value)

    config = {key: typed(texts[key]) for key in SETTINGS if key in texts}
    return {key: value for key, value in config.items() if value is not None}
