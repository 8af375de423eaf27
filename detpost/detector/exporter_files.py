"""What exporters leave beside a model: the files that hold its pre-processing and its class names."""

from pathlib import Path
from typing import Any

import pydantic

from detpost.detector import huggingface
from detpost.detector.names import as_names
from detpost.detector.preprocess import Preprocess
from detpost.detector.session import Session
from detpost.documents import MEGABYTE, read_json, read_yaml
from detpost.errors import ConfigError

_MMDEPLOY_PIPELINE = "pipeline.json"
_PADDLE_CONFIG = "infer_cfg.yml"


class _Step(pydantic.BaseModel):
    """A step of mmdeploy's or PaddleDetection's pre-processing, with the keys that matter here."""

    type: str
    keep_ratio: bool = True
    size: list[int] | int | None = pydantic.Field(None, validation_alias=pydantic.AliasChoices("size", "target_size"))
    mean: list[float] = [0]
    std: list[float] = [1]
    to_rgb: bool = True  # mmdeploy
    is_scale: bool = True  # Paddle: whether pixels are divided by 255
    norm_type: str = "mean_std"  # Paddle: "none" leaves out the mean and std


def preprocessing_beside(session: Session, model: Path) -> dict[str, Any]:
    """The `Preprocess` keys that Hugging Face's, mmdeploy's or PaddleDetection's exporter wrote beside the model."""
    if path := _hugging_face_file(session, model, huggingface.PROCESSOR_CONFIG):
        return huggingface.read_processor(path, any_size=not any(session.fixed_size))
    path = _mmdeploy_file(session, model) or _paddle_file(session, model)
    if path is None:
        return {}
    try:
        if path.name == _PADDLE_CONFIG:
            steps = read_yaml(path)["Preprocess"]
        else:
            steps = read_json(path, MEGABYTE)["pipeline"]["tasks"][0]["transforms"]
        keys = _keys_of_steps([_Step.model_validate(step) for step in steps])
    except LookupError, TypeError, pydantic.ValidationError:
        problem = "its pre-processing steps are not as the exporter writes them"
        raise ConfigError(f"{path}: {problem}; export the model again, or move this file away") from None
    Preprocess.parse(keys, str(path))
    return keys


def names_beside(session: Session, model: Path) -> tuple[str, ...]:
    """The class names that Hugging Face's or PaddleDetection's exporter wrote beside the model."""
    if path := _hugging_face_file(session, model, huggingface.MODEL_CONFIG):
        return huggingface.read_class_names(path)
    if (path := _paddle_file(session, model)) and (names := read_yaml(path).get("label_list")):
        return as_names(names, f"{path}: label_list")
    return ()


def _keys_of_steps(steps: list[_Step]) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for step in steps:
        if step.type == "Resize":
            keys["resize"] = "fit" if step.keep_ratio else "stretch"
            # Sides that differ come in either order, or are only limits for the short and the long side.
            if isinstance(step.size, list) and len(set(step.size)) == 1:
                keys["size"] = step.size[0]
        elif step.type == "Normalize":
            keys |= {"channels": "rgb" if step.to_rgb else "bgr", "divide_by": 1, "mean": step.mean, "std": step.std}
        elif step.type == "NormalizeImage":
            keys |= {"divide_by": 255 if step.is_scale else 1, "mean": 0, "std": 1}
            if step.norm_type == "mean_std":
                keys |= {"mean": step.mean, "std": step.std}
    return keys


def _hugging_face_file(session: Session, model: Path, name: str) -> Path | None:
    return huggingface.find_beside(model, name) if _has_input(session, "pixel_values") else None


def _mmdeploy_file(session: Session, model: Path) -> Path | None:
    path = model.with_name(_MMDEPLOY_PIPELINE)
    return path if {"dets", "labels"} <= set(session.output_names) and path.is_file() else None


def _paddle_file(session: Session, model: Path) -> Path | None:
    path = model.with_name(_PADDLE_CONFIG)
    return path if _has_input(session, "scale_factor") and path.is_file() else None


def _has_input(session: Session, name: str) -> bool:
    return any(value.name == name for value in session.inputs)
