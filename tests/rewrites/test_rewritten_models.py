"""Every real model, rewritten, against its own original on photos."""

import functools

import numpy as np
import pytest
import reference
from conftest import ASSETS

import detpost
from detpost.detector import Card, load_detector
from detpost.detector.checks import scene
from detpost.detector.rewrites import REWRITES
from detpost.errors import ConfigError, ModelError

# For each model, the rewrites that it must get. `int8_as_float` is stated, so that no timing decides.
EXPECTED = {
    "deimv2_atto_coco": "split_convolutions",
    "face_detection_yunet_2023mar": "",
    "nanodet_m_416": "constant_weights",
    "picodet_s_320_coco": "constant_weights hard_swish",
    "retinaface_mnet025_640": "",
    "ultraface_rfb_320": "constant_weights",
    "ultraface_rfb_320_priors": "constant_weights",
    "yolo26n_end2end_int8": "int8_as_float",
    "yolov5n_fp16": "",
    "yolov8_face_pose_rawhead": "sparse_branches",
    "yolov8n_int8": "int8_as_float",
    "yolov8n_seg_int8": "int8_as_float",
    "yolox_nano": "focus_stem sparse_branches",
    "yunet_n_dynamic": "",
    "more/blazeface": "",
    "more/centerface": "constant_weights any_size",
    "more/fastestdet": "",
    "more/nanodet_plus": "constant_weights",
    "more/picodet_xs_paddle": "constant_weights hard_swish",
    "more/rtmdet_nano": "",
    "more/scrfd_500m": "",
    "more/yolo11n_pose": "",
    "more/yolov5_face": "",
    "more/yolov5_lite_e": "",
    "more/yolov8n_float": "split_convolutions box_distributions sparse_branches",
    "more/yolov8n_relative_boxes": "int8_as_float",
    "more/yolox_nano_legacy": "focus_stem sparse_branches",
    "more/yolox_with_nms": "focus_stem",
    "more/yunet_2021": "",
}


def load(name, *, fast=False, rewrites=tuple(REWRITES), **preprocess):
    keys = {"file": str(ASSETS / f"models/{name}.onnx"), "rewrites": list(rewrites), "preprocess": preprocess}
    return load_detector(Card.parse(keys, "card"), fast=fast, threads=1)


def applied(detector):
    return [name for name, words in REWRITES.items() if any(said.startswith(words) for said in detector.rewrites)]


@pytest.fixture(scope="module")
def people(assets):
    """Cut so that objects touch the edges, where a patch of a sparse branch reaches beyond the map."""
    return np.ascontiguousarray(detpost.read_image(assets / "data/coco/images/000000013291.jpg")[40:280, 130:370])


@pytest.fixture(scope="module")
def photo(assets):
    return detpost.read_image(assets / "data/coco/images/000000013291.jpg")


def assert_same(actual, expected):
    actual, expected = (found[np.lexsort([found.class_ids, found.rows])] for found in (actual, expected))
    assert actual.rows.tolist() == expected.rows.tolist()
    assert actual.class_ids.tolist() == expected.class_ids.tolist()
    assert actual.scores == pytest.approx(expected.scores, abs=1e-4)
    assert actual.boxes == pytest.approx(expected.boxes, abs=0.02)
    if expected.keypoints is not None:
        assert actual.keypoints == pytest.approx(expected.keypoints, abs=0.02)
    if expected.mask_logits is not None:
        for ours, theirs, box in zip(actual.mask_logits, expected.mask_logits, expected.boxes):
            assert np.sum(np.asarray(ours.mask_inside(box)) != np.asarray(theirs.mask_inside(box))) <= 2


