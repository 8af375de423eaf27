"""Detection post-processing for OpenCV/ONNX pipelines.

The public names are listed in `__init__.pyi`. Each loads on first use, so `import detpost` costs
nothing and the array functions need neither OpenCV nor onnxruntime.
"""

import os

import lazy_loader

# onnxruntime uploads telemetry unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__version__ = "0.4.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
