"""A check of anchors that the file does not hold.

Several anchors respond to one object, and each gives its size as a multiple of the anchor's own. The sizes are the
same only if the anchors are in the right proportions. Anchors that are all off by one factor pass.
"""

import collections
from collections.abc import Sequence
from concurrent.futures import Executor

import numpy as np

from detpost.detector import Detector, grid
from detpost.inspection.photos import Photo

MAX_MISMATCH = 0.1
"""The makers' own anchors gave 0.01 to 0.05."""
_SCORE_THRESHOLD = 0.2
_MAX_CANDIDATES = 200
_SAME_CENTRE = 0.1  # of the smaller box's side
_MIN_PHOTOS = 3  # in which two anchors must meet for their ratio to count

type AnchorPair = tuple[float, ...]


def anchor_mismatch(detector: Detector, photos: Sequence[Photo], pool: Executor) -> float | None:
    """By what share two anchors' boxes for one object typically differ in size. None if too few anchors meet."""
    images = [image for photo in photos for image in (photo.image, photo.copy)]
    ratios = collections.defaultdict(list)
    for in_image in pool.map(lambda image: _size_ratios(detector, image), images):
        for pair, ratio in in_image.items():
            ratios[pair].append(ratio)
    frequent = [values for values in ratios.values() if len(values) >= 2 * _MIN_PHOTOS]
    if not frequent:
        return None
    mismatches = [np.abs(np.median(values, axis=0)).max() for values in frequent]
    return float(np.expm1(np.average(mismatches, weights=[len(values) for values in frequent])))


def _size_ratios(detector: Detector, image: np.ndarray) -> dict[AnchorPair, np.ndarray]:
    """For each two anchors that find the same object, the log of their boxes' ratio in width and in height."""
    found = detector.detect(image, _SCORE_THRESHOLD)
    found = found[(found.boxes[:, 2:] > found.boxes[:, :2]).all(axis=1)]
    found = found[np.argsort(-found.scores, kind="stable")[:_MAX_CANDIDATES]]
    _, placement = detector.prepare(image)
    anchors = grid.priors(detector.layout, placement.input_size)[found.rows][:, grid.ANCHOR]
    sizes = found.boxes[:, 2:] - found.boxes[:, :2]
    centres = found.boxes[:, :2] + sizes / 2

    is_near = np.abs(centres[:, None] - centres) < _SAME_CENTRE * np.minimum(sizes[:, None], sizes)
    same_object = is_near.all(axis=2) & (found.class_ids[:, None] == found.class_ids)
    areas = anchors.prod(axis=1)
    ratios = collections.defaultdict(list)
    for smaller, larger in np.argwhere(same_object & (areas[:, None] < areas)):
        ratios[(*anchors[smaller], *anchors[larger])].append(np.log(sizes[larger] / sizes[smaller]))
    return {pair: np.median(values, axis=0) for pair, values in ratios.items()}
