"""Each found object as a picture of its own."""

from pathlib import Path

import numpy as np

from npyolo.arrays import Array
from npyolo.media.arrays import visible
from npyolo.media.files import photo_suffix, write_new_picture
from npyolo.results.results import Results
from npyolo.text import file_name


def save_cutouts(results: Results, folder: Path, stem: str) -> None:
    """Write `folder/<class name>/<stem>.jpg`, then `<stem>-2.jpg` and so on, passing over names that are taken."""
    objects = results.objects
    if objects is None:
        raise ValueError("save_crop needs boxes, and a classifier finds none")
    for box, cls in zip(objects.xyxy.numpy(), objects.cls.tolist(), strict=True):
        cutout = _cut_out(results.orig_img, box)
        if cutout.size:
            name = file_name(results.class_name(cls))
            wanted = folder / name / (file_name(stem) + photo_suffix(cutout))
            write_new_picture(visible(cutout), wanted)


def _cut_out(picture: Array, box: Array) -> Array:
    """The box, grown to 1.02 times its size plus 10 pixels."""
    centre, half = (box[:2] + box[2:]) / 2, ((box[2:] - box[:2]) * 1.02 + 10) / 2
    left, top, right, bottom = np.concatenate([centre - half, centre + half]).clip(0).astype(int)
    return picture[top:bottom, left:right]
