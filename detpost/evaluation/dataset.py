"""`Dataset`: labelled images with their cached candidates, on which configs are scored."""

import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from detpost.cores import usable_cores
from detpost.detections import Detections, clip_boxes
from detpost.errors import ArgumentError, LabelError
from detpost.evaluation.agreement import check_agreement
from detpost.evaluation.cache import FLOOR, parts_of
from detpost.evaluation.candidates import CandidateSets
from detpost.evaluation.metrics import Matches, match
from detpost.evaluation.similarity import Found, similarities
from detpost.evaluation.threads import map_on_threads
from detpost.evaluation.truth import load_truth
from detpost.pipeline import Pipeline
from detpost.postprocess import Postprocessor, PostprocessSettings
from detpost.progress import Progress, silent
from detpost.proposals import StoredProposer

type PathLike = str | os.PathLike[str]
# A thinned set keeps this many of each source's candidates per image, or per labelled object if that is more.
_CANDIDATES_PER_IMAGE = 1000
_CANDIDATES_PER_OBJECT = 25
_CANDIDATES_PER_DETECTION = 100  # in any other set, with `multi_label`, which can give 100,000 per image
_TIMING_ROUNDS = 3
_HIGH_CUT = 0.1  # a file with no score below this was saved for use, and not for scoring
log = logging.getLogger("detpost")


