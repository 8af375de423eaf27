"""`Tiles`: sliced inference. A large image is cut into overlapping tiles, and what they find is joined."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from pydantic import Field

from detpost import timing
from detpost.detections import Detections, object_column
from detpost.errors import ArgumentError
from detpost.ops.tiles import REPLACED, mend, unique_across_tiles
from detpost.proposals.frame import Frame
from detpost.proposals.geometry import to_image
from detpost.proposals.proposer import Proposer, Wrapper
from detpost.section import Section

MAX_TILES = 100_000
MIN_JOIN_SCORE = 0.1  # a box that is weaker than a fragment must score this much to replace or extend it
EDGE_SHARE = 0.02  # a box that comes this share of a tile's side near its edge counts as cut
MIN_EDGE_PIXELS = 2
# A proposer gives what scores *above* its floor, and joining needs the boxes *at* MIN_JOIN_SCORE too.
_JOIN_FLOOR = MIN_JOIN_SCORE * 0.999
# A tile's mask prototypes take some 3 MB. Of more tiles than this, only the parts around the candidates are held.
_MAX_TILES_WITH_PROTOTYPES = 32


class Slice(Section):
    """The config's `slice`."""

    size: int = Field(640, ge=32, description="the side of a tile, in source pixels")
    overlap: float = Field(0.2, ge=0, le=0.9, description="the least share of a tile that its neighbour covers")
    whole: bool = Field(True, description="also run on the whole image, for objects larger than the overlap")


class Window(NamedTuple):
    """The part of an image that a tile shows."""

    left: int
    top: int
    right: int
    bottom: int


class Tiles(Wrapper):
    """Runs another proposer on each tile. The candidates gain the column `tiles`."""

    def __init__(self, inner: Proposer, settings: Slice) -> None:
        super().__init__(inner)
        self._settings = settings

    def propose(self, frame: Frame, floor: float) -> Detections:
        """The candidates of all tiles, with the objects that tile edges cut put together again."""
        windows = tile_windows(self._settings, *frame.image.shape[:2])
        if len(windows) == 1:
            return self._propose_tile(frame, windows[0], 0, floor)
        parts = []
        for number, window in enumerate(windows):
            found = self._propose_tile(frame, window, number, min(floor, _JOIN_FLOOR))
            if found.mask_logits is not None and len(windows) > _MAX_TILES_WITH_PROTOTYPES:
                cropped = (logits.cropped_around(box) for logits, box in zip(found.mask_logits, found.boxes))
                found = found.replace(mask_logits=object_column(cropped))
            parts.append(found)
        with timing.step("join"):
            return join_tiles(Detections.concatenate(parts), windows, nms_free=self.traits.nms_free)

    def _propose_tile(self, frame: Frame, window: Window, number: int, floor: float) -> Detections:
        tile = frame.image[window.top : window.bottom, window.left : window.right]
        found = self.inner.propose(frame.with_image(tile), floor)
        found = to_image(found, frame.image.shape[:2], offset=(window.left, window.top))
        return found.replace(tiles=np.full(len(found), number))


def tile_windows(settings: Slice, height: int, width: int) -> list[Window]:
    """The parts of an image to run on: evenly spread tiles, row by row, then the whole image if that is asked for."""
    whole = Window(0, 0, width, height)
    size = settings.size
    if max(height, width) <= size:
        return [whole]
    tops = _tile_starts(settings, height)
    lefts = _tile_starts(settings, width)
    if len(tops) * len(lefts) > MAX_TILES:
        raise ArgumentError(f"slicing makes over {MAX_TILES:,} tiles of this image; raise slice.size")
    windows = [Window(left, top, min(left + size, width), min(top + size, height)) for top in tops for left in lefts]
    return [*windows, whole] if settings.whole else windows


def _tile_starts(settings: Slice, length: int) -> list[int]:
    """Where the fewest tiles that cover one axis with enough overlap begin."""
    last_start = max(length - settings.size, 0)
    longest_step = settings.size * (1 - settings.overlap)
    count = math.ceil(last_start / longest_step) + 1
    return np.linspace(0, last_start, count).round().astype(int).tolist()


def join_tiles(candidates: Detections, windows: list[Window], *, nms_free: bool) -> Detections:
    """Mend the fragments among candidates whose `tiles` column says which window each came from.

    An object that several tiles saw whole is left to the post-processor. An NMS-free model may have
    none, so for such a model only the best of those boxes is kept.
    """
    first = windows[0]
    margin = max(EDGE_SHARE * max(first.right - first.left, first.bottom - first.top), MIN_EDGE_PIXELS)
    boxes, scores = mend(
        candidates.boxes,
        candidates.scores,
        candidates.tiles,
        _cutting_edges(windows),
        margin=margin,
        min_join_score=MIN_JOIN_SCORE,
        class_ids=candidates.class_ids,
    )
    if candidates.rotated is not None:  # upright bounds cannot extend a rotated box
        boxes = candidates.boxes
    remaining = (scores != REPLACED).nonzero()[0]
    scores = scores[remaining]
    joined = candidates.take(remaining, boxes=boxes.take(remaining, 0), scores=scores, raw_scores=scores)
    if not nms_free:
        return joined
    shapes, box_format = (joined.boxes, "xyxy") if joined.rotated is None else (joined.rotated, "cxcywha")
    keep = unique_across_tiles(shapes, joined.scores, joined.tiles, class_ids=joined.class_ids, box_format=box_format)
    return joined[keep]


def _cutting_edges(windows: list[Window]) -> np.ndarray:
    """The windows as xyxy, with each edge that is the image's own, and so cuts nothing, moved to infinity."""
    edges = np.fromiter(itertools.chain.from_iterable(windows), float).reshape(-1, 4)
    starts = edges[:, :2]
    ends = edges[:, 2:]
    starts[starts == 0] = -np.inf
    ends[ends == ends[-1]] = np.inf  # the last window ends where the image does
    return edges
