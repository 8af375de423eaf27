"""How well a model's detections in photos agree with those in transformed copies. It needs no labels.

A model that is fed and decoded rightly finds more, is surer of it, and finds the same again in the copy.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from detpost import ops
from detpost.detections import Detections

SCORE_FLOOR = 0.2
"""A detection weighs by its score above this. Below it, some families score the background."""
CONFIDENT = 0.3
"""The score from which a detection counts as an object."""
MIN_OBJECTS = 5
MIN_PHOTOS = 3
_FULL_CONSISTENCY = 0.3  # below this, agreement is discounted
_MIN_CONSISTENCY = 0.18  # the weakest real detectors gave 0.23, and junk up to 0.13
_AREA_POWER = 1 / 8
_DISCOUNT_POWER = 3  # junk comes in hundreds of boxes, of which some meet by chance


@dataclasses.dataclass(frozen=True)
class Comparison:
    """The detections in one photo, set against those in its copy.

    Attributes:
        found: the detections in the photo.
        agreed: over the detections on both sides, the sum of the best (2 IoU - 1) x weight x weight with a
            detection of the same class on the other side.
        possible: the sum of all squared weights, which is what `agreed` would be if both sides were the same.
        objects: how many confident detections in the photo have a confident match in the copy.
    """

    found: Detections
    agreed: float = 0
    possible: float = 0
    objects: int = 0

    @staticmethod
    def of(found: Detections, in_copy: Detections, area: float) -> Comparison:
        """Compare two sets of detections, both in the pixels of a photo that has this area."""
        same_class = found.class_ids[:, None] == in_copy.class_ids
        overlap = np.maximum(2 * ops.iou(found.boxes, in_copy.boxes) - 1, 0) * same_class
        weights = _weights(found, area)
        weights_in_copy = _weights(in_copy, area)
        weighted = overlap * np.outer(weights, weights_in_copy)
        agreed = weighted.max(axis=0, initial=0).sum() + weighted.max(axis=1, initial=0).sum()
        possible = np.square(weights).sum() + np.square(weights_in_copy).sum()
        confident = np.minimum.outer(found.scores, in_copy.scores) > CONFIDENT
        objects = (confident & (overlap > 0)).any(axis=1).sum()
        return Comparison(found, float(agreed), float(possible), int(objects))


@dataclasses.dataclass(frozen=True)
class Agreement:
    """One guess's comparisons on the first so many photos."""

    comparisons: Sequence[Comparison]

    @property
    def consistency(self) -> float:
        """The share of what could agree that does, from 0 to 1."""
        possible = sum(comparison.possible for comparison in self.comparisons)
        return sum(comparison.agreed for comparison in self.comparisons) / possible if possible else 0

    @property
    def per_photo(self) -> np.ndarray:
        """Each photo's part in the total. Under a discount that is, to first order, what the photo adds to it."""
        agreed = np.array([comparison.agreed for comparison in self.comparisons])
        if self.consistency >= _FULL_CONSISTENCY:
            return agreed
        possible = np.array([comparison.possible for comparison in self.comparisons])
        discount = (self.consistency / _FULL_CONSISTENCY) ** _DISCOUNT_POWER
        return discount * (agreed + _DISCOUNT_POWER * (agreed - self.consistency * possible))

    @property
    def total(self) -> float:
        """The figure that guesses are ranked by: what agrees, discounted if most of the detections do not."""
        return float(self.per_photo.sum())

    @property
    def objects(self) -> int:
        """How many objects were found in both a photo and its copy."""
        return sum(comparison.objects for comparison in self.comparisons)

    @property
    def finds_enough(self) -> bool:
        """Whether enough objects are found, and consistently enough, to judge by."""
        photos = sum(comparison.objects > 0 for comparison in self.comparisons)
        return self.objects >= MIN_OBJECTS and photos >= MIN_PHOTOS and self.consistency >= _MIN_CONSISTENCY

    def on_photos_of(self, other: Agreement) -> Agreement:
        """This agreement on the photos that both have seen."""
        return Agreement(self.comparisons[: len(other.comparisons)])

    def share_of(self, other: Agreement) -> float:
        """This total over the other's, on the photos that both have seen."""
        whole = other.on_photos_of(self).total
        return self.on_photos_of(other).total / whole if whole else 1

    def lead_over(self, other: Agreement, *, factor: float = 1) -> float:
        """By how many standard errors this exceeds `factor` times the other, photo by photo.

        The error is that of a sign-flip test, so n photos can give no more than the square root of n.
        """
        differences = self.on_photos_of(other).per_photo - factor * other.on_photos_of(self).per_photo
        error = np.linalg.norm(differences)
        return float(differences.sum() / error) if error else 0


def _weights(found: Detections, photo_area: float) -> np.ndarray:
    """Large objects weigh a little more, or else the largest input would always win by finding more small ones."""
    shares = np.clip(found.areas / photo_area, 0, 1)
    return np.asarray((found.scores - SCORE_FLOOR) * shares**_AREA_POWER)
