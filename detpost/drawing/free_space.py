"""`FreeSpace`: where in a picture a label can go without hiding a box or another label."""

from collections.abc import Iterable, Sequence

import numpy as np

type Rectangle = Sequence[int]  # left, top, right, bottom, in pixels; the right and bottom are just outside it
type Obstacle = list[float]  # a rectangle, and then its allowance

MAX_HIDDEN_SHARE = 0.2  # of any one box, by all labels together

_FEW = 48  # up to this many boxes, it is faster to look at them all than to search
_MAX_NEIGHBOURS = 150  # among more boxes and labels than this, nobody could tell whose a label is


class FreeSpace:
    """The obstacles in a picture, each with an allowance: the number of its pixels that labels may still hide.

    A box starts with a share of its area. A label that has been placed is an obstacle with no allowance.
    """

    def __init__(self, boxes: np.ndarray, areas: Iterable[float], max_labels: int) -> None:
        self._obstacles = [[*box, area * MAX_HIDDEN_SHARE] for box, area in zip(boxes.tolist(), areas)]
        self._edges = None  # the same rectangles with a row for each edge, for searching
        if len(boxes) > _FEW:
            self._edges = np.empty((4, len(boxes) + max_labels), np.int32)
            self._edges[:, : len(boxes)] = boxes.T

    def neighbours(self, box: Rectangle, reach_x: int, reach_y: int) -> list[Obstacle] | None:
        """The obstacles within reach of a box, or None if they are too many. Labels, which block most, come first."""
        left, top, right, bottom = box[0] - reach_x, box[1] - reach_y, box[2] + reach_x, box[3] + reach_y
        obstacles = self._obstacles
        if self._edges is None:
            return [it for it in obstacles[::-1] if it[0] < right and it[2] > left and it[1] < bottom and it[3] > top]
        lefts, tops, rights, bottoms = self._edges[:, : len(obstacles)]
        near = ((lefts < right) & (rights > left) & (tops < bottom) & (bottoms > top)).nonzero()[0]
        return [obstacles[number] for number in near[::-1].tolist()] if len(near) <= _MAX_NEIGHBOURS else None

    def claim(self, spots: Iterable[Rectangle], neighbours: list[Obstacle]) -> Rectangle | None:
        """Put a label on the first spot where every neighbour can afford what it would hide, and return that spot."""
        for spot in spots:
            left, top, right, bottom = spot
            hidden = []
            for obstacle in neighbours:
                x1, y1, x2, y2, allowance = obstacle
                if y1 < bottom and y2 > top and x1 < right and x2 > left:
                    # The size of the intersection. This loop is hot, and calls of min and max are slow.
                    width = (x2 if x2 < right else right) - (x1 if x1 > left else left)
                    height = (y2 if y2 < bottom else bottom) - (y1 if y1 > top else top)
                    if width * height > allowance:
                        break
                    hidden.append((obstacle, allowance - width * height))
            else:
                for obstacle, allowance in hidden:
                    obstacle[4] = allowance
                if self._edges is not None:
                    self._edges[:, len(self._obstacles)] = spot
                self._obstacles.append([*spot, 0])
                return spot
        return None
