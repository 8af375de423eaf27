"""Detection post-processing for OpenCV/ONNX pipelines.

Names load on first use, so `import detpost` costs nothing and the array functions need neither
OpenCV nor onnxruntime.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

# onnxruntime uploads telemetry unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__version__ = "0.1.0"

if TYPE_CHECKING:
    from detpost.config import load_postprocessor as load_postprocessor
    from detpost.detections import Detections as Detections
    from detpost.detector import Decoder as Decoder
    from detpost.drawing import draw as draw
    from detpost.errors import DetpostError as DetpostError
    from detpost.media.images import read_image as read_image
    from detpost.ops import nms as nms
    from detpost.ops import soft_nms as soft_nms
    from detpost.pipeline import Pipeline as Pipeline

_HOMES = {
    "Decoder": "detector",
    "Detections": "detections",
    "DetpostError": "errors",
    "Pipeline": "pipeline",
    "draw": "drawing",
    "load_postprocessor": "config",
    "nms": "ops",
    "read_image": "media.images",
    "soft_nms": "ops",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("dnn", "ops"):
        return importlib.import_module(f"detpost.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'detpost' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"detpost.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