def threshold_below(found, count):
    """A threshold in the widest gap among the scores near this rank, so that rounding moves none across it."""
    if len(found) < count:
        return 0
    scores = np.sort(found.scores)[::-1][count // 2 : count]
    widest = np.argmax(-np.diff(scores))
    return float(scores[widest : widest + 2].mean())


def test_no_model_is_left_out(assets):
    files = (assets / "models").rglob("*.onnx")
    names = {path.relative_to(assets / "models").with_suffix("").as_posix() for path in files}
    assert names - EXPECTED.keys() == {"yolo11n_pose_int8_zero_scores"}  # which is refused


@pytest.mark.parametrize("name", EXPECTED)
def test_a_rewritten_model_gives_the_detections_of_its_original(people, name):
    rewritten = load(name)
    assert applied(rewritten) == EXPECTED[name].split()
    if not rewritten.rewrites:
        assert rewritten.session.source == ASSETS / f"models/{name}.onnx"
        return
    original = load(name, rewrites=[])
    assert set(applied(original)) <= {"any_size"}
    assert rewritten.settings() | {"rewrites": []} == original.settings()
    image = scene((312, 416)) if name == "more/yolox_with_nms" else people  # it finds no hand sign in the photo
    everything = original.detect(image, 0)
    for count in (30, 2000) if "sparse_branches" in EXPECTED[name] else (30,):  # on patches, and on whole maps
        threshold = threshold_below(everything, count)
        expected = everything[everything.scores > threshold]
        assert len(expected)
        assert_same(rewritten.detect(image, threshold), expected)


@pytest.mark.parametrize("name", ["yolov8n_seg_int8", "yolo26n_end2end_int8"])
def test_sparse_branches_keep_masks_and_a_top_k_inside_the_graph(people, name):
    dense = load(name, fast=True, rewrites=["int8_as_float"])
    sparse = load(name, fast=True, rewrites=["int8_as_float", "box_distributions", "sparse_branches"])
    assert "sparse_branches" in applied(sparse)
    expected = dense.detect(people, 0.25)
    assert len(expected)
    assert_same(sparse.detect(people, 0.25), expected)


@pytest.mark.parametrize(
    "name",
    [
        "more/yolov8n_float",
        "yolov8n_seg_int8",
        "yolo26n_end2end_int8",
        "yolov5n_fp16",
        "nanodet_m_416",
        "yolov8_face_pose_rawhead",
        "retinaface_mnet025_640",
    ],
)
def test_fast_pads_less_and_finds_the_same_objects(photo, name):
    fast, original = load(name, fast=True), load(name, rewrites=[])
    assert "any_size" in applied(fast)
    assert fast.prepare(photo)[0].size < original.prepare(photo)[0].size
    assert_same_objects(fast, original, photo, overlap=0.85)


def assert_same_objects(detector, original, image, overlap):
    expected = original.detect(image, 0.2)
    best = expected[np.argsort(-expected.scores)[:5]]
    found = detector.detect(image, 0.1)
    assert len(best) >= 3
    for box, class_id in zip(best.boxes, best.class_ids):
        assert reference.overlaps(box, found.boxes[found.class_ids == class_id]).max() > overlap


@pytest.mark.parametrize(
    ("name", "size", "rewrites"),
    [("more/yolov8n_float", (320, 480), REWRITES), ("yolov5n_fp16", (736, 448), []), ("nanodet_m_416", 512, [])],
)
def test_a_freed_graph_takes_another_size(photo, name, size, rewrites):
    resized = load(name, size=size, rewrites=rewrites)
    assert resized.prepare(photo)[0].shape[2:] == tuple(np.broadcast_to(size, 2))
    assert_same_objects(resized, load(name, rewrites=[]), photo, overlap=0.75)


@pytest.mark.parametrize("name", ["more/yolov8n_relative_boxes", "ultraface_rfb_320", "deimv2_atto_coco"])
def test_a_graph_whose_decoding_depends_on_its_size_takes_no_other(assets, name):
    with pytest.raises(ConfigError, match="takes only height and width"):
        load(name, size=384)


def test_a_size_that_the_strides_do_not_divide_is_explained(assets):
    with pytest.raises(ModelError, match="500x500 input, whose sides may have to be multiples of 32"):
        load("nanodet_m_416", size=500)


def test_with_no_rewrites_fast_frees_only_a_size_that_is_merely_declared(assets):
    without = functools.partial(load, fast=True, rewrites=[])
    assert without("yolox_nano").tight
    assert not without("nanodet_m_416").tight
