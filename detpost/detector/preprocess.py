"""From an image to a model's input, and the one record that undoes it."""

import math
from typing import Annotated, Any, Literal, NamedTuple

import cv2
import numpy as np
from pydantic import BeforeValidator, Field

from detpost.detector.buffers import Allocator, fresh
from detpost.section import Section, as_list

MAX_SIDE = 8192
IMAGENET = {"divide_by": 255, "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
"""The keys that normalise an RGB image by ImageNet's mean and standard deviation."""
IMAGENET_BGR = {"channels": "bgr", "divide_by": 1, "mean": (103.53, 116.28, 123.675), "std": (57.375, 57.12, 58.395)}
"""The same normalisation in BGR order, as OpenMMLab and NanoDet state it."""
UNSCALED = {"divide_by": 1, "mean": 0, "std": 1}
"""The keys that leave pixels from 0 to 255."""
UNIT_RANGE = {"divide_by": 255, "mean": 0, "std": 1}
"""The keys that bring pixels into 0 to 1."""

_OPENCV_FILTERS = {"bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC, "area": cv2.INTER_AREA}
_ALMOST_A_PIXEL = 0.99


def _one_for_all(count: int) -> BeforeValidator:
    """Let one value stand for `count` equal ones."""

    def repeat(value: Any) -> Any:
        values = as_list(value)
        return values * count if len(values) == 1 else values

    return BeforeValidator(repeat)


Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]
Byte = Annotated[int, Field(ge=0, le=255)]
Positive = Annotated[float, Field(gt=0)]


class Placement(NamedTuple):
    """Where an image lies in the input: input = source * scale + offset, each as (x, y)."""

    scale: tuple[float, float]
    offset: tuple[float, float]
    input_size: tuple[int, int]  # height, width

    def to_source(self, points: np.ndarray) -> np.ndarray:
        """Map an array whose last axis is x, y, x, y, ... from input to source pixels."""
        pairs = points.shape[-1] // 2
        return (points - np.array(self.offset * pairs, np.float32)) / np.array(self.scale * pairs, np.float32)

    def of_part(self, left: float, top: float, zoom: tuple[float, float] = (1, 1)) -> Placement:
        """The placement of a source of which the image was the part from (left, top), scaled by `zoom`."""
        scale = self.scale[0] * zoom[0], self.scale[1] * zoom[1]
        offset = self.offset[0] - left * scale[0], self.offset[1] - top * scale[1]
        return Placement(scale, offset, self.input_size)


class Preprocess(Section):
    """How an image becomes a model's input. The defaults are Ultralytics' letterbox."""

    size: Annotated[tuple[Side, Side], _one_for_all(2)] = Field((640, 640), description="the input's height and width")
    resize: Literal["fit", "stretch", "shrink", "shortest_edge"] = Field(
        "fit",
        description="fit (letterbox) keeps the aspect ratio; stretch does not; for a dynamic input shape, shrink "
        "leaves an image alone unless it exceeds `size`, and shortest_edge takes `size` as the short side and the "
        "longest side",
    )
    align: Literal["center", "top_left"] = Field("center", description="where the image lies in the padding")
    rounding: Literal["nearest", "down"] = Field("nearest", description="how the resized width and height are rounded")
    interpolation: Literal["bilinear", "bicubic", "area", "bilinear_antialias", "bicubic_antialias"] = Field(
        "bilinear", description="OpenCV's filters, or antialiased ones like Pillow's and torchvision's"
    )
    padding: Annotated[tuple[Byte, Byte, Byte], _one_for_all(3)] = Field(
        (114,) * 3, description="the padding's colour, from 0 to 255"
    )
    multiple: Side = Field(32, description="a dynamic input is padded to a multiple of this")
    channels: Literal["rgb", "bgr", "gray"] = Field("rgb", description="the channel order that the model expects")
    divide_by: Positive = Field(255, description="input = (pixel / divide_by - mean) / std")
    mean: Annotated[tuple[float, float, float], _one_for_all(3)] = Field(
        (0,) * 3, description="each channel's mean, in the order of `channels`"
    )
    std: Annotated[tuple[Positive, Positive, Positive], _one_for_all(3)] = Field(
        (1,) * 3, description="each channel's standard deviation, in the order of `channels`"
    )

    @property
    def follows_image_size(self) -> bool:
        """Whether the input's size depends on the image's, which needs a dynamic input shape."""
        return self.resize in ("shrink", "shortest_edge")

    def changed(self, **keys: Any) -> Preprocess:
        """A copy with some keys replaced."""
        return Preprocess.parse(self.settings() | keys)

    def gain(self, height: int, width: int) -> float:
        """The factor by which an image of this size is scaled; when stretched, the larger of the two."""
        gains = self.size[0] / height, self.size[1] / width
        match self.resize:
            case "fit":
                return min(gains)
            case "stretch":
                return max(gains)
            case "shrink":
                return min(*gains, 1)
            case _:
                return min(min(self.size) / min(height, width), max(self.size) / max(height, width))

    def arrange(
        self, image: np.ndarray, tight: bool = False, *, empty: Allocator = fresh
    ) -> tuple[np.ndarray, Placement]:
        """Resize and pad a BGR image. With `tight`, pad little more than the next `multiple` needs."""
        height, width = image.shape[:2]
        resized = self._resized_size(height, width)
        padded = self._padded_size(resized, tight)
        if resized != (height, width):
            image = _resize(image, resized, self.interpolation, empty)

        spare_rows = padded[0] - resized[0]
        spare_columns = padded[1] - resized[1]
        top, left = (spare_rows // 2, spare_columns // 2) if self.align == "center" else (0, 0)
        borders = top, spare_rows - top, left, spare_columns - left
        if any(borders):
            colour = self.padding[::-1] if self.channels == "rgb" else self.padding
            canvas = empty("padded", (*padded, 3), np.uint8)
            image = cv2.copyMakeBorder(image, *borders, cv2.BORDER_CONSTANT, canvas, value=colour)

        scale = resized[1] / width, resized[0] / height
        if self.resize in ("fit", "shrink"):
            gain = self.gain(height, width)
            scale = _makers_scale(gain, resized[1], width), _makers_scale(gain, resized[0], height)
        return image, Placement(scale, (left, top), padded)

    def normalise(self, image: np.ndarray, *, empty: Allocator = fresh) -> np.ndarray:
        """An arranged image as a float32 (1, channels, height, width) array."""
        size = image.shape[:2]
        if self.channels == "gray":
            planes = [cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)]
        else:
            planes = list(cv2.split(image, list(empty("planes", (3, *size), np.uint8))))
        if self.channels == "rgb":
            planes = planes[::-1]
        blob = empty("input", (1, len(planes), *size), np.float32)
        for channel, plane, mean, std in zip(blob[0], planes, self.mean, self.std):
            channel[...] = plane
            if mean:
                channel -= mean * self.divide_by
            if self.divide_by * std != 1:
                channel /= self.divide_by * std
        return blob

    def describe_values(self) -> str:
        """The normalisation in a word, for messages."""
        if any(self.mean):
            return "mean/std"
        divisor = self.divide_by * self.std[0]
        return "0..255" if divisor == 1 else f"/{divisor:g}"

    def __str__(self) -> str:
        alignment = f", {self.align.replace('_', ' ')}" if self.resize == "fit" else ""
        size = f"{self.size[1]}x{self.size[0]}"
        return f"{self.resize} {size}{alignment}, {self.channels.upper()}, {self.describe_values()}"

    def _resized_size(self, height: int, width: int) -> tuple[int, int]:
        if self.resize == "stretch":
            return self.size
        gain = self.gain(height, width)
        to_int = round if self.rounding == "nearest" else int
        return max(1, to_int(height * gain)), max(1, to_int(width * gain))

    def _padded_size(self, resized: tuple[int, int], tight: bool) -> tuple[int, int]:
        if self.follows_image_size:
            return self._round_up(resized[0]), self._round_up(resized[1])
        if not tight:
            return self.size
        margin = self.multiple // 2  # with less than half a stride of padding, YOLOX-nano loses 0.4 AP
        height = min(self._round_up(resized[0] + margin), self.size[0])
        width = min(self._round_up(resized[1] + margin), self.size[1])
        return height, width

    def _round_up(self, side: int) -> int:
        return math.ceil(side / self.multiple) * self.multiple


def _resize(image: np.ndarray, size: tuple[int, int], interpolation: str, empty: Allocator) -> np.ndarray:
    if interpolation in _OPENCV_FILTERS:
        resized = empty("resized", (*size, 3), np.uint8)
        return cv2.resize(image, size[::-1], resized, interpolation=_OPENCV_FILTERS[interpolation])
    from PIL import Image  # noqa: PLC0415  (most models never need Pillow)

    resample = Image.Resampling[interpolation.removesuffix("_antialias").upper()]
    # Across and then down, as Pillow did when these models were trained. Newer versions choose the order by size.
    narrowed = Image.fromarray(image).resize((size[1], len(image)), resample)
    return np.asarray(narrowed.resize(size[::-1], resample))


def _makers_scale(gain: float, resized: int, side: int) -> float:
    """The scale of one axis. The makers use `gain` and ignore the rounding; follow them to within a source pixel."""
    lowest = resized / (side + _ALMOST_A_PIXEL)
    highest = resized / (side - _ALMOST_A_PIXEL)
    return min(max(gain, lowest), highest)
