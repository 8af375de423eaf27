"""The rules of suppression, on the classic example and on other projects' test numbers."""

import subprocess
import sys

import numpy as np
import pytest
from conftest import cases

from detpost import DetpostError, nms, soft_nms

BOXES = [
    [100, 100, 210, 210],
    [250, 250, 420, 420],
    [220, 220, 320, 330],
    [120, 120, 210, 210],
    [230, 240, 325, 330],
    [220, 230, 315, 330],
    [50, 50, 150, 150],
]
SCORES = [0.72, 0.8, 0.92, 0.72, 0.81, 0.9, 0.6]


def test_classic_example_hard():
    keep = nms(BOXES, SCORES, 0.7)
    assert keep.tolist() == [2, 1, 0, 3, 6]
    assert keep.dtype == np.int64


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"decay": "linear", "inclusive": True}, [0.92, 0.8, 0.72, 0.6, 0.236085, 0.235029, 0.031879]),
        ({"inclusive": True}, [0.92, 0.757239, 0.72, 0.579888, 0.289972, 0.274359, 0.064509]),
        ({}, [0.92, 0.758468, 0.72, 0.580791, 0.292225, 0.276814, 0.065330]),
    ],
)
def test_classic_example_soft(options, expected):
    keep, scores = soft_nms(BOXES, SCORES, **options)
    assert keep.tolist() == [2, 1, 0, 6, 3, 4, 5]
    assert scores == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("case", cases("awkward.json"))
def test_awkward_input(case):
    boxes = np.array(case["boxes"], case.get("dtype", "float32"))
    scores = np.array(case["scores"], case.get("score_dtype", "float32"))
    boxes.flags.writeable = scores.flags.writeable = case.get("given_as") != "readonly"
    if case.get("given_as") == "list":
        boxes, scores = case["boxes"], case["scores"]
    options = {key: case[key] for key in ("class_ids", "score_threshold", "max_detections") if key in case}
    methods = {
        "nms": lambda: sorted(nms(boxes, scores, case.get("iou_threshold", 0.5), **options)),
        "soft_nms": lambda: {str(i): score for i, score in zip(*soft_nms(boxes, scores, **options))},
    }
    for name in methods.keys() & case.keys():
        if case[name] == "error":
            with pytest.raises(DetpostError):
                methods[name]()
        else:
            assert methods[name]() == pytest.approx(case[name], abs=1e-5)


@pytest.mark.parametrize("case", cases("standards.json"))
def test_other_projects_numbers(case):
    given = case["parameters"]
    boxes, scores = np.float32(case["boxes"]), np.float32(case["scores"])
    # yxyx needs no translation: overlap does not change when the axes swap.
    options = {
        "box_format": case["box_format"].replace("yxyx", "xyxy"),
        "score_threshold": given.get("score_threshold", given.get("min_score")),
        "max_detections": given.get("max_output_boxes_per_class", given.get("max_output_size")),
    }
    threshold = given["iou_threshold"]
    if case["convention"] == "onnx":
        found = [
            [batch, label, i]
            for batch, label in np.ndindex(scores.shape[:2])
            for i in nms(boxes[batch], scores[batch, label], threshold, **options)
        ]
        assert found == case["expected_indices"]
        return
    if case["method"] == "hard":
        keep = nms(boxes, scores, threshold, **options)
        final = scores[keep]
    elif case["method"] == "linear":
        keep, final = soft_nms(boxes, scores, decay="linear", iou_threshold=threshold, **options)
    else:
        keep, final = soft_nms(boxes, scores, sigma=given.get("sigma") or 2 * given["soft_nms_sigma"], **options)
    assert keep.tolist() == case["expected_indices"]
    if case["expected_scores"]:
        assert final == pytest.approx(case["expected_scores"], abs=case["atol"])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("box_dtype", [np.float32, np.float64, np.uint8])
def test_thresholds_are_compared_in_the_datas_precision(dtype, box_dtype):
    boxes, scores = np.array([[0, 0, 10, 10], [0, 0, 10, 3], [50, 50, 60, 60]], box_dtype), dtype([0.9, 0.8, 0.3])
    assert nms(boxes, scores, 0.3, score_threshold=0.3).tolist() == [0, 1]
    assert nms(boxes, scores, 0.2999, score_threshold=0.299).tolist() == [0, 2]
    assert soft_nms(boxes, scores, decay="linear", score_threshold=0.3)[1].tolist() == scores[:2].tolist()


@pytest.mark.parametrize(("dtype", "scale"), [("f4", 1e30), ("f4", 1e-30), ("f8", 1e300), ("i8", 10**17)])
def test_nothing_overflows(dtype, scale):
    boxes = (np.array([[0, 0, 10, 10], [0, 0, 10, 8], [20, 20, 30, 30]]) * scale).astype(dtype)
    scores = np.float32([0.9, 0.8, 0.7])
    assert nms(boxes, scores).tolist() == [0, 2]
    assert soft_nms(boxes, scores)[1] == pytest.approx([0.9, 0.7, 0.22243], abs=1e-5)


def test_float64_keeps_its_precision():
    boxes = np.array([[0, 0, 1, 1], [0, 0, 1, 1], [2, 0, 3, 1]]) + 1e12
    assert nms(boxes, [0.5, 0.5 + 1e-15, 0.1]).tolist() == [1, 2]


@pytest.mark.parametrize("classes", [[-7, 2**62, -7], [-(2**63), 2**63 - 1, -(2**63)], np.float32([1, 2, 1])])
def test_any_whole_number_is_a_class(classes):
    boxes, scores = [[0, 0, 9, 9]] * 3, [0.9, 0.8, 0.7]
    assert nms(boxes, scores, class_ids=classes).tolist() == [0, 1]
    assert soft_nms(boxes, scores, class_ids=classes, score_threshold=0.5)[0].tolist() == [0, 1]


def test_columns_cut_from_one_table():
    table = np.asfortranarray(np.c_[BOXES, SCORES, np.zeros(7)]).astype(">f4")
    assert nms(table[:, :4], table[:, 4], 0.7, class_ids=table[:, 5]).tolist() == [2, 1, 0, 3, 6]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nms([[0, 0, 1]], [1]), r"shape \(N, 4\)"),
        (lambda: nms([[0, 0, 1, 1], [0]], [1, 1]), "rectangular"),
        (lambda: nms([["a"] * 4], [1]), "real numbers"),
        (lambda: nms(BOXES, SCORES, float("nan")), "from 0 to 1"),
        (lambda: nms(BOXES, SCORES, class_ids=[0]), "one for each box"),
        (lambda: nms(BOXES, SCORES, class_ids=SCORES), "whole numbers"),
        (lambda: nms(BOXES, SCORES, max_detections=-1), "max_detections"),
        (lambda: nms(BOXES, SCORES, box_format="xyhw"), "choose from: xyxy"),
        (lambda: nms(BOXES, SCORES, score_threshold="high"), "score_threshold"),
        (lambda: soft_nms(BOXES, SCORES, sigma=0), "sigma"),
        (lambda: soft_nms(BOXES, SCORES, iou_threshold=0.5), "takes no iou_threshold"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message) as caught:
        call()
    assert isinstance(caught.value, DetpostError)


def test_array_functions_load_no_heavy_library():
    script = (
        "import sys, detpost; assert 'numpy' not in sys.modules; from detpost import dnn;"
        "detpost.nms([[0, 0, 1, 1]], [1]); print({'cv2', 'onnxruntime', 'pydantic'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
