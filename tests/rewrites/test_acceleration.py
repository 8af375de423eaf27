"""How rewrites are checked, chosen, pinned and cached."""

import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from graphs import Edit

from detpost.detector import Card, cache, graph, load_detector, rewriting
from detpost.detector.rewrites import REWRITES, hard_swish, sparse_branches
from detpost.detector.session import Session
from detpost.errors import ConfigError, ModelError


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DETPOST_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def ultraface(assets):
    return assets / "models/ultraface_rfb_320.onnx"


def load(file, **keys):
    return load_detector(Card.parse({"file": str(file)} | keys, "card"), threads=1)


def shift_boxes(draft):
    [last] = [node for node in draft.nodes() if "boxes" in node.output]
    boxes = draft.add("Concat", *last.input, axis=2)
    return bool(draft.add("Add", boxes, np.array(0.01, np.float32), output="boxes"))


def break_graph(draft):
    return bool(draft.add("Reshape", "input", np.array([7]), output="boxes"))


def stumble(draft):
    return draft.nodes("NoSuchOperator")[0]


@pytest.mark.parametrize("fault", [shift_boxes, break_graph, stumble])
def test_a_rewrite_that_differs_or_fails_is_dropped_and_the_others_stay(ultraface, monkeypatch, fault):
    monkeypatch.setattr(hard_swish, "apply", fault)
    detector = load(ultraface)
    assert detector.rewrites == (REWRITES["constant_weights"],)
    assert REWRITES.keys() - set(detector.settings()["rewrites"]) == {"hard_swish"}


def test_sparse_branches_behind_the_wrong_gate_are_dropped(assets, monkeypatch):
    passing_cells = sparse_branches._passing_cells

    def too_strict(draft, logits):
        return passing_cells(draft, draft.add("Sub", logits, np.array(5, np.float32)))

    monkeypatch.setattr(sparse_branches, "_passing_cells", too_strict)
    assert load(assets / "models/yolox_nano.onnx").rewrites == (REWRITES["focus_stem"],)


def test_what_a_timing_chose_is_pinned(assets, monkeypatch, tmp_path):
    model = assets / "models/yolov8n_seg_int8.onnx"
    monkeypatch.setattr(rewriting, "_MIN_SPEED_UP", np.inf)
    slower = load(model)
    assert "int8_as_float" not in slower.settings()["rewrites"]
    assert load(model, rewrites=["int8_as_float"]).rewrites == (REWRITES["int8_as_float"],)

    monkeypatch.setattr(rewriting, "_MIN_SPEED_UP", 0)
    assert load(model).settings() == slower.settings()  # it is timed once
    shutil.rmtree(tmp_path / "cache")  # as on another machine
    assert load(**slower.settings()).rewrites == slower.rewrites == ()
    assert load(model).rewrites == (REWRITES["int8_as_float"],)


def test_a_warm_start_opens_one_graph_and_runs_none(assets, monkeypatch):
    card = Card.parse({"file": str(assets / "models/nanodet_m_416.onnx")}, "card")
    first = load_detector(card, fast=True)
    opened, real = [], onnxruntime.InferenceSession
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda *args, **keys: opened.append(1) or real(*args, **keys))
    monkeypatch.delattr(Session, "run")
    second = load_detector(card, fast=True)
    assert (len(opened), second.rewrites, second.settings()) == (1, first.rewrites, first.settings())


def test_a_warm_start_does_not_import_onnx(ultraface):
    assert load(ultraface).rewrites
    script = (
        "import sys; from detpost.detector import Card, load_detector;"
        "detector = load_detector(Card.parse({'file': sys.argv[1]}, 'card'));"
        "assert detector.rewrites and 'onnx' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, ultraface], check=True)


def test_a_damaged_cache_only_costs_time(ultraface, tmp_path):
    first = load(ultraface)
    for entry in (tmp_path / "cache/recognised").iterdir():
        entry.write_bytes(entry.read_bytes()[:-1])
    assert load(ultraface).session.source == first.session.source


def test_the_cache_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_MAX_BYTES", 5000)
    for number in range(10):
        cache.remember(number, bytes(1000))
    cache.remember("too large", bytes(4000))
    assert 3000 < sum(entry.stat().st_size for entry in (tmp_path / "cache/recognised").iterdir()) <= 5000
    assert cache.recall("too large") is None


def test_a_model_with_external_weights_is_rewritten_and_its_files_stay_as_they_are(ultraface, tmp_path):
    (folder := tmp_path / "model").mkdir()
    onnx.save(onnx.load(ultraface), folder / "m.onnx", save_as_external_data=True, location="weights")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert load(folder / "m.onnx").rewrites == (REWRITES["constant_weights"],)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_large_model_is_left_alone(assets, monkeypatch):
    monkeypatch.setattr(rewriting, "_MAX_WEIGHTS", 1000)
    monkeypatch.setattr(graph, "_MAX_REWRITTEN_BYTES", 1000)
    model = assets / "models/nanodet_m_416.onnx"
    detector = load_detector(Card.parse({"file": str(model)}, "card"), fast=True)
    assert (detector.rewrites, detector.session.source) == ((), model)


def test_an_unknown_rewrite_is_refused(ultraface):
    with pytest.raises(ConfigError, match=r"rewrites: .*hard_swish"):
        load(ultraface, rewrites=["hard_swich"])


@pytest.mark.parametrize(("operator", "number"), [("Div", 640.0), ("Mul", 1 / 640), ("Min", 639.0)])
def test_a_size_that_decoding_holds_as_a_number_is_not_freed(assets, operator, number):
    """Such a graph would run at any size, and give wrong boxes."""
    edit = Edit(assets / "models/more/yolov8n_float.onnx")
    edit.graph.output[0].name = edit.op(operator, edit.outputs[0], np.float32(number))
    with pytest.raises(ModelError, match="takes only height and width"):
        Session(edit.model.SerializeToString(), "m", threads=1).any_size  # noqa: B018


def test_a_graph_that_resizes_its_input_to_a_size_of_its_own_is_not_freed(assets):
    edit = Edit(assets / "models/more/yolov8n_float.onnx")
    size = edit.constant(np.array([1, 3, 640, 640]))
    edit.graph.node.insert(0, onnx.helper.make_node("Resize", ["large", "", "", size], [edit.image.name]))
    edit.image.CopyFrom(onnx.helper.make_tensor_value_info("large", onnx.TensorProto.FLOAT, [1, 3, 1280, 1280]))
    with pytest.raises(ModelError, match="takes only height and width"):
        Session(edit.model.SerializeToString(), "m", threads=1).any_size  # noqa: B018
