"""The files that Hugging Face's exporters leave beside a model: `config.json` and `preprocessor_config.json`."""

from pathlib import Path
from typing import Any

from detpost.detector.names import as_names
from detpost.detector.preprocess import IMAGENET, Preprocess
from detpost.documents import MEGABYTE, read_json
from detpost.errors import ConfigError

MODEL_CONFIG = "config.json"
PROCESSOR_CONFIG = "preprocessor_config.json"
_PILLOW_BICUBIC = 3
_LONGEST_EDGE = 1333  # DETR's, where a config gives none


def find_beside(model: Path | None, name: str) -> Path | None:
    """The file of this name in the model's folder, or one up where that is a repository's `onnx/` folder."""
    if model is None:
        return None
    folders = [model.parent, model.parent.parent] if model.parent.name == "onnx" else [model.parent]
    return next((folder / name for folder in folders if (folder / name).is_file()), None)


def read_class_names(path: Path) -> tuple[str, ...]:
    """The names in a `config.json`. It has none if the model was trained without any."""
    config = read_json(path, 16 * MEGABYTE)
    names = config.get("id2label") if isinstance(config, dict) else None
    return as_names(names, f"{path}: id2label") if names else ()


def read_processor(path: Path, any_size: bool) -> dict[str, Any]:
    """The `Preprocess` keys that a `preprocessor_config.json` states, for a dynamic or a fixed input shape."""
    config = read_json(path, MEGABYTE)
    if not isinstance(config, dict):
        raise ConfigError(f"{path}: expected a JSON object; export the model again, or delete this file")
    try:
        keys = _resizing(config, any_size) | _normalisation(config)
    except TypeError, ZeroDivisionError:
        raise ConfigError(f"{path}: size and rescale_factor must be positive numbers") from None
    Preprocess.parse(keys, str(path))
    return keys


def _resizing(config: dict[str, Any], any_size: bool) -> dict[str, Any]:
    bicubic = config.get("resample") == _PILLOW_BICUBIC
    keys = {"interpolation": "bicubic_antialias" if bicubic else "bilinear_antialias"}
    size = config.get("size")
    if size is None:
        return keys
    if not isinstance(size, dict):  # the older form
        size = {"shortest_edge": size, "longest_edge": config.get("max_size")}
    if "height" in size:
        return keys | {"resize": "stretch", "size": (size["height"], size.get("width"))}
    if "max_height" in size:
        resize = {"resize": "fit", "align": "top_left", "padding": 0}
        return keys | resize | {"size": (size["max_height"], size.get("max_width"))}
    if not any_size:
        return keys | {"resize": "stretch"}
    edges = size.get("shortest_edge"), size.get("longest_edge") or _LONGEST_EDGE
    return keys | {"resize": "shortest_edge", "size": edges, "multiple": 1}


def _normalisation(config: dict[str, Any]) -> dict[str, Any]:
    divisor = round(1 / config.get("rescale_factor", 1 / 255), 6) if config.get("do_rescale", True) else 1
    if not config.get("do_normalize", True):
        return {"divide_by": divisor, "mean": 0, "std": 1}
    mean = config.get("image_mean", IMAGENET["mean"])
    std = config.get("image_std", IMAGENET["std"])
    return {"divide_by": divisor, "mean": mean, "std": std}
