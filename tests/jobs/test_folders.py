"""`detpost run` on folders as people have them."""

import csv
import errno
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest
from conftest import DETPOST, records, snapshot, wait_until
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detpost import Pipeline, read_image

RUN = "run", "--model", "circles"


@pytest.fixture
def place(photos):
    def call(*names):
        for name in names:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(photos / "scene_00.png", name)

    return call


def sources(folder):
    return [record["source"] for record in records(folder)]


def test_records_pictures_and_summary(cli, photos):
    printed = cli(*RUN, photos)
    first, expected = records("runs/1")[0], Pipeline.from_config(None, "circles")(read_image(photos / "scene_00.png"))
    assert list(first) == ["source", "width", "height", "detections"]
    assert list(first["detections"][0]) == ["box", "score", "class_id", "label"]
    assert np.array([found["box"] for found in first["detections"]]) == pytest.approx(expected.boxes, abs=0.01)
    assert sorted(os.listdir("runs/1/images")) == sources("runs/1") == sorted(os.listdir(photos))
    assert printed.out == ""
    assert all(part in printed.err for part in ("3 images", "0 failures", "infer", "runs/1"))


def test_awkward_names_and_things_to_pass_over(cli, place):
    names = [
        "A/x.JPG",
        "a/x.gif",
        "a/x.gif.jpg",
        "a/x.jpg",
        "a/x.png",
        "b/x.jpg",
        "no_suffix",
        "x" * 250 + ".webp",
        "猫.png",
        os.fsdecode(b"\xff.png"),
    ]
    place(*(f"in/{name}" for name in [*names, ".hidden.png", ".git/x.png"]))
    Path("in/notes.txt").write_text("no image")
    os.mkfifo("in/pipe.png")
    for link, target in {"in/a/loop": "..", "in/up": "..", "in/0_again": "b"}.items():
        os.symlink(target, link)
    for out in ("in/out", "in/out2"):
        cli(*RUN, "in", "--out", out, "--format", "yolo,csv,coco")
        assert sources(out) == names
        assert len(snapshot(f"{out}/images")) == len(snapshot(f"{out}/labels")) == len(names)


def test_several_sources_and_globs(cli, place):
    place("top/one/x.jpg", "top/two/x.jpg", "top/two/deep/y[1].png")
    cli(*RUN, "top/two", "top/one", "top/two/x.jpg")
    assert sources("runs/1") == ["two/deep/y[1].png", "one/x.jpg", "two/x.jpg"]
    place("top/.hidden/x.jpg")
    os.symlink("..", "top/one/loop")
    cli(*RUN, "**/x.*")
    assert sources("runs/2") == ["one/x.jpg", "two/x.jpg"]
    Path("top/two/deep/notes.txt").touch()
    cli(*RUN, "top/two/deep/y[1].png", "top/two/deep/notes.txt")
    assert sources("runs/3") == ["y[1].png"]


def test_an_unreadable_image_is_a_record_and_the_run_goes_on(cli, photos):
    (photos / "cut\x1b[2J.jpg").write_bytes(cv2.imencode(".jpg", read_image(photos / "scene_00.png"))[1][:5000])
    (photos / "empty.png").touch()
    (photos / "gone.png").symlink_to("nowhere")
    printed = cli(*RUN, photos, status=1)
    errors = ["the JPEG is truncated or damaged", "the file is empty", "cannot be read: No such file or directory"]
    assert [record.get("error") for record in records("runs/1")] == [*errors, None, None, None]
    assert "\x1b" not in printed.err


def test_results_do_not_depend_on_workers_and_the_saved_config_reproduces_them(cli, photos):
    cli(*RUN, photos, "--workers", 1, "-c", "box_voting", "--set", "score_threshold=0.1", "--set", "slice.size=400")
    cli("run", photos, "--workers", 5, "--config", "runs/1/config.yaml")
    assert snapshot("runs/1") == snapshot("runs/2")


def test_overwrite_deletes_only_what_detpost_wrote(cli, refused, photos):
    cli(*RUN, photos, "--out", "out", "--format", "yolo")
    assert "--overwrite" in refused(*RUN, photos, "--out", "out")
    assert "lies in the output folder" in refused(*RUN, "out/images", "--out", "out", "--overwrite")
    for name in ("out/images/mine.png", "out/labels/scene_01.txt"):
        Path(name).write_text("the user's")
    cli(*RUN, photos / "scene_00.png", "--out", "out", "--overwrite")
    assert set(snapshot("out")) == {
        "config.yaml",
        "detections.jsonl",
        "images/scene_00.png",
        "images/mine.png",
        "labels/scene_01.txt",
    }
    Path("out/images/scene_02.png").write_text("the user's")
    assert "in the way" in cli(*RUN, photos, "--out", "out", "--overwrite", status=1).err
    assert Path("out/images/scene_02.png").read_text() == "the user's"