class Dataset:
    """Making one reads the labels, says what was read, and checks that they fit the detections.

    Args:
        images: a folder of images.
        labels: their labels, in any format that `load_truth` reads.
        pipelines: those that will be scored. They have the same sources.
        cap: the most detections per image that AP counts.
        split: which split of the labels to score.
        trust_labels: skip the check.
        thinned: leave out the weakest candidates of a model that gives thousands, which makes trials fast.
        workers: how many images are worked on at once; by default, one for each core.
        progress: shows how far the models have come.

    Attributes:
        shapes: the `Similarity` of "boxes", and of "masks" and "keypoints" where both sides have them.
        weights: 1 for each image, and 0 for one that could not be read.
        workers: the most threads to work on.
        depth: the most detections per image that a trial keeps.
        sets: the candidates.
    """

    def __init__(
        self,
        images: PathLike,
        labels: PathLike,
        pipelines: Sequence[Pipeline],
        *,
        cap: int = 100,
        split: str | None = None,
        trust_labels: bool = False,
        thinned: bool = False,
        workers: int | None = None,
        progress: Progress = silent,
    ) -> None:
        if cap < 1:
            raise ArgumentError(f"cap must be at least 1, not {cap}")
        first = pipelines[0]
        self.cap = cap
        self.workers = workers or usable_cores()
        self.names = first.names
        subset = all(pipeline.config.classes for pipeline in pipelines)
        self.truth = load_truth(Path(images), Path(labels), self.names, first.traits.class_count, subset, split=split)
        log.info("%s", self.truth.summary)
        first.proposer.check_inputs(item.path for item in self.truth.images)
        _warn_of_cut_files(first)
        self.shapes = similarities(self.truth, first.traits)

        if not all(self.counts(pipeline, np.ones(len(self.truth.images))).any() for pipeline in pipelines):
            raise LabelError(f"{labels}: no labelled object is of the config's `classes`")
        objects = np.diff(self.truth.starts)
        if objects.max() > cap:
            log.warning("an image has %d objects, but AP counts only %d detections; raise --cap", objects.max(), cap)
        # Precision and F1 count every detection, so trials keep more of them than AP needs.
        self.depth = max(cap, 2 * int(objects.max()))
        search_budget = max(_CANDIDATES_PER_IMAGE, int(_CANDIDATES_PER_OBJECT * objects.mean()))
        self.sets = CandidateSets(
            self.truth,
            self.workers,
            progress,
            keep_masks="masks" in self.shapes or any(each.postprocess.needs_masks for each in pipelines),
            budget=search_budget if thinned else _CANDIDATES_PER_DETECTION * self.depth,
            always_thin=thinned,
        )
        self.weights = self.sets.weights
        # An image that fails for one is left out for all. A run with `multi_label` also caches what one without gives.
        for multi_label in (True, False):
            for pipeline in reversed(pipelines):
                if pipeline.config.multi_label == multi_label:
                    self.sets.get(pipeline)
        if not trust_labels:
            self._check_labels(first)

    def _check_labels(self, pipeline: Pipeline) -> None:
        """Hold the labels to what plain NMS keeps of each source."""
        plain = Postprocessor(PostprocessSettings(score_threshold=FLOOR, max_detections=self.depth))
        parts = parts_of(pipeline)
        for source, part in enumerate(parts):
            found: list[Detections | None] = [None] * len(self.weights)
            for number, candidates in self.candidates(pipeline):
                own = candidates if len(parts) == 1 else candidates[candidates.source_ids == source]
                found[number] = plain(own)
            try:
                check_agreement(self.truth, found)
            except LabelError as error:
                if len(parts) == 1:
                    raise
                raise LabelError(f"{part.traits.name}: {error}") from None

    @property
    def unreadable(self) -> int:
        """How many images are left out because they could not be read."""
        return int(np.count_nonzero(self.weights == 0))

    def candidates(self, pipeline: Pipeline) -> Iterator[tuple[int, Detections]]:
        """The number and the candidates of each image that could be read."""
        for number, packed in self.sets.get(pipeline).by_image.items():
            if self.weights[number]:
                yield number, packed.unpack()

    def map[R](self, function: Callable[[Detections], R], pipeline: Pipeline) -> list[tuple[int, R]]:
        """The number of each image that could be read, with `function` of its candidates. It may run on threads."""
        by_image = self.sets.get(pipeline).by_image
        numbers = [number for number in by_image if self.weights[number]]
        workers = 1 if pipeline.postprocess.needs_masks else self.workers  # few images' prototypes stay in memory
        return map_on_threads(lambda number: (number, function(by_image[number].unpack())), numbers, workers)

    def counts(self, pipeline: Pipeline, weights: np.ndarray, shape: str = "boxes") -> np.ndarray:
        """How many objects of each class the pipeline is to find, if each image counts `weights` times."""
        counts = self.shapes[shape].truth.counts(weights)
        wanted = pipeline.postprocess.class_rules(self.names).wanted
        return counts * np.isin(np.arange(len(counts)), wanted) if wanted else counts

    def protocol(self, pipeline: Pipeline) -> Postprocessor:
        """The pipeline's post-processor with the COCO protocol's score threshold in place of its own."""
        own_cap = pipeline.config.max_detections
        cap = self.depth if own_cap is None else min(own_cap, self.depth)
        changes = {"score_threshold": FLOOR, "per_class": {}, "max_detections": cap}
        return pipeline.with_config(pipeline.config.model_copy(update=changes)).postprocess

    def detect(self, pipeline: Pipeline, own_threshold: bool = False) -> Found:
        """Post-process all images, at the protocol's score threshold or at the pipeline's own."""
        postprocess = pipeline.postprocess if own_threshold else self.protocol(pipeline)
        return self.gather(self.map(lambda candidates: postprocess.run(candidates)[0], pipeline))

    def gather(self, by_image: Sequence[tuple[int, Detections]]) -> Found:
        """Join and clip the detections of some images, which are given best first with each image's number."""
        numbers, found = zip(*by_image)
        images = np.repeat(numbers, [len(detections) for detections in found])
        boxes = clip_boxes(np.concatenate([each.boxes for each in found]), self.truth.sizes.take(images, axis=0))
        scores = np.concatenate([each.scores for each in found])
        class_ids = np.concatenate([each.class_ids for each in found])
        return Found(images, boxes, scores, class_ids, by_image)

    def match(self, found: Found, shape: str = "boxes") -> Matches:
        """Match detections with the labels by one of the `shapes`."""
        similarity = self.shapes[shape]
        return match(similarity, found).capped(self.cap, similarity.class_cap(self.cap))

    def trial(self, pipeline: Pipeline, shape: str = "boxes", own_threshold: bool = False) -> Matches:
        """`detect`, then `match`."""
        return self.match(self.detect(pipeline, own_threshold), shape)

    def postprocess_ms(self, pipeline: Pipeline) -> float:
        """The time per image that the pipeline's post-processor takes in a run, measured on a sample."""
        sample = self.sets.sample(pipeline, pipeline.postprocess.floor)
        rounds = []
        for _ in range(_TIMING_ROUNDS):  # the first may load kernels, and any may be interrupted
            start = time.perf_counter()
            for candidates in sample:
                pipeline.postprocess.run(candidates)
            rounds.append(time.perf_counter() - start)
        return 1000 * min(rounds) / max(len(sample), 1)


def _warn_of_cut_files(pipeline: Pipeline) -> None:
    """AP counts weak detections, so a file that was saved at a usual confidence threshold scores too low."""
    for part in parts_of(pipeline):
        if isinstance(part, StoredProposer) and part.lowest_score > _HIGH_CUT:
            problem = f"has no score under {part.lowest_score:.2g}, which lowers its AP"
            log.warning("%s %s; to compare it with a model, save it with --conf 0.001", part.traits.name, problem)
