"""What every registered stage must do, plug-ins included."""

import numpy as np
import pytest
from reference import scene

from detpost import Detections, DetpostError, load_postprocessor
from detpost.postprocess import STAGES

# Settings without which a stage would do nothing.
ACTIVE = {"rescore": {"weights": {"score": [1, 0.1, 0], "support": [0.5, 0, 0], "inside_stronger": [-1, 0, 0]}}}


@pytest.fixture(params=STAGES.all())
def stage(request):
    return {"method": request.param} | ACTIVE.get(request.param, {})


def run(stage, detections, **keys):
    return load_postprocessor({"postprocess": stage} | keys)(detections)


def assert_equal(a, b):
    assert a.class_ids.tolist() == b.class_ids.tolist()
    assert a.scores == pytest.approx(b.scores)
    assert a.boxes == pytest.approx(b.boxes)


def test_empty(stage):
    assert len(run(stage, Detections([], []))) == 0


def test_one_box(stage):
    found = run(stage, Detections([[1, 2, 30, 40]], [0.9], [3], tracks=[5]))
    assert (found.boxes.tolist(), found.class_ids.tolist(), found.tracks.tolist()) == ([[1, 2, 30, 40]], [3], [5])
    assert found.raw_scores.tolist() == [0.9]


def test_of_equal_scores_the_lower_index_wins(stage):
    assert run(stage, Detections([[0, 0, 10, 10]] * 3, [0.9] * 3)).rows[0] == 0


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_row_is_dropped_counted_and_affects_nothing(stage, bad):
    boxes, scores, classes = scene(0, 100)
    clean = run(stage, Detections(boxes[2:], scores[2:], classes[2:]))
    boxes[0, 1], scores[0], scores[1] = bad, 1, bad
    found, dropped = load_postprocessor({"postprocess": stage}).run(Detections(boxes, scores, classes))
    assert_equal(found, clean)
    assert dropped == 2


def test_inputs_are_unchanged_and_outputs_are_best_first(stage):
    columns = scene(1, 200, np.float32)
    copies = [column.copy() for column in columns]
    found = run(stage, Detections(*columns), score_threshold=0.001)
    assert all(map(np.array_equal, columns, copies))
    assert (np.diff(found.scores) <= 0).all()
    assert np.array_equal(found.raw_scores, columns[1][found.rows])


def test_classes_are_independent(stage):
    candidates = Detections(*scene(2, 200))
    together = run(stage, candidates)
    assert_equal(together[together.class_ids == 1], run(stage, candidates[candidates.class_ids == 1]))


def test_flipped_corners_and_huge_boxes(stage):
    boxes, scores, classes = scene(0, 60, np.float32)
    expected = run(stage, Detections(boxes, scores, classes))
    assert_equal(run(stage, Detections(boxes[:, [2, 1, 0, 3]], scores, classes)), expected)
    assert run(stage, Detections(boxes * np.float32(2**80), scores, classes)).rows.tolist() == expected.rows.tolist()


@pytest.mark.parametrize("after", [[], ["soft_nms"]])
def test_a_threshold_only_cuts_the_result(stage, after):
    boxes, scores, classes = scene(0, 300)
    candidates = Detections(boxes, scores**4, classes)
    everything = run([*after, stage], candidates, score_threshold=0.001)
    for threshold in (0.005, 0.1, 0.4):
        assert_equal(
            run([*after, stage], candidates, score_threshold=threshold), everything[everything.scores > threshold]
        )


def test_a_group_acts_as_one_class(stage):
    boxes, scores, classes = scene(0, 200)
    grouped = run(stage, Detections(boxes, scores, classes), class_groups=[[0, 2]])
    assert grouped.rows.tolist() == run(stage, Detections(boxes, scores, classes % 2)).rows.tolist()
    assert np.array_equal(grouped.class_ids, classes[grouped.rows])


def test_inclusive_is_a_pixel_wider(stage):
    boxes, scores, classes = scene(1, 100)
    wider = run(stage, Detections(boxes + np.array([0, 0, 1, 1]), scores, classes))
    inclusive = run(stage, Detections(boxes, scores, classes), inclusive=True)
    assert_equal(inclusive, wider.replace(boxes=wider.boxes - [0, 0, 1, 1]))


def test_rotated_boxes_are_handled_or_refused(stage):
    rotated = Detections([[-9, -9, 9, 9]] * 2, [0.9, 0.8], rotated=[[0, 0, 24, 2, 0.78], [0, 0, 24, 2, -0.78]])
    if STAGES.get(stage["method"]).handles_rotated:
        assert run(stage, rotated).rotated[:, 4].tolist() == [0.78, -0.78]
    else:
        with pytest.raises(DetpostError, match="cannot handle rotated"):
            run(stage, rotated)