def test_an_edited_saved_config_stays_only_if_it_describes_the_run(cli, photos):
    cli(*RUN, photos, "--out", "out")
    saved = Path("out/config.yaml")
    saved.write_text(edited := saved.read_text().replace("0.25", "0.4  # mine"))
    cli("run", photos, "--config", saved, "--out", "out", "--overwrite")
    assert "in the way" in cli(*RUN, photos, "--out", "out", "--overwrite", status=2).err
    assert saved.read_text() == edited


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_resume_after_a_signal(cli, refused, place, stop):
    place(*(f"in/{number:02d}.jpg" for number in range(40)))
    command = [*RUN, "in", "--format", "csv", "--out"]
    with subprocess.Popen([*DETPOST, *command, "out", "--workers", "1"], stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: os.path.exists("out/images/03.jpg"))
        process.send_signal(stop)
        assert "Traceback" not in process.communicate()[1]
    assert len(records("out")) < 40
    with open("out/detections.jsonl", "a") as file:
        file.write('{"source": "half a li')
    assert "postprocess changed" in refused(*command, "out", "--resume", "-c", "soft_nms")
    assert "model changed" in refused(*command, "out", "--resume", "--set", "model.preprocess.padding=0")
    cli(*command, "out", "--resume")
    cli(*command, "unbroken")
    assert snapshot("out") == snapshot("unbroken")


def test_resume_after_a_full_disk(cli, photos, monkeypatch):
    write = Path.write_bytes

    def filling(path, data):
        if Path("runs/1/images/scene_00.png").exists():
            write(path, data[:100])
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", filling)
        assert "No space left on device; once that is fixed, --resume" in cli(*RUN, photos, status=1).err
    assert os.listdir("runs/1/images") == ["scene_00.png"]
    cli(*RUN, photos, "--resume")
    cli(*RUN, photos)
    assert snapshot("runs/1") == snapshot("runs/2")


def test_resume_takes_new_files_at_the_end_only(cli, refused, photos, place):
    cli(*RUN, photos, "--format", "yolo")
    place("photos/z.png")
    cli(*RUN, photos, "--resume")
    assert len(records("runs/1")) == len(os.listdir("runs/1/labels")) == 4
    place("photos/a.png")
    assert "the next input is now a.png" in refused(*RUN, photos, "--resume")


def test_coco_results_score_in_pycocotools(cli, assets):
    images = sorted((assets / "data/coco/images").iterdir())[:12]
    cli("run", *images, "-m", assets / "models/yolov8n_seg_int8.onnx", "--format", "coco", "--no-draw")
    truth = COCO(assets / "data/coco/instances.json")
    results = truth.loadRes("runs/1/coco.json")
    evaluation = COCOeval(truth, results, "bbox")
    evaluation.params.imgIds = [int(path.stem) for path in images]
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    assert evaluation.stats[1] > 0.25
    for result in results.anns.values():
        x, y, width, height = coco_mask.toBbox(result["segmentation"])
        assert x >= result["bbox"][0] - 1 and width <= result["bbox"][2] + 2 and y >= result["bbox"][1] - 1 and height


def test_coco_yolo_and_csv_for_ones_own_classes(cli, photos):
    (photos / "scene_00.png").rename(photos / "=1+1.png")
    cli(*RUN, photos, "--format", "COCO, yolo", "--format", "csv", "--set", 'model.names=["@猫,x"]')
    total = sum(len(record["detections"]) for record in records("runs/1"))
    assert len(COCO("runs/1/coco_images.json").loadRes("runs/1/coco.json").anns) == total
    with open("runs/1/detections.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert (len(rows), rows[0]["source"], rows[0]["label"]) == (total, "'=1+1.png", "'@猫,x")
    printed = cli(
        "eval", photos, "--labels", "runs/1/labels", "-m", "circles", "--set", 'model.names=["@猫,x"]', "--json"
    )
    assert json.loads(printed.out)[0]["f1"] == 1


def test_fast_reports_boxes_at_the_sources_size(cli, photos):
    cv2.imwrite("big.jpg", cv2.resize(read_image(photos / "scene_00.png"), (3203, 2401)))
    for flags in ([], ["--fast"]):
        cli(*RUN, "big.jpg", "--no-draw", "--set", "score_threshold=0.7", *flags)
    plain, fast = (records(f"runs/{number}")[0] for number in (1, 2))
    assert (fast["width"], fast["height"]) == (3203, 2401)
    assert (
        min(np.abs(np.subtract(found["box"], plain["detections"][0]["box"])).max() for found in fast["detections"]) < 5
    )
