"""`draw` and `draw_on`: detections on an image, from the masks at the bottom to the labels on top."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike

from detpost.detections import Detections, rotated_corners
from detpost.drawing.colours import HIGHLIGHT, Colour, colouring, detection_colours, shade, track_ids_of
from detpost.drawing.labels import LabelLayout
from detpost.drawing.legend import draw_legend
from detpost.drawing.shapes import (
    BODY_KEYPOINTS,
    draw_box,
    draw_keypoints,
    draw_mask,
    draw_skeleton,
    draw_trail,
    to_pixels,
    visible_keypoints,
)
from detpost.drawing.style import Style
from detpost.drawing.text import Font, chip, paste
from detpost.errors import ArgumentError
from detpost.pixels import as_bgr

type Trails = Mapping[int, ArrayLike]  # each track's recent (x, y) points, oldest first

# The size of an image or a box is the side of a square with its area. A line is as thick as the smaller of these two.
_LINE_SHARE_OF_IMAGE = 1 / 230
_LINE_SHARE_OF_BOX = 1 / 24
# A keypoint's radius is a share of its box, but little more than the width of a line.
_DOT_SHARE_OF_BOX = 1 / 36
_DOT_LINES = 1.2
_BOLD = 1.5

_DEFAULT_STYLE = Style.model_construct()


def draw(
    image: np.ndarray,
    detections: Detections,
    style: Style | None = None,
    *,
    font: Font = None,
    trails: Trails | None = None,
    **settings: Any,
) -> np.ndarray:
    """A copy of a BGR image with the detections drawn on it.

    Args:
        image: The image that the detections were found in.
        detections: Their masks, keypoints, rotated boxes and track ids are drawn too.
        style: A config's `draw` section.
        font: A font file, for class names that are not ASCII.
        trails: Each track's recent (x, y) points by its id, oldest first.
        settings: Keys of `Style`, which replace those of `style`: `labels` ("auto", "all" or "none"), `scores`,
            `thickness`, `colour_by` ("class", "instance" or "track"), `colours` and `legend`.
    """
    if not isinstance(detections, Detections):
        raise ArgumentError(f"draw takes an image and then Detections, not {type(detections).__name__}")
    if settings:
        changes = Style.parse(settings)
        if detections.names:
            changes.check_classes(detections.names)
        style = (style or _DEFAULT_STYLE).model_copy(update=changes.model_dump(exclude_unset=True))
    return draw_on(as_bgr(image).copy(), detections, style, font=font, trails=trails)


def draw_on(
    image: np.ndarray,
    detections: Detections,
    style: Style | None = None,
    *,
    font: Font = None,
    trails: Trails | None = None,
    labels: bool = True,
    colour: Colour | None = None,
    weight: float = 1,
    marked: np.ndarray | None = None,
) -> np.ndarray:
    """Draw on a BGR image in place, and return it.

    Args:
        image, detections, style, font, trails: As for `draw`.
        labels: False labels only the marked detections.
        colour: One BGR colour for all detections.
        weight: A factor for the thickness of lines.
        marked: A boolean for each detection. Those that it picks are yellow, bold, on top, and labelled first.
    """
    style = style or _DEFAULT_STYLE
    if marked is None:
        marked = np.zeros(len(detections), bool)
    detections, marked = _drawable(detections, marked)
    if not len(detections):
        return image
    marked_count = np.count_nonzero(marked)
    order = np.lexsort((-detections.scores, ~marked)).tolist()  # the marked ones, and then the best, come first
    colours = [colour] * len(detections) if colour else detection_colours(detections, style)
    sizes = _box_sizes(detections)
    thicknesses = _thicknesses(image, sizes, style, weight)
    for index in order[:marked_count]:
        colours[index] = HIGHLIGHT
        thicknesses[index] = round(thicknesses[index] * _BOLD)

    is_coloured_by_class = colouring(detections, style) == "class"
    if detections.masks is not None:
        tints = _shades(colours, order) if is_coloured_by_class else colours
        for index in reversed(order):
            draw_mask(image, detections.masks[index], tints[index], max(thicknesses[index] // 3, 1))
    if trails:
        for index, track_id in enumerate(track_ids_of(detections) or ()):
            if track_id in trails:
                draw_trail(image, trails[track_id], colours[index], thicknesses[index])
    _draw_boxes(image, detections, order, colours, thicknesses)
    if detections.keypoints is not None:
        points = visible_keypoints(detections.keypoints, image)
        show_sides = is_coloured_by_class and not colour and not style.colours
        for index in reversed(order):
            radius = int(min(sizes[index] * _DOT_SHARE_OF_BOX, (thicknesses[index] + 1) * _DOT_LINES))
            if detections.keypoints.shape[1] == BODY_KEYPOINTS:
                draw_skeleton(image, points[index], colours[index], radius, show_sides=show_sides)
            else:
                draw_keypoints(image, points[index], colours[index], radius)

    wanted = order if labels else order[:marked_count]
    placed = []
    names_are_missing = False
    if wanted and style.labels != "none":
        placed = LabelLayout(image, detections, thicknesses, style, font).place(wanted)
        names_are_missing = sum(label.has_name for label in placed) < len(wanted)
    if style.legend or (style.legend is None and names_are_missing):
        placed = draw_legend(image, detections, placed, style, font)
    for label in reversed(placed):
        left, top, _, bottom = label.spot
        paste(image, chip(label.text, bottom - top, colours[label.detection], font), left, top)
    return image


def _drawable(detections: Detections, marked: np.ndarray) -> tuple[Detections, np.ndarray]:
    """Without the detections whose boxes hold NaN or infinity."""
    is_finite = np.isfinite(detections.boxes)
    if detections.rotated is not None:
        is_finite = np.hstack([is_finite, np.isfinite(detections.rotated)])
    if is_finite.all():
        return detections, marked
    kept = is_finite.all(1)
    return detections[kept], marked[kept]


def _box_sizes(detections: Detections) -> list[float]:
    if detections.rotated is None:
        return [math.sqrt(abs((x2 - x1) * (y2 - y1))) for x1, y1, x2, y2 in detections.boxes.tolist()]
    return [math.sqrt(abs(width * height)) for width, height in detections.rotated[:, 2:4].tolist()]


def _thicknesses(image: np.ndarray, box_sizes: list[float], style: Style, weight: float) -> list[int]:
    """The width of each detection's lines: the style's, or else one that suits the image and is thin on a small box."""
    if style.thickness:
        return [max(round(style.thickness * weight), 1)] * len(box_sizes)
    widest = math.sqrt(image.shape[0] * image.shape[1]) * _LINE_SHARE_OF_IMAGE
    return [max(round(min(widest, size * _LINE_SHARE_OF_BOX) * weight), 1) for size in box_sizes]


def _shades(colours: Sequence[Colour], order: Sequence[int]) -> list[Colour]:
    """The colours, with those that repeat in one shade after another."""
    shades = list(colours)
    uses: Counter[Colour] = Counter()
    for index in order:
        shades[index] = shade(colours[index], uses[colours[index]])
        uses[colours[index]] += 1
    return shades


def _draw_boxes(
    image: np.ndarray, detections: Detections, order: list[int], colours: list[Colour], thicknesses: list[int]
) -> None:
    """Draw the upright or rotated boxes, so that the first in `order` is on top."""
    if detections.rotated is None:
        boxes = to_pixels(detections.boxes, image).tolist()
        for index in reversed(order):
            draw_box(image, boxes[index], colours[index], thicknesses[index])
        return
    corners = to_pixels(rotated_corners(detections.rotated.astype(np.float64)), image)
    for index in reversed(order):
        cv2.polylines(image, [corners[index]], True, colours[index], thicknesses[index], cv2.LINE_AA)
