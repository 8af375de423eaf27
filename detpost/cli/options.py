"""The flags that several commands share."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from detpost.errors import ArgumentError

if TYPE_CHECKING:
    from detpost.pipeline import Pipeline

_CONFIG = "A YAML file or a preset (see `detpost list`)."
Model = Annotated[
    str | None,
    Option(
        "--model",
        "-m",
        metavar="M",
        help="An .onnx file, a model card or a catalogue name. Default: yolox-nano, downloaded once.",
    ),
]
Config = Annotated[
    str | None, Option("--config", "-c", metavar="C", help=f"{_CONFIG} Default: NMS at IoU 0.5, score over 0.25.")
]
Configs = Annotated[list[str] | None, Option("--config", "-c", metavar="C", help=f"{_CONFIG} Repeat it for several.")]
Sets = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Override a config key, such as score_threshold=0.4 or postprocess.method=soft_nms.",
    ),
]
Layout = Annotated[str | None, Option(metavar="NAME", help="The model's layout, where it cannot be recognised.")]
Provider = Annotated[
    str | None, Option(metavar="P", help="An onnxruntime execution provider, such as cuda. Default: cpu.")
]
Fast = Annotated[
    bool, Option("--fast", help="Allow what changes pixels slightly: less padding, reduced JPEG decoding.")
]
Workers = Annotated[
    int | None, Option(min=1, max=1024, metavar="N", help="Images worked on at once. Default: one for each core.")
]
Font = Annotated[
    str | None, Option(metavar="FILE", envvar="DETPOST_FONT", help="A font for labels that are not ASCII.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier result of detpost's.")]
Images = Annotated[Path, Argument(metavar="IMAGES", help="A folder of images.")]
Labels = Annotated[
    Path, Option(metavar="L", help="A COCO JSON file, a folder of YOLO .txt or VOC .xml files, or a data.yaml.")
]
Cap = Annotated[
    int, Option(min=1, metavar="N", help="The most detections an image that AP counts. Raise it for crowds.")
]
Report = Annotated[Path | None, Option(metavar="FILE", help="Also write a self-contained HTML report.")]


def overrides(sets: list[str] | None, layout: str | None = None, fast: bool = False) -> list[str]:
    return [f"model.layout={layout}"] * bool(layout) + ["fast=true"] * fast + (sets or [])


def load(
    configs: Sequence[str | None], model: str | None, changes: list[str], font: str | None = None, **runtime: Any
) -> list["Pipeline"]:
    from detpost.drawing.text import load_font
    from detpost.pipeline import Pipeline

    if font:
        load_font(font, 12)
    return Pipeline.from_configs(configs, model, overrides=changes, **runtime)


def check_new_file(path: Path | None, overwrite: bool, suffixes: Sequence[str], inputs: Sequence[Any] = ()) -> None:
    """Refuse, before any work is done, a place where a result must not or cannot go."""
    if path is None:
        return
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise ArgumentError(f"{path}: expected the name of a file that ends in {' or '.join(suffixes)}")
    if path.exists() and any(each and Path(each).exists() and path.samefile(each) for each in inputs):
        raise ArgumentError(f"{path} is one of the inputs; choose another name")
    if path.exists() and not overwrite:
        raise ArgumentError(f"{path} exists; pass --overwrite, or choose another name")
    parent = next(folder for folder in path.absolute().parents if folder.exists())
    if not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise ArgumentError(f"{path}: cannot be written, as {parent} is not a writable folder")
