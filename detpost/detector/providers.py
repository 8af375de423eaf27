"""Where a model runs: from a device's name to an onnxruntime session on that execution provider."""

import contextlib
import io
from pathlib import Path
from typing import Any, NamedTuple

import onnxruntime

from detpost.errors import ModelError, unknown

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"
_GPUS = (CUDA, "MIGraphXExecutionProvider", "ROCMExecutionProvider", "DmlExecutionProvider", "CoreMLExecutionProvider")
_OTHER_SPELLINGS = {"trt": "tensorrt", "directml": "dml", "mps": "coreml"}
_INSTALL_CUDA = 'pip uninstall -y onnxruntime onnxruntime-gpu && pip install "onnxruntime-gpu[cuda,cudnn]"'
_NEEDS_ANOTHER_RUNTIME = ("an implementation for", "model IR version", "is under development", "not a registered")
_MAX_REASON_LENGTH = 300


class Device(NamedTuple):
    """An execution provider, and which of its devices to use, if one was named."""

    provider: str
    number: int | None = None

    def providers(self) -> list[Any]:
        """The list that onnxruntime takes. CUDA runs the nodes that TensorRT cannot."""
        names = [TENSORRT, CUDA] if self.provider == TENSORRT else [self.provider]
        if self.number is None:
            return names
        return [(name, {"device_id": self.number}) for name in names]


def find_device(name: str | int | None) -> Device:
    """The device for `cpu`, `cuda`, `cuda:1`, `gpu`, a GPU's number, or any execution provider's name."""
    kind, colon, number = str("cpu" if name is None else name).strip().lower().partition(":")
    if kind.isdecimal() and not colon:
        kind, number = "gpu", kind
    if (colon or number) and not (number.isdecimal() and len(number) <= 3):
        raise ModelError(f"unknown device {name!r:.100}; name one GPU by its number, such as cuda:1")
    provider = _first_gpu() if kind == "gpu" else _provider_named(kind)
    return Device(provider, int(number) if number and provider != CPU else None)


def open_runtime(source: Path | bytes, name: str, device: Device, threads: int) -> Any:
    """An `onnxruntime.InferenceSession` that really runs on the device. `name` is the model's, for errors."""
    if isinstance(source, Path) and not str(source).isprintable():  # onnxruntime takes only UTF-8 names
        source = source.read_bytes()
    complaints = _preload_cuda() if device.provider in (CUDA, TENSORRT) else ""
    try:
        runtime = onnxruntime.InferenceSession(source, _options(threads), device.providers(), enable_fallback=0)
    except Exception as error:  # onnxruntime's errors share no base class
        if device.provider == CPU:
            advice = "export the model to ONNX, or fetch it again if it is cut short or a Git LFS pointer"
            if any(words in str(error) for words in _NEEDS_ANOTHER_RUNTIME):
                version = onnxruntime.__version__
                advice = f"upgrade onnxruntime from {version}, or export with a lower opset and no custom operators"
            raise ModelError(f"{name}: not a usable ONNX model ({reason(error)}); {advice}") from None
        open_runtime(source, name, Device(CPU), threads)  # this raises if the file is at fault
        raise _cannot_start(device, name, reason(error)) from None
    if device.provider not in runtime.get_providers():  # onnxruntime falls back in silence
        raise _cannot_start(device, name, complaints or "its libraries or its driver did not load")
    if device.provider != CPU and not _runs_a_part(runtime, device.provider):
        raise ModelError(f"{device.provider} started but runs no part of {name}; choose another device")
    return runtime


def reason(error: Exception) -> str:
    """The gist of an onnxruntime error, on one line."""
    return " ".join(str(error).split(" : ")[-1].split())[:_MAX_REASON_LENGTH]


def _short_name(provider: str) -> str:
    return provider.lower().removesuffix("executionprovider")


def _first_gpu() -> str:
    available = onnxruntime.get_available_providers()
    for provider in _GPUS:
        if provider in available:
            return provider
    raise ModelError(f"the installed onnxruntime is built for no GPU; for an NVIDIA GPU, run: {_INSTALL_CUDA}")


def _provider_named(name: str) -> str:
    short = _OTHER_SPELLINGS.get(name, _short_name(name))
    available = {_short_name(provider): provider for provider in onnxruntime.get_available_providers()}
    if short in available:
        return available[short]
    if short in ("cuda", "tensorrt"):
        raise ModelError(f"the installed onnxruntime is built without the provider {short}; run: {_INSTALL_CUDA}")
    if short in map(_short_name, onnxruntime.get_all_providers()):
        advice = "replace the onnxruntime package with a build that has it"
        raise ModelError(f"the installed onnxruntime is built without the provider {short}; {advice}")
    raise ModelError(unknown("provider", name, dict.fromkeys([*available, "gpu", "cuda"])))


def _preload_cuda() -> str:
    """Load the CUDA and cuDNN libraries that pip installed. Returns the first complaint, which onnxruntime prints."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        onnxruntime.preload_dlls()
    failures = [line for line in printed.getvalue().splitlines() if line.startswith("Failed")]
    return failures[0][:_MAX_REASON_LENGTH] if failures else ""


def _options(threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # fatal only; errors arrive as exceptions
    options.intra_op_num_threads = threads
    # Between frames, spinning threads would take a whole core from reading and drawing.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    return options


def _runs_a_part(runtime: Any, provider: str) -> bool:
    return any(part.ep_name == provider for part in runtime.get_provider_graph_assignment_info())


def _cannot_start(device: Device, name: str, cause: str) -> ModelError:
    if device.provider == TENSORRT:
        advice = "install the TensorRT libraries that this onnxruntime was built for, or use cuda"
    elif device.provider == CUDA:
        advice = f"check that nvidia-smi lists the GPU, and get CUDA's libraries with: {_INSTALL_CUDA}"
    else:
        advice = "check its driver and libraries"
    which = "" if device.number is None else f" on device {device.number}"
    return ModelError(f"{device.provider} could not start{which} ({cause}), though {name} is sound; {advice}")
