"""Matching the classes of the labels with those of the model."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from detpost.classes import name_key
from detpost.detector.names import MAX_CLASSES
from detpost.errors import LabelError, listing

_VOC_NAMES = """airplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorcycle person
pottedplant sheep couch train tv"""

FEW_CLASSES = 4  # labels with no more classes than this were made for those classes
RARE_CLASSES = 0.1  # if this share of the classes occurs in one image only, more images would show more classes
MOST_CLASSES = 0.75

type Label = str | int


def match_classes(
    used: list[Label], listed: list[str], model_names: Sequence[str], class_count: int | None
) -> dict[Label, int]:
    """The model's class id for each used or listed label that has one.

    Classes meet by name, and by position only where one side has no names.
    """
    count = len(model_names) or class_count
    if all(isinstance(label, int) for label in used) and not listed:
        return {label: int(label) for label in used if int(label) < (count or MAX_CLASSES)}
    if model_names:
        exact = {name: i for i, name in enumerate(model_names)}
        plain = {name_key(name): i for i, name in enumerate(model_names)}
        ids = {label: exact.get(str(label), plain.get(name_key(label))) for label in [*used, *listed]}
        return {label: i for label, i in ids.items() if i is not None}

    order: Sequence[Label] = listed
    if not listed and len(used) == 1:
        order = used
    if count and len(order) == count + 1 and (order[0] not in used or order[0] in order[1:]):
        order = order[1:]  # Roboflow's parent category
    if count and len(order) != count:
        return {}
    return {label: i for i, label in enumerate(order)}


def unmatched_error(missing: list[Label], names: Sequence[str], class_count: int | None, origin: Path) -> LabelError:
    """The error for labelled classes that the model lacks."""
    model = f"the classes {listing(names)}" if names else f"{class_count or 'some'} unnamed classes"
    advice = "give the model `names` in a card, or choose what to score with --set classes=[...]"
    shown = [text if text and text.isprintable() else repr(text) for text in map(str, missing)]
    return LabelError(f"{origin}: the labels have {listing(shown)}, but the model has {model}; {advice}")


def covers_every_class(images_by_class: Counter[int], model_names: Sequence[str], class_count: int) -> bool:
    """Whether labels that do not list their classes were made for all of the model's, or only for those they use.

    Labels of people alone say nothing about a detected car. But where a few photos are labelled with many classes,
    some of which occur only once, a class is missing because the photos do not show it.
    """
    used = len(images_by_class)
    if used >= MOST_CLASSES * class_count and used > FEW_CLASSES:
        return True
    is_voc = bool(model_names) and {name_key(model_names[i]) for i in images_by_class} <= set(_VOC_NAMES.split())
    rare = sum(1 for images in images_by_class.values() if images == 1)
    return used > FEW_CLASSES and rare >= RARE_CLASSES * used and not is_voc
