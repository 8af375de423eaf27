"""What each method and `tune` gain on COCO photos, and what that costs: python benchmarks/accuracy.py

Candidates come from the cache, so only the first run waits for the models.
"""

import functools
import itertools
import json
import logging
import re

import numpy as np
from common import (
    ASSETS,
    COCO,
    LABELS,
    PHOTOS,
    YOLOX,
    command,
    duration,
    installed,
    linked,
    new_folder,
    ours,
    table,
)
from timer import seconds

import detpost
from detpost.config import PRESETS
from detpost.detector.names import COCO_IDS
from detpost.evaluation.dataset import Dataset
from detpost.evaluation.goals import average_precision

MODELS = ["yolox_nano", "yolov8n_int8", "nanodet_m_416"]
HALVES = [tuple(PHOTOS[0::2]), tuple(PHOTOS[1::2])]
NMS_THRESHOLDS = [step / 20 for step in range(8, 17)]
SAMPLE_SIZES = {20: 10, 50: 5}  # and how many samples of each size are drawn


def model_files(models):
    """The files of models in the assets."""
    return [ASSETS / "models" / f"{model}.onnx" for model in models]


@functools.cache
def labels_of(photos):
    """A COCO file with the labels of some of the photos."""
    coco = json.loads(LABELS.read_text())
    names = {path.name for path in photos}
    images = [image for image in coco["images"] if image["file_name"] in names]
    ids = {image["id"] for image in images}
    annotations = [each for each in coco["annotations"] if each["image_id"] in ids]
    path = new_folder() / "labels.json"
    path.write_text(json.dumps(coco | {"images": images, "annotations": annotations}))
    return path


def loaded(models, *, thinned=False, **keys):
    """A data set, and the pipeline whose candidates it holds."""
    pipeline = detpost.Pipeline.from_config(keys, model_files(models), threads=1)
    return Dataset(COCO, LABELS, [pipeline], thinned=thinned, trust_labels=True), pipeline


def weights_of(dataset, photos):
    """1 for each of the data set's images that is among the photos."""
    names = {path.name for path in photos}
    return np.array([item.name in names for item in dataset.truth.images], float)


def ap(dataset, matches, photos=PHOTOS):
    """COCO AP on some of the photos, in percent."""
    weights = weights_of(dataset, photos)
    return 100 * average_precision(matches, dataset.truth.counts(weights), weights)


def ap_with(dataset, pipeline, stages, photos=PHOTOS):
    """The AP of a pipeline with other stages."""
    return ap(dataset, dataset.trial(pipeline.with_settings(postprocess=stages)), photos)


def best_nms(dataset, pipeline, photos=PHOTOS):
    """The AP of hard NMS at its best IoU threshold, and that threshold."""
    return max((ap_with(dataset, pipeline, {"iou_threshold": iou}, photos), iou) for iou in NMS_THRESHOLDS)


def gains():
    """Each preset against the best hard NMS."""
    columns = []
    for model in MODELS:
        dataset, pipeline = loaded([model])
        best, threshold = best_nms(dataset, pipeline)
        presets = [ap_with(dataset, pipeline, detpost.load_postprocessor(preset).stages) for preset in PRESETS]
        columns.append([f"{best:.2f} at IoU {threshold}", *(f"{value - best:+.2f}" for value in presets)])
    titles = ["hard NMS at its best threshold", *(f"`{preset}`" for preset in PRESETS)]
    table("AP of each preset against the best hard NMS", ["preset", *MODELS], zip(titles, *columns))


def tuned_and_scored(models, keys, chosen, others):
    """Tune on some photos. Returns the tuning, and the scores of the starting and the written config on others."""
    result = detpost.tune(COCO, labels_of(chosen), model_files(models), keys)
    *_, start, written = detpost.evaluate(COCO, labels_of(others), model_files(models), [keys, result.config])
    return result, start, written


def tuning_rows(model):
    """What `tune` gains for one model. The best hard NMS takes its threshold from the photos that are scored."""
    result = detpost.tune(COCO, LABELS, model_files([model]))
    trials = [("520, cross-validated", PHOTOS, result, result.rows[0], result.chosen)]
    for chosen, others in itertools.permutations(HALVES):
        trials.append(("260, after tuning on the others", others, *tuned_and_scored([model], {}, chosen, others)))
    dataset, pipeline = loaded([model])
    for title, photos, result, start, written in trials:
        best, _ = best_nms(dataset, pipeline, photos)
        gain = f"**{100 * written.ap - best:+.2f}**"
        f1 = f"{100 * start.f1:.1f} to {100 * written.f1:.1f}"
        yield [model, title, f"{best:.2f}", gain, f1, result.chosen.description]


def tuning():
    """`tune` against the best hard NMS."""
    heading = ["model", "photos", "AP of the best hard NMS", "gain of `tune`", "F1", "`tune` chose"]
    table("`tune` for one model", heading, (row for model in MODELS for row in tuning_rows(model)))


