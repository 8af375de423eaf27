import dataclasses
import pickle

import numpy as np
import pytest
from pycocotools import mask as coco_mask

from detpost import Detections, DetpostError
from detpost.detections import Mask


@pytest.fixture
def three():
    return Detections(np.arange(12).reshape(3, 4), [0.9, 0.8, 0.7], [1, 0, 5], names=["a", "b"], tracks=[7, 8, 9])


def test_empty():
    empty = Detections([], [])
    assert (len(empty), empty.boxes.shape, empty.labels, empty.keypoints, len(empty[:5])) == (0, (0, 4), [], None, 0)


@pytest.mark.parametrize(
    ("index", "rows"),
    [
        (1, [1]),
        (-1, [2]),
        (slice(1, None), [1, 2]),
        ([2, 0], [2, 0]),
        ([], []),
        (np.array([True, False, True]), [0, 2]),
    ],
)
def test_indexes_like_an_array(three, index, rows):
    assert three[index].rows.tolist() == rows
    assert three[index].tracks.tolist() == [7 + row for row in rows]


def test_labels_iteration_and_pickling(three):
    assert [each.labels for each in three] == [["b"], ["a"], ["5"]]
    assert pickle.loads(pickle.dumps(three)).labels == three.labels
    assert Detections.concatenate([three, three[0]]).tracks.tolist() == [7, 8, 9, 7]


def test_is_frozen_and_remembers_raw_scores(three):
    with pytest.raises(dataclasses.FrozenInstanceError):
        three.scores = None
    assert three.replace(scores=three.scores / 2).raw_scores.tolist() == [0.9, 0.8, 0.7]


def test_columns_must_be_equally_long(three):
    with pytest.raises(DetpostError, match="scores must have one entry"):
        Detections([[0, 0, 1, 1]], [1, 2])
    with pytest.raises(DetpostError, match="tracks must have one entry"):
        three.replace(tracks=[1])


@pytest.mark.parametrize("seed", range(12))
def test_run_length_encoding_equals_pycocotools(seed):
    rng = np.random.default_rng(seed)
    height, width = [(40, 30), (12, 9), (0, 0), (40, 5)][seed % 4]
    mask = Mask(30 - width, (40 - height) // 2, rng.random((height, width)) < [0.5, 0.97, 1][seed % 3], (40, 30))
    assert mask.rle()["counts"] == coco_mask.encode(np.asfortranarray(mask.full()))["counts"].decode()
