"""Which colour each detection is drawn in."""

import colorsys
import functools

from detpost.detections import Detections
from detpost.drawing.style import Style

type Colour = tuple[int, int, int]  # blue, green, red

WHITE = (255, 255, 255)
DARK = (38, 32, 30)
HIGHLIGHT = (0, 225, 255)

# Neighbours differ most, and so do the classes that COCO photos often have together. There is no yellow, which is
# the highlight's.
_PALETTE = (
    *("#2484f2", "#f2542d", "#2fc95a", "#d93fe0", "#19d3da", "#ff9420", "#8a5cf6", "#ff4f8b", "#a3e03a", "#c41e3a"),
    *("#0f9b8e", "#ffb3d1", "#4338ca", "#b0703c", "#8fd3ff", "#5c8a14", "#9d1a8f", "#8ff0c4", "#c9a7ff"),
)
_PASS_LIGHTNESS = (0, 0.05, -0.08, -0.14, -0.04)
# A change of hue and of lightness for each shade of a colour: enough to see, too little to suggest another class.
_SHADES = ((0, 0), (-0.06, 0.16), (0.05, -0.2), (0.06, 0.18), (-0.06, -0.22))


@functools.lru_cache(maxsize=4096)
def palette_colour(number: int) -> Colour:
    """A colour that depends on nothing but a class id or track id. Past the palette, its lightness varies."""
    passes, position = divmod(number, len(_PALETTE))
    return _shifted(_from_hex(_PALETTE[position]), 0, _PASS_LIGHTNESS[passes % len(_PASS_LIGHTNESS)])


@functools.lru_cache(maxsize=4096)
def shade(colour: Colour, number: int) -> Colour:
    """One of a few variants of a colour, for telling objects of one class apart. Number 0 is the colour itself."""
    return _shifted(colour, *_SHADES[number % len(_SHADES)])


def track_ids_of(detections: Detections) -> list[int] | None:
    """Each detection's track id, negative where it has none; or None if the detections are not tracked."""
    track_ids = detections.track_ids
    return None if track_ids is None else track_ids.astype(int).tolist()


def colouring(detections: Detections, style: Style) -> str:
    """What has a colour of its own in this picture: "class", "instance" or "track"."""
    is_tracked = detections.track_ids is not None
    if style.colour_by == "auto":
        return "track" if is_tracked and not style.colours else "class"
    if style.colour_by == "track" and not is_tracked:
        return "class"
    return style.colour_by


def class_colours(detections: Detections, style: Style) -> dict[int, Colour]:
    """The colour of each class that occurs, by id: the style's own, or else the palette's."""
    class_ids = detections.class_ids.tolist()
    colours = {class_id: palette_colour(class_id) for class_id in set(class_ids)}
    if style.colours:
        for class_id, name in dict(zip(class_ids, detections.labels)).items():
            if chosen := style.colour_of(class_id, name):
                colours[class_id] = _from_hex(chosen)
    return colours


def detection_colours(detections: Detections, style: Style) -> list[Colour]:
    """The colour of each detection. One that belongs to no track has its class's colour."""
    colour_by = colouring(detections, style)
    if colour_by == "instance":
        return [palette_colour(index) for index in range(len(detections))]
    by_class = class_colours(detections, style)
    colours = [by_class[class_id] for class_id in detections.class_ids.tolist()]
    if colour_by == "track":
        for index, track_id in enumerate(track_ids_of(detections) or ()):
            if track_id >= 0:
                colours[index] = palette_colour(track_id)
    return colours


def _from_hex(colour: str) -> Colour:
    red, green, blue = bytes.fromhex(colour.removeprefix("#"))
    return blue, green, red


def _shifted(colour: Colour, hue_change: float, lightness_change: float) -> Colour:
    blue, green, red = (channel / 255 for channel in colour)
    hue, lightness, saturation = colorsys.rgb_to_hls(red, green, blue)
    lightness = min(max(lightness + lightness_change, 0), 1)
    red, green, blue = colorsys.hls_to_rgb((hue + hue_change) % 1, lightness, saturation)
    return round(blue * 255), round(green * 255), round(red * 255)
