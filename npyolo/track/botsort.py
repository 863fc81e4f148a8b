"""BoT-SORT (Aharon et al., "Robust Associations Multi-Pedestrian Tracking", 2022), without its model of appearance.

It is ByteTrack with two changes: the filter follows a box's width and height, and the tracks move with the camera.
"""

import numpy as np

from npyolo.arrays import Array
from npyolo.track import kalman
from npyolo.track.assignment import overlapping
from npyolo.track.bytetrack import ByteTrack, Settings
from npyolo.track.motion import CameraMotion
from npyolo.vision.overlap import box_iou

SAME_OBJECT = 0.85  # The IoU above which a visible track and a lost one are taken for one.


class BotSort(ByteTrack):
    filter = kalman.Filter(by_aspect=False)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._motion = CameraMotion()

    def _follow_camera(self, image: Array, boxes: Array) -> None:
        if self.settings.gmc_method == "none" or (motion := self._motion(image, boxes)) is None:
            return
        tracks, (matrix, shift) = self._tracks, motion
        self.filter.carry(tracks["state"], matrix, shift)
        tracks["trail"] = tracks["trail"] @ matrix.T + shift  # So a trail stays on the ground.
        tracks["shape"][:, :2] *= np.hypot(*matrix[0])
        tracks["shape"][:, 2] += np.arctan2(matrix[1, 0], matrix[0, 0])

    def _without_duplicates(self, tracks: Array) -> Array:
        """Of a visible and a lost track in one place, the one that was followed for longer stays."""
        boxes, span = self.filter.corners(tracks["state"]), tracks["age"] - tracks["missed"]
        upright = tracks["shape"][:, 0] == 0  # The hulls of slanted neighbours coincide too.
        visible, lost = np.flatnonzero(tracks["missed"] == 0), np.flatnonzero((tracks["missed"] > 0) & upright)
        i, j = overlapping(boxes[visible], boxes[lost])
        visible, lost = visible[i], lost[j]
        weaker = np.where(span[visible] > span[lost], lost, visible)[box_iou(boxes[visible], boxes[lost]) > SAME_OBJECT]
        return np.delete(tracks, weaker) if len(weaker) else tracks
