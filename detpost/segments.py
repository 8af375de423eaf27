"""Masks from files, kept as polygons or run lengths and turned into pixels only on request."""

import contextlib
from array import array
from typing import Any, NamedTuple

import numpy as np

from detpost.errors import LabelError
from detpost.masks import Mask

SUBPIXELS = 5  # COCO traces a polygon on a grid this many times finer than the pixels
MAX_OUTLINE_PIXELS = 2_000_000  # the length of a polygon's edges; tracing takes memory in proportion


class RunLengths(NamedTuple):
    """A rectangle of pixels as the lengths of its runs, which are off and on in turn."""

    counts: array | str  # text is COCO's compressed form
    height: int
    width: int
    by_rows: bool = False  # COCO goes down each column, and CVAT along each row
    x: int = 0
    y: int = 0

    @staticmethod
    def from_pixels(pixels: np.ndarray, x: int, y: int) -> RunLengths:
        """Encode a boolean array whose top left corner is at x, y."""
        changes = np.flatnonzero(np.diff(pixels.ravel(), prepend=False))
        counts = array("q", np.diff(changes, prepend=0, append=pixels.size))
        return RunLengths(counts, pixels.shape[0], pixels.shape[1], by_rows=True, x=x, y=y)

    def bounds(self) -> tuple[float, ...]:
        """The xyxy box around the pixels that are on."""
        starts, ends, line = self._runs()
        if not len(starts):
            return 0, 0, 0, 0
        last = ends - 1
        across = (starts[0] // line, last[-1] // line + 1)
        wraps = (starts // line != last // line).any()
        along = (0, line) if wraps else ((starts % line).min(), (last % line).max() + 1)
        (left, right), (top, bottom) = (along, across) if self.by_rows else (across, along)
        return float(self.x + left), float(self.y + top), float(self.x + right), float(self.y + bottom)

    def decode(self) -> tuple[int, int, np.ndarray]:
        """The x and y of a corner, and the pixels from there. Empty lines before and after the object are left out."""
        starts, ends, line = self._runs()
        if not len(starts):
            return 0, 0, np.zeros((0, 0), bool)
        first_line = int(starts[0] // line)
        line_count = int((ends[-1] - 1) // line) + 1 - first_line
        edges = np.column_stack([starts, ends]).ravel() - first_line * line
        lengths = np.diff(edges, prepend=0, append=line_count * line)
        pixels = np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(line_count, line)
        if self.by_rows:
            return self.x, self.y + first_line, pixels
        return self.x + first_line, self.y, pixels.T

    def _runs(self) -> tuple[np.ndarray, np.ndarray, int]:
        """Where each run of on pixels starts and ends, and the length of the lines that they run along."""
        counts = np.array(_decompress(self.counts) if isinstance(self.counts, str) else self.counts, np.int64)
        if min(self.height, self.width) < 1 or (counts < 0).any() or counts.sum() > self.height * self.width:
            raise LabelError(f"a mask's run lengths do not fit its size of {self.width}x{self.height}; export it again")
        ends = counts.cumsum()[1::2]
        lengths = counts[1::2]
        line = self.width if self.by_rows else self.height
        return (ends - lengths)[lengths > 0], ends[lengths > 0], line


type Segment = tuple[array | RunLengths, ...]
"""The pieces of one object. An array is a polygon: x, y, x, y..."""


def parse_segment(value: Any) -> Segment | None:
    """COCO's `segmentation`, or None for the placeholders that tools write for an object with only a box."""
    with contextlib.suppress(KeyError, IndexError, TypeError, ValueError, OverflowError):
        if isinstance(value, dict):
            counts = value["counts"] if isinstance(value["counts"], str) else array("q", value["counts"])
            height, width = map(int, value["size"])
            return (RunLengths(counts, height, width),)
        outlines = value if isinstance(value[0], list) else [value]
        return tuple(array("d", points) for points in outlines if len(points) >= 6 and len(points) % 2 == 0) or None
    return None


def rasterise(segment: Segment, size: tuple[int, int]) -> Mask:
    """The pixels of an object in an image of this height and width: those that pycocotools gives, cropped."""
    pieces = [_piece_pixels(piece, size) for piece in segment]
    pieces = [piece for piece in pieces if piece.pixels.size]
    if not pieces:
        return Mask(0, 0, np.zeros((0, 0), bool), size)
    left = min(piece.x for piece in pieces)
    top = min(piece.y for piece in pieces)
    right = max(piece.x + piece.pixels.shape[1] for piece in pieces)
    bottom = max(piece.y + piece.pixels.shape[0] for piece in pieces)
    pixels = np.zeros((bottom - top, right - left), bool)
    for piece in pieces:
        height, width = piece.pixels.shape
        pixels[piece.y - top :, piece.x - left :][:height, :width] |= piece.pixels
    return Mask(left, top, pixels, size)


def _piece_pixels(piece: array | RunLengths, size: tuple[int, int]) -> Mask:
    """One piece, cropped to the pixels that are on and inside the image."""
    if isinstance(piece, RunLengths):
        if piece.height > size[0] + 1 or piece.width > size[1] + 1:  # CVAT's box may overshoot by a pixel
            sizes = f"a mask of {piece.width}x{piece.height} is larger than its image of {size[1]}x{size[0]}"
            raise LabelError(f"{sizes}; use the images that were labelled")
        x, y, pixels = piece.decode()
    else:
        x, y, pixels = _fill_polygon(np.reshape(piece, (-1, 2)), size)
    rows = np.flatnonzero(pixels.any(axis=1)) + y
    columns = np.flatnonzero(pixels.any(axis=0)) + x
    rows = rows[(rows >= 0) & (rows < size[0])]
    columns = columns[(columns >= 0) & (columns < size[1])]
    if not len(rows) or not len(columns):
        return Mask(0, 0, pixels[:0, :0], size)
    cropped = pixels[rows[0] - y : rows[-1] + 1 - y, columns[0] - x : columns[-1] + 1 - x]
    return Mask(int(columns[0]), int(rows[0]), cropped, size)


def _fill_polygon(vertices: np.ndarray, size: tuple[int, int]) -> tuple[int, int, np.ndarray]:
    """Even-odd filling: going down a column, the pixels switch on or off wherever the outline crosses its middle."""
    trace = _trace_outline(vertices)
    step_x, step_y = np.minimum(trace[:-1], trace[1:])[trace[:-1, 0] != trace[1:, 0]].T
    columns, offsets = np.divmod(step_x, SUBPIXELS)
    crosses = (offsets == SUBPIXELS // 2) & (columns >= 0) & (columns < size[1])
    if not crosses.any():
        return 0, 0, np.zeros((0, 0), bool)
    columns = columns[crosses]
    rows = np.ceil(np.clip((step_y[crosses] + 0.5) / SUBPIXELS - 0.5, 0, size[0])).astype(int)
    switches = np.zeros((np.ptp(rows) + 1, np.ptp(columns) + 1), bool)
    np.logical_xor.at(switches, (rows - rows.min(), columns - columns.min()), True)
    return int(columns.min()), int(rows.min()), np.logical_xor.accumulate(switches, axis=0)


def _trace_outline(vertices: np.ndarray) -> np.ndarray:
    """Every point of the fine grid along the outline, in order.

    As in COCO, each edge is measured from the end that is lower on its longer axis, and halves round towards zero.
    """
    length = np.abs(vertices - np.roll(vertices, -1, axis=0)).max(axis=1).sum()
    if not length < MAX_OUTLINE_PIXELS:
        raise LabelError(f"a polygon's outline is not a number, or is over the limit of {MAX_OUTLINE_PIXELS:,} pixels")
    starts = np.trunc(vertices * SUBPIXELS + 0.5)
    ends = np.roll(starts, -1, axis=0)
    edges = np.arange(len(starts))
    long_axis = np.abs(ends - starts).argmax(axis=1)
    steps = np.abs(ends - starts)[edges, long_axis].astype(int)
    backwards = starts[edges, long_axis] > ends[edges, long_axis]
    origins = np.where(backwards[:, None], ends, starts)
    slopes = (np.where(backwards[:, None], starts, ends) - origins) / np.maximum(steps, 1)[:, None]

    edge = np.repeat(edges, steps + 1)
    first_points = np.cumsum(steps + 1) - (steps + 1)
    step = np.arange(len(edge)) - first_points[edge]
    step = np.where(backwards[edge], steps[edge] - step, step)
    points = origins[edge] + slopes[edge] * step[:, None]
    on_long_axis = long_axis[edge, None] == np.arange(2)
    return np.where(on_long_axis, points, np.trunc(points + 0.5)).astype(np.int64)


def _decompress(text: str) -> list[int]:
    """COCO's text form of run lengths.

    A character, less 48, holds five bits of a signed number, low bits first, and a sixth bit that says more follow.
    From the fourth run on, the number is the difference from the run two before.
    """
    counts: list[int] = []
    value = shift = 0
    for character in text:
        bits = ord(character) - 48
        value |= (bits & 31) << shift
        shift += 5
        if not 0 <= bits < 64 or shift > 40:
            raise LabelError("a mask's compressed run lengths are damaged; export it again")
        if bits & 32:
            continue
        if bits & 16:
            value -= 1 << shift
        counts.append(value + counts[-2] if len(counts) > 2 else value)
        value = shift = 0
    return counts
