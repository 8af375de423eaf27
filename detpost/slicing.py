"""Cutting an image into tiles, and joining what the tiles found."""

import math

import numpy as np

from detpost.config import Slice
from detpost.detections import Detections
from detpost.errors import ArgumentError
from detpost.ops.tiles import mend, unique_across_tiles

MAX_TILES = 100_000
CREDIBLE = 0.1  # a box weaker than its fragment must score this much to replace or extend it
EDGE = 0.02  # a box this share of a tile's side from its edge counts as cut


def windows(settings: Slice | None, height: int, width: int) -> list[tuple[int, int, int, int]]:
    """The xyxy parts of an image to run on: evenly spread tiles, then the whole image if asked for."""
    whole = (0, 0, width, height)
    if settings is None or max(height, width) <= settings.size:
        return [whole]
    size = settings.size
    counts = [max(math.ceil((side - size) / (size * (1 - settings.overlap))), 0) + 1 for side in (height, width)]
    if counts[0] * counts[1] > MAX_TILES:
        raise ArgumentError(f"slicing makes over {MAX_TILES:,} tiles of this image; raise slice.size")
    tops, lefts = (
        np.linspace(0, max(side - size, 0), n).round().astype(int).tolist() for side, n in zip((height, width), counts)
    )
    tiles = [(left, top, min(left + size, width), min(top + size, height)) for top in tops for left in lefts]
    return tiles + [whole] * settings.whole


def join(candidates: Detections, parts: list[tuple[int, int, int, int]], nms_free: bool) -> Detections:
    """Mend the fragments among candidates whose `tiles` column says which of the parts each came from.

    Objects that several tiles saw are left to the post-processor, unless the model is NMS-free and may have none.
    """
    edges = np.array(parts, float)
    margin = max(EDGE * max(edges[0, 2:] - edges[0, :2]), 2)
    edges[:, :2][edges[:, :2] == 0] = -np.inf
    edges[:, 2:][edges[:, 2:] == edges[:, 2:].max(0)] = np.inf
    boxes, scores = mend(
        candidates.boxes, candidates.scores, candidates.class_ids, candidates.tiles, edges, margin, CREDIBLE
    )
    if candidates.rotated is not None:  # upright bounds cannot extend a rotated box
        boxes = candidates.boxes
    joined = candidates.replace(boxes=boxes, scores=scores, raw_scores=scores)[scores != -1]
    if nms_free:
        joined = joined[
            unique_across_tiles(joined.boxes, joined.scores, joined.class_ids, joined.tiles, joined.rotated)
        ]
    return joined