def small_samples():
    """Whether tuning on a few photos does harm on the others."""
    rng = np.random.default_rng(0)
    rows = []
    for size, count in SAMPLE_SIZES.items():
        changes = []
        for _ in range(count):
            shuffled = [PHOTOS[position] for position in rng.permutation(len(PHOTOS))]
            result, start, written = tuned_and_scored(MODELS[:1], {}, tuple(shuffled[:size]), tuple(shuffled[size:]))
            if result.chosen is not result.rows[0]:
                changes.append([100 * (written.ap - start.ap), 100 * (written.f1 - start.f1)])
        spans = [f"{min(own):+.2f} to {max(own):+.2f}" for own in zip(*changes)]
        rows.append([size, f"{count - len(changes)} of {count}", *(spans or ["", ""])])
    heading = ["photos", "the starting config stayed", "otherwise, change in AP", "change in F1"]
    table("`tune` on a few photos with YOLOX-nano, scored on the rest of the 520", heading, rows)


def costs():
    """The time that a tuned chain, a trial and a whole search take."""
    tuned = detpost.tune(COCO, LABELS, YOLOX)
    share = tuned.chosen.postprocess_ms / tuned.model_ms
    rows = [["the tuned chain at its own threshold", f"**{share:.1%}** of inference on one thread"]]

    printed = command("run", COCO, "-m", YOLOX, "--no-draw")[2]
    one_pass = len(PHOTOS) / float(re.search(r"([\d.]+) images/s", printed)[1])
    dataset, base = loaded(MODELS[:1])
    chains = {f"`{name}`": detpost.load_postprocessor(name).stages for name in ("nms", "soft_nms", "cp_cluster")}
    chains["the tuned chain"] = tuned.chosen.pipeline.postprocess.stages
    for title, stages in chains.items():
        trial = ours([functools.partial(ap_with, dataset, base, stages)])
        speed = f"**{one_pass / trial:.0f}x** faster than running the model"
        rows.append([f"a trial of {title}, with its AP", f"{duration(trial)}, {speed}"])

    flags = ["-m", YOLOX, "--overwrite"]
    whole = command("tune", COCO, "--labels", LABELS, *flags, DETPOST_CACHE=str(new_folder()))[0]
    passes = f"**{whole / one_pass:.1f}** passes of the model"
    rows.append(["the whole `tune` command, with nothing cached", f"{duration(whole)}, {passes}"])
    folder = ten_times_over()
    elapsed, peak, _ = command("tune", folder, "--labels", folder / "labels.json", *flags)
    rows.append(["`tune` on the photos ten times over, cached", f"{duration(elapsed)}, **{peak:.0f} MB**"])
    if installed("hotcoco"):
        rows.append(["matching and AP alone", against_hotcoco(dataset, base)])
    table("The cost of evidence, with YOLOX-nano on the 520 photos", ["job", "result"], rows)


def ten_times_over():
    """A folder of 5,200 links to the photos, with labels.json."""
    total = 10 * len(PHOTOS)
    folder = linked(PHOTOS, total)
    coco = json.loads(LABELS.read_text())
    positions = {image["id"]: PHOTOS.index(COCO / image["file_name"]) for image in coco["images"]}
    images = [{"id": number, "file_name": f"{number:06d}.jpg"} for number in range(total)]
    annotations = [
        each | {"image_id": first + positions[each["image_id"]]}
        for first in range(0, total, len(PHOTOS))
        for each in coco["annotations"]
    ]
    (folder / "labels.json").write_text(json.dumps(coco | {"images": images, "annotations": annotations}))
    return folder


def against_hotcoco(dataset, pipeline):
    """The time of matching and AP, and how many times as long hotcoco takes."""
    import hotcoco

    found = dataset.detect(pipeline)
    image_ids = np.array([int(item.name.removesuffix(".jpg")) for item in dataset.truth.images])
    category_ids = np.array(list(COCO_IDS.values()))
    xywh = detpost.Detections(found.boxes, found.scores).xywh
    results = np.column_stack([image_ids[found.images], xywh, found.scores, category_ids[found.class_ids]])
    truth = hotcoco.COCO(str(LABELS))

    def theirs():
        evaluation = hotcoco.COCOeval(truth, truth.load_res(results), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()

    own = ours([lambda: ap(dataset, dataset.match(found))])
    return f"{duration(own)}, {seconds([theirs]) / own:.1f}x hotcoco"


ACCURACY_SECTIONS = [tuning, small_samples, gains]  # their figures do not depend on the machine or its load
SECTIONS = [costs]

if __name__ == "__main__":
    logging.getLogger("detpost").setLevel(logging.ERROR)
    for section in ACCURACY_SECTIONS:
        section()
