"""A small list of the classes in a picture, with each one's colour and count."""

import functools
import itertools
from collections import Counter
from collections.abc import Sequence

import numpy as np

from detpost.detections import Detections
from detpost.drawing.colours import DARK, Colour, class_colours, colouring
from detpost.drawing.free_space import Rectangle
from detpost.drawing.labels import MIN_TEXT_HEIGHT, Label, text_height, visible_boxes
from detpost.drawing.style import Style
from detpost.drawing.text import Font, chip, chip_width, filled, paste

MAX_LEGEND_SHARE = 0.05  # of the picture

_MAX_ROWS = 16
_MAX_NAME_LETTERS = 24
_TEXT_SIZE = 0.8  # relative to a label's

type _Row = tuple[str, Colour | None]  # the text, and the colour of the swatch before it


def draw_legend(
    image: np.ndarray, detections: Detections, labels: list[Label], style: Style, font: Font
) -> list[Label]:
    """Draw the legend where it hides least, if the image is large enough. Returns the labels that it leaves free."""
    row_height = max(round(text_height(image) * _TEXT_SIZE), MIN_TEXT_HEIGHT)
    rows = _rows_that_fit(_class_rows(detections, style), row_height, image, font)
    if not rows:
        return labels
    patch = _render(rows, row_height, font)
    label_spots = np.array([label.spot for label in labels], np.int32).reshape(-1, 4)
    spot = _emptiest_spot(image, patch, np.concatenate([visible_boxes(detections, image), label_spots]))
    paste(image, patch, spot[0], spot[1])
    if style.labels == "all":
        return labels
    is_free = _hidden_shares(np.array([spot]), label_spots)[0] == 0
    return list(itertools.compress(labels, is_free))


def _class_rows(detections: Detections, style: Style) -> list[_Row]:
    """A row for each class, the most frequent first. It has no swatch if colours do not stand for classes."""
    class_ids = detections.class_ids.tolist()
    names = dict(zip(class_ids, detections.labels))
    colours = class_colours(detections, style) if colouring(detections, style) == "class" else {}
    return [
        (f"{names[class_id][:_MAX_NAME_LETTERS]}: {count}", colours.get(class_id))
        for class_id, count in Counter(class_ids).most_common()
    ]


def _rows_that_fit(rows: list[_Row], row_height: int, image: np.ndarray, font: Font) -> tuple[_Row, ...]:
    """As many rows as the image has room for, and then one that counts the classes left out."""
    image_height, image_width = image.shape[:2]
    for count in range(min(len(rows), _MAX_ROWS), 0, -1):
        shown = rows[:count]
        if count < len(rows):
            shown.append((f"+{len(rows) - count} more", None))
        height, width = _size(shown, row_height, font)
        is_small = height * width <= MAX_LEGEND_SHARE * image_height * image_width
        if is_small and height <= image_height and width <= image_width:
            return tuple(shown)
    return ()


def _size(rows: Sequence[_Row], row_height: int, font: Font) -> tuple[int, int]:
    text_width = max(chip_width(text, row_height, font) for text, _ in rows)
    return len(rows) * row_height, _indent(rows, row_height) + text_width


def _indent(rows: Sequence[_Row], row_height: int) -> int:
    """The room before the text, which the swatches need."""
    _, first_colour = rows[0]
    return row_height * 7 // 8 if first_colour else 0


@functools.lru_cache(maxsize=8)
def _render(rows: tuple[_Row, ...], row_height: int, font: Font) -> np.ndarray:
    patch = filled(*_size(rows, row_height, font), DARK)
    margin = row_height // 5
    swatch_side = row_height - 2 * margin
    for number, (text, colour) in enumerate(rows):
        top = number * row_height
        paste(patch, chip(text, row_height, DARK, font), _indent(rows, row_height), top)
        if colour:
            paste(patch, filled(swatch_side, swatch_side, colour), margin, top + margin)
    return patch


def _emptiest_spot(image: np.ndarray, patch: np.ndarray, obstacles: np.ndarray) -> Rectangle:
    """The corner, or else the middle of an edge, where the patch hides least of the boxes and labels."""
    height, width = patch.shape[:2]
    right = image.shape[1] - width
    bottom = image.shape[0] - height
    corners = [(0, 0), (right, 0), (0, bottom), (right, bottom)]
    middles = [(right // 2, 0), (right // 2, bottom), (0, bottom // 2), (right, bottom // 2)]
    spots = np.array([(left, top, left + width, top + height) for left, top in corners + middles])
    # Squared, so that hiding one box whole counts for more than grazing several.
    costs = np.square(_hidden_shares(spots, obstacles)).sum(1)
    return spots[costs.argmin()].tolist()


def _hidden_shares(spots: np.ndarray, obstacles: np.ndarray) -> np.ndarray:
    """(spots, obstacles): the share of each obstacle's area that lies under each spot."""
    lefts, tops, rights, bottoms = spots.T[..., None]
    x1, y1, x2, y2 = np.ascontiguousarray(obstacles.T, np.float64)
    widths = np.maximum(np.minimum(rights, x2) - np.maximum(lefts, x1), 0)
    heights = np.maximum(np.minimum(bottoms, y2) - np.maximum(tops, y1), 0)
    return widths * heights / np.maximum((x2 - x1) * (y2 - y1), 1)
