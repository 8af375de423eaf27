"""Devices and their errors, with a stand-in for the onnxruntime builds that need a GPU."""

import onnx
import onnxruntime
import pytest
from detpost_models import circles

from detpost import DetpostError
from detpost.detector.providers import CPU, CUDA, TENSORRT, find_device
from detpost.detector.session import Session


@pytest.fixture
def gpu_build(monkeypatch):
    """onnxruntime-gpu on a machine where CUDA does not load and TensorRT is missing. Gives the calls made to it."""
    calls = []
    real = onnxruntime.InferenceSession

    def open_session(source, options, providers, **keywords):
        calls.append(providers)
        if TENSORRT in providers:
            raise RuntimeError("[ONNXRuntimeError] : 1 : FAIL : libnvinfer.so.10: cannot open shared object file")
        return real(source, options, [CPU], **keywords)

    def preload():
        calls.append("preload")
        print("Failed to load libcudnn.so.9: no such file")

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [TENSORRT, CUDA, CPU])
    monkeypatch.setattr(onnxruntime, "InferenceSession", open_session)
    monkeypatch.setattr(onnxruntime, "preload_dlls", preload)
    return calls


@pytest.mark.parametrize(
    ("name", "providers"),
    [
        (None, [CPU]),
        ("CPU", [CPU]),
        ("cuda", [CUDA]),
        ("gpu", [CUDA]),
        (CUDA, [CUDA]),
        ("cuda:1", [(CUDA, {"device_id": 1})]),
        ("0", [(CUDA, {"device_id": 0})]),
        (0, [(CUDA, {"device_id": 0})]),
        ("tensorrt", [TENSORRT, CUDA]),
        ("trt:2", [(TENSORRT, {"device_id": 2}), (CUDA, {"device_id": 2})]),
    ],
)
def test_spellings(gpu_build, name, providers):
    assert find_device(name).providers() == providers


@pytest.mark.parametrize("name", ["gpu", "0", "cuda", "cuda:1", "tensorrt"])
def test_without_a_gpu_build_the_recipe_is_given_and_the_cpu_is_not_suggested(monkeypatch, name):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CPU])
    with pytest.raises(DetpostError, match=r"onnxruntime-gpu\[cuda,cudnn\]") as refusal:
        find_device(name)
    assert "cpu" not in str(refusal.value).lower()


@pytest.mark.parametrize(
    ("name", "message"), [("gpus", "did you mean 'gpu'"), ("cuda:x", "cuda:1"), ("0,1", "unknown")]
)
def test_a_misspelt_device(name, message):
    with pytest.raises(DetpostError, match=message):
        find_device(name)


def test_a_silent_fall_back_to_the_cpu_is_an_error_with_its_cause(gpu_build, capsys):
    with pytest.raises(DetpostError, match=r"CUDAExecutionProvider could not start \(Failed to load libcudnn"):
        Session(circles.build(), "m.onnx", "cuda")
    assert (gpu_build, capsys.readouterr().out) == (["preload", [CUDA]], "")


def test_a_missing_library_is_told_from_a_damaged_model(gpu_build):
    with pytest.raises(DetpostError, match=r"could not start \(libnvinfer.*m.onnx is sound; install the TensorRT"):
        Session(circles.build(), "m.onnx", "tensorrt")
    with pytest.raises(DetpostError, match="not a usable ONNX model"):
        Session(b"junk", "m.onnx", "tensorrt")


def test_a_model_that_is_too_new_for_the_runtime():
    model = onnx.load_from_string(circles.build())
    model.ir_version = 99
    with pytest.raises(DetpostError, match=r"IR version.*upgrade onnxruntime"):
        Session(model.SerializeToString(), "m.onnx")
