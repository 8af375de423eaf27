"""`Boxes`: how upright boxes in a graph overlap."""

import functools
from typing import Any

import ndonnx as ndx
import numpy as np
import spox.opset.ai.onnx.v21 as op

from detpost.errors import ConfigError
from detpost.export.arrays import Array, by_score, call, flatnonzero, only, ratio, size, take
from detpost.export.loops import loop
from detpost.postprocess import Context

_FARTHEST = 1e18  # areas of boxes within this distance fit float32


class Boxes:
    """Boxes with an array for each side. Index it with positions; two sets broadcast against each other.

    Attributes:
        left, top, right, bottom, areas: as overlaps count them, so one pixel more under the inclusive convention.
        groups: boxes of different groups have no overlap.
    """

    def __init__(self, sides: list[Array], groups: Array, inclusive: bool) -> None:
        self._sides = sides
        self._inclusive = inclusive
        self.left, self.top, self.right, self.bottom = sides
        self.groups = groups

    @classmethod
    def from_xyxy(cls, xyxy: Array, groups: Array, inclusive: bool) -> Boxes:
        """From an array whose last axis is x1, y1, x2 and y2."""
        xyxy = ndx.clip(xyxy, -_FARTHEST, _FARTHEST)
        if inclusive:
            xyxy = xyxy + np.array([0, 0, 1, 1], np.float32)
        return cls([take(xyxy, side, axis=xyxy.ndim - 1) for side in range(4)], groups, inclusive)

    def __getitem__(self, rows: Array) -> Boxes:
        return Boxes([take(side, rows) for side in self._sides], take(self.groups, rows), self._inclusive)

    def moved_to(self, xyxy: Array) -> Boxes:
        """Boxes of the same groups in other places."""
        return Boxes.from_xyxy(xyxy, self.groups, self._inclusive)

    @functools.cached_property
    def areas(self) -> Array:
        """Each box's width times its height."""
        return (self.right - self.left) * (self.bottom - self.top)

    def shared_area(self, other: Boxes) -> Array:
        """The area that each pair has in common, whatever their groups."""
        width = ndx.minimum(self.right, other.right) - ndx.maximum(self.left, other.left)
        height = ndx.minimum(self.bottom, other.bottom) - ndx.maximum(self.top, other.top)
        return ndx.maximum(width, 0.0) * ndx.maximum(height, 0.0)

    def overlap(self, other: Boxes, measure: str = "iou") -> Array:
        """Each pair's "iou", "ios" or "diou", as the stage `nms` defines them. It is 0 across groups."""
        shared = self.shared_area(other)
        whole = ndx.minimum(self.areas, other.areas) if measure == "ios" else other.areas + self.areas - shared
        overlap = ratio(shared, whole)
        if measure == "diou":
            across = (other.left - self.left + (other.right - self.right)) * 0.5
            down = (other.top - self.top + (other.bottom - self.bottom)) * 0.5
            width = ndx.maximum(self.right, other.right) - ndx.minimum(self.left, other.left)
            height = ndx.maximum(self.bottom, other.bottom) - ndx.minimum(self.top, other.top)
            overlap = overlap - ratio(across * across + down * down, width * width + height * height)
        return only(self.groups == other.groups, overlap)


def boxes_of(detections: Any, context: Context) -> Boxes:
    """The boxes of traced detections, for a stage that compares them. Rotated ones are refused."""
    if detections.rotated is not None:
        advice = "for the upright boxes around them, add --set boxes_only=true"
        raise ConfigError(f"the overlap of rotated boxes cannot be exported; {advice}")
    return Boxes.from_xyxy(detections.boxes, detections.groups, context.inclusive)


def non_max_suppression(boxes: Boxes, scores: Array, iou_threshold: float) -> Array:
    """The positions that ONNX's NonMaxSuppression keeps in each group, best first."""
    corners = ndx.stack([boxes.left, boxes.top, boxes.right, boxes.bottom], axis=1)
    groups = ndx.unique_values(boxes.groups)

    def suppress_group(turn: Array, kept: Array) -> list[Array]:
        rows = flatnonzero(boxes.groups == take(groups, turn))
        inputs = take(corners, rows[None, :]), take(scores, rows[None, None, :]), size(rows)[None]
        picks = call(op.non_max_suppression, *inputs, np.array([iou_threshold], np.float32))
        return [ndx.concat([kept, take(rows, take(picks, 2, axis=1))])]

    [kept] = loop(suppress_group, [ndx.arange(size(scores))[:0]], times=size(groups))
    kept = ndx.sort(ndx.reshape(kept, (-1,)))
    return take(kept, by_score(take(scores, kept)))
