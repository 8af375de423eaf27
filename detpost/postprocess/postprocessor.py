"""`Postprocessor`: admit candidates, apply the stages, then the score threshold and the cap."""

import logging
from collections.abc import Sequence

import numpy as np

from detpost.detections import Detections
from detpost.errors import ArgumentError, ConfigError, DetpostError
from detpost.ops.audit import BELOW_FLOOR, FLIPPED, NOT_FINITE, UNSORTED, audit, with_ordered_corners
from detpost.postprocess.class_rules import ClassRules
from detpost.postprocess.settings import PostprocessSettings
from detpost.postprocess.stage import Context, Source, Stage, parse_stage

_TO_CLEAN = NOT_FINITE | BELOW_FLOOR | FLIPPED  # candidates may come in any order
_TO_RANK = NOT_FINITE | BELOW_FLOOR | UNSORTED  # what the last stage may have left undone


def default_stages(*, nms_free: bool = False, source_count: int = 1) -> list[Stage]:
    """The stages of a config that names none."""
    if source_count > 1:
        return [parse_stage("wbf")]
    return [parse_stage("none" if nms_free else "nms")]


def warn_of_dropped(count: int) -> None:
    """Log that some candidates held a NaN or an infinity."""
    logging.getLogger("detpost").warning("dropped %d candidates with a NaN or infinite value", count)


class Postprocessor:
    """Call it with candidates to get detections, best first. One instance may be shared between threads.

    Args:
        settings: the stages, thresholds and classes.
        origin: the config's name, for messages.
        nms_free: whether the candidates are free of duplicates already, which decides the default stage.
        sources: the models, files or flips that the candidates come from.

    Attributes:
        stages: what it applies, in order.
        floor: the score that a candidate must exceed to be of any use. It is the lowest score threshold, or less
            if a stage learns from weak candidates.
        needs_masks: whether a stage works only on candidates that have masks.
    """

    def __init__(
        self,
        settings: PostprocessSettings,
        origin: str = "config",
        *,
        nms_free: bool = False,
        sources: Sequence[Source] = (),
    ) -> None:
        self.settings = settings
        self.sources = tuple(sources)
        self._origin = origin
        self._rules: ClassRules | None = None
        if settings.postprocess is None:
            self.stages = default_stages(nms_free=nms_free, source_count=max(len(sources), 1))
        else:
            self.stages = settings.postprocess

        class_thresholds = [own.score_threshold for own in settings.per_class.values()]
        self._lowest_threshold = min([settings.score_threshold, *class_thresholds])
        variants = [stage.variant(changes) for stage in self.stages for changes in stage.per_class.values()]
        stage_floors = [stage.floor for stage in self.stages + variants if stage.floor is not None]
        self.floor = min([self._lowest_threshold, *stage_floors])
        self._mask_stages = [stage for stage in self.stages + variants if stage.needs_masks]
        self.needs_masks = bool(self._mask_stages)
        all_sorted = bool(self.stages) and all(stage.returns_sorted for stage in self.stages)
        self._stages_apply_threshold = all_sorted and self.floor == self._lowest_threshold

    def __call__(self, candidates: Detections) -> Detections:
        """The detections that remain of the candidates."""
        detections, dropped = self.run(candidates)
        if dropped:
            warn_of_dropped(dropped)
        return detections

    def __str__(self) -> str:
        return " + ".join(map(str, self.stages)) or "none"

    def class_rules(self, names: tuple[str, ...]) -> ClassRules:
        """The settings' classes, looked up in these names. An unknown class is a ConfigError."""
        rules = self._rules
        if rules is None or (rules.names is not names and rules.names != names):
            rules = self._rules = ClassRules(self.settings, self.stages, names, self._origin)
        return rules

    def check_rotated(self) -> None:
        """Raise a ConfigError unless every stage can handle rotated boxes."""
        for stage in self.stages:
            if not stage.handles_rotated:
                raise ConfigError(f"{self._origin}: {stage.method} cannot handle rotated boxes; use nms or soft_nms")

    def check_without_masks(self) -> None:
        """Raise a ConfigError unless every stage can work on candidates that have no masks."""
        if self.needs_masks:
            problem = f"the stage `{self._mask_stages[0]}` needs masks, and this model or these detections have none"
            raise ConfigError(f"{self._origin}: {problem}; use a segmentation model, or `overlap: iou`")

    def run(self, candidates: Detections) -> tuple[Detections, int]:
        """The detections, and how many candidates were dropped for a NaN or infinite value."""
        if not isinstance(candidates, Detections):
            raise ArgumentError(f"expected detpost.Detections(boxes, scores, class_ids), not {type(candidates)}")
        rules = self.class_rules(candidates.names)
        if candidates.rotated is not None:
            self.check_rotated()
        if self.needs_masks and len(candidates) and candidates.masks is None and candidates.mask_logits is None:
            self.check_without_masks()
        dropped = 0
        faults = audit(candidates.boxes, candidates.scores, self.floor) & _TO_CLEAN
        if faults:
            candidates, dropped = _clean(candidates, faults, self.floor)
        if rules.groups is not None:
            candidates = candidates.with_class_groups(rules.groups)

        detections = rules.of_wanted_classes(candidates)
        stages_left = len(rules.stages)
        for stage, variants in rules.stages:
            stages_left -= 1
            score_threshold = self.floor if stages_left else self._lowest_threshold
            # On a few dozen boxes, Context's own constructor would be a thirtieth of this whole call.
            fields = candidates, self.floor, self.settings.inclusive, self.sources, score_threshold
            context = tuple.__new__(Context, fields)
            if variants:
                detections = _apply_per_group(stage, variants, detections, context)
            else:
                detections = _apply(stage, detections, context)

        if rules.thresholds or not self._stages_apply_threshold:
            detections = self._apply_threshold(detections, rules)
        cap = self.settings.max_detections
        if cap is not None and len(detections) > cap:
            detections = detections.take(np.arange(cap))  # a slice would keep the rest in memory
        if rules.groups is not None:
            detections = detections.with_class_groups(None)
        return detections, dropped

    def _apply_threshold(self, detections: Detections, rules: ClassRules) -> Detections:
        """The finite detections above their class's score threshold, best first."""
        faults = audit(detections.boxes, detections.scores, self._lowest_threshold) & _TO_RANK
        if faults & NOT_FINITE:
            return detections[rules.passes(detections) & _is_finite(detections)].best_first()
        if faults == BELOW_FLOOR and not rules.thresholds:  # the weak ones are the last
            return detections[: np.count_nonzero(rules.passes(detections))]
        if faults & BELOW_FLOOR or rules.thresholds:
            detections = detections.take(rules.passes(detections).nonzero()[0])
        return detections.best_first() if faults & UNSORTED else detections


