"""Every kernel and every fast path against the plain references."""

import numpy as np
import pytest
import reference
from reference import scene

from detpost import nms, ops, soft_nms
from detpost.ops import hard, soft
from detpost.ops._few import FEW
from detpost.ops._jit import GAVE_UP
from detpost.ops.evidence import EVIDENCE, evidence

# One leaf; the small sort; the radix sort; and a tree that is ordered in space and three levels deep.
SCENES = [(seed, count) for seed in range(6) for count in (0, 3, 50, 400)] + [(seed, 2300) for seed in range(6, 11)]
scenes = pytest.mark.parametrize(("seed", "count"), SCENES)
precisions = pytest.mark.parametrize("dtype", [np.float32, np.float64])
TOLERANCE = {np.float32: 2e-6, np.float64: 1e-9}


def assert_same_scores(found, expected, tolerance=1e-9):
    keep, scores = found
    assert dict(zip(keep, scores)) == pytest.approx(expected, abs=tolerance)
    assert keep.tolist() == sorted(keep, key=dict(zip(keep, zip(-scores, keep))).get)


def give_up_quick_kernels(monkeypatch):
    """From now on, all of NMS and Soft-NMS is left to the tree."""
    monkeypatch.setattr(hard, "nms_of_few", lambda *_: GAVE_UP)
    monkeypatch.setattr(hard, "nms_by_grid", lambda *_: GAVE_UP)
    monkeypatch.setattr(soft, "soft_nms_of_few", lambda *_: GAVE_UP)
    monkeypatch.setattr(soft, "soft_nms_by_lists", lambda *_: None)


@scenes
@precisions
@pytest.mark.parametrize("path", ["quick", "tree"])
def test_nms(seed, count, dtype, path, monkeypatch):
    if path == "tree":
        give_up_quick_kernels(monkeypatch)
    boxes, scores, classes = scene(seed, count, dtype)
    scores -= 0.3
    for threshold, overlap in [(0, "iou"), (0.2, "iou"), (0.7, "iou"), (1, "iou"), (0.6, "ios"), (0.4, "diou")]:
        expected = reference.nms(boxes, scores, classes, threshold, overlap)
        assert nms(boxes, scores, threshold, class_ids=classes, overlap=overlap).tolist() == expected
    assert nms(boxes, scores, 0.4, class_ids=classes, overlap="diou", max_detections=9).tolist() == expected[:9]


def test_nms_where_the_grid_hands_over_to_the_tree(monkeypatch):
    boxes, scores, classes = scene(0, 4_000, np.float32, classes=1)
    boxes[::4] += 1e5  # the grid then has all the rest in one cell
    handed_over = []
    by_tree = hard.nms_by_tree
    monkeypatch.setattr(hard, "nms_by_tree", lambda *arguments: handed_over.append(True) or by_tree(*arguments))
    assert nms(boxes, scores, 0.9).tolist() == reference.nms(boxes, scores, classes, 0.9)
    assert handed_over


@pytest.mark.parametrize("axes", [[0, 1, 2, 3], [1, 0, 3, 2]], ids=["stacked", "side by side"])
def test_the_grid_follows_the_shape_of_the_scene(axes, monkeypatch):
    rng = np.random.default_rng(0)
    tops = rng.uniform(0, 60_000, 40_000)
    lefts = rng.uniform(0, 50, len(tops))
    lines = np.column_stack([lefts, tops, lefts + 5000, tops + 1]).astype(np.float32)[:, axes]
    scores = rng.random(len(lines), np.float32)
    with monkeypatch.context() as patch:
        patch.setattr(hard, "nms_by_tree", lambda *_: pytest.fail("the grid gave up"))
        by_grid = nms(lines, scores)
    give_up_quick_kernels(monkeypatch)
    assert len(by_grid) < len(lines)
    assert by_grid.tolist() == nms(lines, scores).tolist()


def test_soft_nms_uses_lists_for_boxes_in_spatial_order_and_the_tree_for_shuffled_ones(monkeypatch):
    boxes, scores, _ = scene(0, 2_400, np.float32)
    order = np.argsort(boxes[:, 1])
    handed_over = []
    by_tree = soft._soft_nms_by_tree
    monkeypatch.setattr(soft, "_soft_nms_by_tree", lambda *arguments: handed_over.append(True) or by_tree(*arguments))
    keep, decayed = soft_nms(boxes[order], scores[order])
    assert not handed_over
    assert_same_scores(soft_nms(boxes, scores), dict(zip(order[keep], decayed)), 0)
    assert handed_over


