"""`Frame`: one image to detect in."""

import dataclasses

import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class Frame:
    """An image, with what is known of its origin.

    Attributes:
        image: uint8 BGR pixels of shape (height, width, 3).
        full_size: the height and width of the file's picture, where `image` was decoded smaller than that.
        path: the file that it was read from, if any.
        index: its frame in a video, or its page in a stack.
    """

    image: np.ndarray
    full_size: tuple[int, int] | None = None
    path: str | None = None
    index: int | None = None

    @property
    def size(self) -> tuple[int, int]:
        """The height and width in which a pipeline reports its detections."""
        return self.full_size or (self.image.shape[0], self.image.shape[1])

    def with_image(self, image: np.ndarray) -> Frame:
        """A frame of the same origin with other pixels, such as a tile or the mirror image."""
        return Frame(image, None, self.path, self.index)
