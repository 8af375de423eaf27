import html.parser
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from detpost import Pipeline
from detpost.evaluation.dataset import Dataset
from detpost.evaluation.goals import Goal, Tally
from detpost.evaluation.metrics import Matches
from detpost.evaluation.tuning import tune


@pytest.fixture
def scenes(demo):
    return demo / "scenes", "--labels", demo / "labels.json"


@pytest.mark.parametrize(
    ("flags", "figure"), [([], "ap"), (["--goal", "f1"], "f1"), (["--goal", "recall", "--precision", "0.99"], "recall")]
)
def test_writes_a_ready_config_that_is_better_and_repeatable(cli, scenes, flags, figure):
    assert "cross-validation" in cli("tune", *scenes, "-m", "circles", "--out", "a.yaml", *flags).out
    if not flags:
        cli("tune", *scenes, "-m", "circles", "--out", "b.yaml")
        assert Path("a.yaml").read_text() == Path("b.yaml").read_text()
    assert 0.05 < Pipeline.from_config("a.yaml").config.score_threshold < 0.9
    plain, tuned = json.loads(cli("eval", *scenes, "-c", "nms", "-c", "a.yaml", "--json").out)
    assert tuned[figure] > plain[figure]
    assert figure != "recall" or tuned["precision"] >= 0.99


def test_where_plain_nms_is_already_perfect_it_stays(cli, demo):
    cli("run", demo / "scenes", "-m", "circles", "--format", "yolo", "--no-draw")
    printed = cli("tune", demo / "scenes", "--labels", "runs/1/labels", "-m", "circles")
    assert "within noise" in printed.out
    assert str(Pipeline.from_config("best.yaml").postprocess) == "nms 0.5 iou"


def test_too_few_images_and_an_existing_file(cli, refused, photos, scenes):
    assert "at least 10" in cli("tune", photos, *scenes[1:], "-m", "circles", status=2).err
    Path("best.yaml").write_text("mine")
    assert "--overwrite" in refused("tune", *scenes, "-m", "circles")


def test_thresholds_by_class_only_where_there_are_enough_labels():
    scores = np.tile(np.linspace(0.005, 0.995, 100), 12)
    classes = np.repeat([0] * 3 + [1] * 8 + [2], 100)
    hits = (scores > np.array([0.3, 0.7, 0.5])[classes]).astype(np.uint16)
    matches, counts = Matches(classes * 0, classes, scores, hits, hits * 0), np.bincount(classes, hits)
    thresholds = Goal("f1").thresholds(matches, counts, np.ones(1), per_class=True)
    assert thresholds == (0.7, {0: 0.3})
    assert Tally.of(thresholds.cut(matches), counts, np.ones(1))[:2] == (1, 480 / 500)  # the rare class loses 20
    # With no labels left over, the default still suits the classes that have none.
    two = matches.where(classes < 2)
    assert Goal("f1").thresholds(two, counts[:2], np.ones(1), per_class=True).default >= 0.3


def test_the_gain_on_real_photos(assets):
    pipeline = Pipeline.from_config(None, assets / "models/yolox_nano.onnx", threads=1)
    result = tune(
        Dataset(assets / "data/coco/images", assets / "data/coco/instances.json", [pipeline], workers=2),
        pipeline,
        Goal(),
    )
    assert result.chosen.pipeline.postprocess.stages[-1].method == "rescore"
    assert 0 < result.chosen.interval[0] < 0.005 < result.chosen.gain < result.chosen.interval[1]


@pytest.mark.parametrize("command", [["eval", "-c", "nms", "-c", "soft_nms"], ["tune"]])
def test_the_report_is_self_contained_and_names_stay_text(cli, demo, command):
    name = "<img src=x onerror=alert(1)>"
    shutil.copytree(demo / "scenes", "scenes")
    for path in Path("scenes").iterdir():
        path.rename(path.with_name(path.name.replace("scene", name)))
    Path("labels.json").write_text(
        (demo / "labels.json").read_text().replace("scene", name).replace("circle", "<script>")
    )
    cli(
        *command,
        "scenes",
        "--labels",
        "labels.json",
        "-m",
        "circles",
        "--set",
        "model.names=[<script>]",
        "--report",
        "r.html",
    )
    tags, parser = [], html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(Path("r.html").read_text())
    kinds = [tag for tag, _ in tags]
    assert kinds.count("svg") >= 4 and "img" in kinds and not {"script", "link", "a"} & set(kinds)
    assert all(attributes["src"].startswith("data:image/jpeg") for tag, attributes in tags if tag == "img")
