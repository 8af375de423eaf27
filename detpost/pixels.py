"""The one image convention: uint8, (height, width, 3), BGR."""

from typing import Any

import cv2
import numpy as np

from detpost.errors import ArgumentError


def as_bgr(image: Any) -> np.ndarray:
    """Check a caller's image, and give a grey or BGRA one three channels."""
    if not isinstance(image, np.ndarray):
        hint = "; cv2.imread gives None for a file that it cannot read" if image is None else ""
        raise ArgumentError(f"the image must be a BGR array, not {type(image).__name__}{hint}")
    if image.dtype != np.uint8 or not image.size or image.ndim < 2 or image.shape[2:] not in [(), (1,), (3,), (4,)]:
        raise ArgumentError(f"the image must be uint8 with shape (height, width, 3), not {image.dtype} {image.shape}")
    if image.shape[2:] == (3,):
        return image
    return cv2.cvtColor(image, cv2.COLOR_BGRA2BGR if image.shape[2:] == (4,) else cv2.COLOR_GRAY2BGR)