@precisions
@pytest.mark.parametrize("count", [1, 16, 17, FEW, FEW + 1, 160, 161, 256, 257, 777, 2048, 9000])
def test_the_quick_kernels_equal_the_tree_to_the_last_bit(count, dtype, monkeypatch):
    def results():
        found = []
        for seed in range(12):
            boxes, scores, classes = scene(seed, count, dtype, classes=1 + seed // 6 * 4)
            boxes += 3e6 * (seed % 4 == 3)  # in float32, corners then fall on quarters of a pixel
            options = {
                "class_ids": classes * 3 - 5,
                "inclusive": seed % 5 == 1,
                "score_threshold": [None, 0.0, 0.3][seed % 3],
                "max_detections": 30 if seed in (0, 7) else None,
            }
            found += [nms(boxes, scores, threshold, **options) for threshold in (0, 0.05, 0.5, 0.95)]
            found += soft_nms(boxes, scores, **options)
            found += soft_nms(boxes, scores, decay="linear", **options)
        return [each.tolist() for each in found]

    quick = results()
    give_up_quick_kernels(monkeypatch)
    assert quick == results()


@precisions
@pytest.mark.parametrize("count", [65, 300, 2000, 20_000])
@pytest.mark.parametrize("spread", [1, 1e-2, 1e-5])
def test_scores_are_ranked_however_close_they_are(count, spread, dtype):
    rng = np.random.default_rng(count)
    scores = (0.7 - 0.6 * spread * rng.random(count)).astype(dtype)
    scores[:30] = rng.uniform(0.001, 1, 30)
    scores[::7] = scores[40]
    points = np.zeros((count, 4), dtype)
    assert np.array_equal(nms(points, scores, class_ids=np.arange(count) % 200), np.argsort(-scores, kind="stable"))


@scenes
def test_soft_nms(seed, count):
    boxes, scores, classes = scene(seed, count)
    for sigma, floor in [(0.5, 0.001), (0.05, 0.3)]:
        expected = reference.soft_nms(boxes, scores, classes, floor, sigma=sigma)
        assert_same_scores(soft_nms(boxes, scores, sigma=sigma, score_threshold=floor, class_ids=classes), expected)
    expected = reference.soft_nms(boxes, scores, 0 * classes, 0.001, threshold=0.4)
    assert_same_scores(soft_nms(boxes, scores, decay="linear", iou_threshold=0.4), expected)
    capped = soft_nms(boxes, scores, decay="linear", iou_threshold=0.4, max_detections=7)
    assert capped[0].tolist() == list(expected)[:7]


@pytest.mark.parametrize("seed", range(6))
def test_soft_nms_in_float32(seed):
    boxes, scores, classes = scene(seed, 300, np.float32)
    expected = reference.soft_nms(boxes, scores, classes, 0.001, sigma=0.5)
    assert_same_scores(soft_nms(boxes, scores, class_ids=classes), expected, 1e-6)


@pytest.mark.parametrize("box_format", ["xywh", "cxcywh"])
def test_box_formats(box_format):
    boxes, scores, _ = scene(1, 300)
    sizes = boxes[:, 2:] - boxes[:, :2]
    other = np.c_[boxes[:, :2] + sizes / 2 * (box_format == "cxcywh"), sizes]
    assert nms(other, scores, box_format=box_format).tolist() == nms(boxes, scores).tolist()


@pytest.mark.parametrize("seed", range(6))
def test_rotated_boxes_against_shapely(seed):
    boxes, scores, classes = scene(seed, 120)
    rng = np.random.default_rng(seed)
    angles = rng.choice([0, np.pi / 2, np.pi, 0.3], 120) if seed % 2 else rng.uniform(-7, 7, 120)
    boxes = np.c_[(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2], angles]
    for threshold, overlap in [(0.1, "iou"), (0.45, "iou"), (0.7, "ios")]:
        keep = nms(boxes, scores, threshold, class_ids=classes, box_format="cxcywha", overlap=overlap)
        assert keep.tolist() == reference.nms(boxes, scores, classes, threshold, overlap)
    expected = reference.soft_nms(boxes, scores, classes, 0.001, sigma=0.5)
    assert_same_scores(soft_nms(boxes, scores, class_ids=classes, box_format="cxcywha"), expected, 1e-7)


def test_rotated_boxes_whose_bounds_alone_overlap():
    boxes = [[0, 0, 100, 2, 0.7], [0, 9, 100, 2, 0.7], [0, 0, 100, 2, np.nan]]
    assert nms(boxes, [0.9, 0.8, 1], 0, box_format="cxcywha").tolist() == [0, 1]


@scenes
@precisions
@pytest.mark.parametrize("decay", ["gaussian", "linear"])
def test_matrix_nms(seed, count, dtype, decay):
    boxes, scores, classes = scene(seed, count, dtype)
    found = ops.matrix_nms(boxes, scores, decay=decay, sigma=2.0, score_threshold=0.05, class_ids=classes)
    expected = reference.matrix_nms(boxes, scores, classes, 0.05, 2.0 if decay == "gaussian" else None)
    assert found[1].dtype == dtype
    assert_same_scores(found, expected, TOLERANCE[dtype])


@scenes
@precisions
def test_cp_cluster(seed, count, dtype):
    boxes, scores, classes = scene(seed, count, dtype)
    keep, moved, final = ops.cp_cluster(boxes, scores, 0.5, min_score=0.1, score_threshold=0.02, class_ids=classes)
    expected_keep, expected_boxes, expected_scores = reference.cp_cluster(boxes, scores, classes, 0.02, 0.5, 0.1)
    assert moved.dtype == final.dtype == dtype
    # Round 2 measures boxes that round 1 has moved, and float32 places those only to about 1e-4 of a pixel.
    assert_same_scores((keep, final), dict(zip(expected_keep, expected_scores)), 50 * TOLERANCE[dtype])
    assert moved[np.argsort(keep)] == pytest.approx(
        expected_boxes[np.argsort(expected_keep)], abs=500 * TOLERANCE[dtype]
    )


@scenes
@precisions
@pytest.mark.parametrize("overlap", ["ios", "iou"])
def test_merge(seed, count, dtype, overlap):
    boxes, scores, classes = scene(seed, count, dtype)
    keep, merged = ops.merge(boxes, scores, 0.5, overlap=overlap, min_score=0.25, class_ids=classes)
    expected_keep, expected_boxes = reference.merge(boxes, scores, classes, 0.5, overlap, 0.25)
    assert keep.tolist() == expected_keep
    assert merged.dtype == dtype
    assert np.array_equal(merged, expected_boxes)


@scenes
@precisions
@pytest.mark.parametrize("sigma", [0.03, None])
def test_voting(seed, count, dtype, sigma):
    boxes, scores, classes = scene(seed, count, dtype)
    kept, kept_classes = boxes[::2], classes[::2] + 1
    voted = ops.vote(
        kept, boxes, scores, 0.6, sigma=sigma, min_score=0.1, kept_class_ids=kept_classes, class_ids=classes
    )
    expected = reference.vote(kept, kept_classes, boxes, scores, classes, 0.6, 0.1, sigma)
    assert voted.dtype == dtype
    assert voted == pytest.approx(expected, rel=TOLERANCE[dtype], abs=50 * TOLERANCE[dtype])


@precisions
@pytest.mark.parametrize(("seed", "count"), [(0, 1), (0, 50), (2, 400), (4, 400), (6, 2300)])
def test_evidence(seed, count, dtype):
    boxes, scores, classes = scene(seed, count, dtype)
    scores *= 0.99
    kept = np.flatnonzero(scores > 0.2)[:60]
    options = {"raw_scores": scores[kept], "min_score": 0.1, "kept_class_ids": classes[kept], "class_ids": classes}
    found = evidence(boxes[kept], scores[kept] / 2, boxes, scores, **options)
    candidates = [column[scores > 0.1] for column in (boxes, scores, classes)]
    assert len(found) == len(kept)
    for row, i in zip(found, kept):
        expected = reference.evidence(boxes[i], scores[i] / 2, scores[i], classes[i], *candidates)
        assert dict(zip(EVIDENCE, row)) == pytest.approx(expected, abs=1e-4)