def _is_finite(detections: Detections) -> np.ndarray:
    return np.isfinite(detections.boxes).all(axis=1) & np.isfinite(detections.scores)


def _clean(candidates: Detections, faults: int, floor: float) -> tuple[Detections, int]:
    """The candidates as every stage may expect them: finite, above the floor, and with their corners in order.

    `faults` are what `audit` found. Also returns how many candidates were not finite.
    """
    dropped = 0
    if faults & NOT_FINITE:
        finite = _is_finite(candidates)
        dropped = len(candidates) - int(finite.sum())
        candidates = candidates[np.flatnonzero(finite)]
    if faults & BELOW_FLOOR:
        candidates = candidates[np.flatnonzero(candidates.scores > floor)]
    if faults & FLIPPED:
        candidates = candidates.replace(boxes=with_ordered_corners(candidates.boxes))
    return candidates, dropped


def _apply(stage: Stage, detections: Detections, context: Context) -> Detections:
    """Run one stage, which may be someone else's code."""
    try:
        result = stage.apply(detections, context)
    except DetpostError:
        raise
    except Exception as error:
        raise DetpostError(f"the stage {stage.method!r} failed: {type(error).__name__}: {error}") from error
    if not isinstance(result, Detections):
        raise DetpostError(f"the stage {stage.method!r} must return Detections, not {type(result).__name__}")
    return result.with_metadata_of(detections)


def _apply_per_group(stage: Stage, variants: dict[int, Stage], detections: Detections, context: Context) -> Detections:
    """Run each group that has values of its own through its variant of the stage, and the rest through the stage."""
    groups = detections.groups
    is_plain = np.ones(len(groups), bool)
    parts = []
    for group, variant in variants.items():
        rows = (groups == group).nonzero()[0]
        if len(rows):
            is_plain[rows] = False
            parts.append(_apply(variant, detections.take(rows), context))
    return Detections.concatenate([_apply(stage, detections[is_plain], context), *parts]).best_first()
