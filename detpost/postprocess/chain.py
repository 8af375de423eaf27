"""Running a recipe: admit candidates, apply the stages, then the threshold and the cap."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from detpost.detections import Detections
from detpost.errors import ArgumentError, ConfigError, DetpostError
from detpost.ops.audit import BELOW_FLOOR, FLIPPED, NOT_FINITE, OUT_OF_RANGE, UNSORTED, audit
from detpost.postprocess.recipe import Recipe, class_ids
from detpost.postprocess.stage import Context, Stage, parse_stage


class Postprocessor:
    """Candidates in, detections out, best first. One instance may be shared between threads."""

    def __init__(self, recipe: Recipe, where: str = "config") -> None:
        self.recipe, self._where = recipe, where
        self.stages = [parse_stage("nms")] if recipe.postprocess is None else recipe.postprocess
        variants = [stage.variant(changes) for stage in self.stages for changes in stage.per_class.values()]
        self._lowest = min([recipe.score_threshold, *(each.score_threshold for each in recipe.per_class.values())])
        self.floor = min([self._lowest, *(each.floor for each in self.stages + variants if each.floor is not None)])
        self._is_final = self.floor == self._lowest and bool(self.stages) and all(stage.ranks for stage in self.stages)
        self._plan: _Plan | None = None

    def __call__(self, candidates: Detections) -> Detections:
        detections, dropped = self.run(candidates)
        if dropped:
            logging.getLogger("detpost").warning("dropped %d candidates with a NaN or infinite value", dropped)
        return detections

    def __str__(self) -> str:
        return " + ".join(map(str, self.stages)) or "none"

    def check(self, names: tuple[str, ...], rotated: bool) -> "_Plan":
        """Look up the classes that the recipe names, and refuse stages that cannot handle the boxes."""
        plan = self._plan
        if plan is None or (plan.names is not names and plan.names != names):
            self._plan = plan = _Plan(self.recipe, self.stages, names, self._where)
        for stage in self.stages if rotated else ():
            if not stage.handles_rotated:
                raise ConfigError(f"{self._where}: {stage.method} cannot handle rotated boxes; use nms or soft_nms")
        return plan

    def grouped(self, detections: Detections) -> Detections:
        """The detections with `groups` that follow the recipe's `class_groups`."""
        return detections.replace(group_ids=self.check(detections.names, False).group_ids(detections.class_ids))

    def run(self, candidates: Detections) -> tuple[Detections, int]:
        """The detections, and how many candidates were dropped for a NaN or infinite value."""
        if not isinstance(candidates, Detections):
            raise ArgumentError(f"expected detpost.Detections(boxes, scores, class_ids), not {type(candidates)}")
        plan, dropped = self.check(candidates.names, candidates.rotated is not None), 0
        if flags := audit(candidates.boxes, candidates.scores, self.floor) & ~UNSORTED:
            candidates, dropped = _admit(candidates, flags, self.floor)
        if plan.groups is not None:
            candidates = self.grouped(candidates)
        detections = candidates if plan.wanted is None else candidates[np.isin(candidates.class_ids, plan.wanted)]
        context = Context(candidates, self.floor, self.recipe.inclusive)
        for stage, variants in plan.stages:
            detections = (
                _apply_per_class(stage, variants, detections, context)
                if variants
                else _apply(stage, detections, context)
            )
        if plan.thresholds or (
            not self._is_final and audit(detections.boxes, detections.scores, self._lowest) & ~FLIPPED
        ):
            scores = detections.scores
            limits = _look_up(plan.thresholds, detections.class_ids, self.recipe.score_threshold)
            keep = np.flatnonzero((scores > limits.astype(scores.dtype)) & _finite(detections))
            detections = detections[keep[np.lexsort((detections.rows[keep], -scores[keep]))]]
        if self.recipe.max_detections is not None and len(detections) > self.recipe.max_detections:
            detections = detections[: self.recipe.max_detections]
        return detections if plan.groups is None else detections.replace(group_ids=None), dropped


class _Plan:
    """A recipe with its class names turned into ids."""

    def __init__(self, recipe: Recipe, stages: list[Stage], names: tuple[str, ...], where: str) -> None:
        def by_id(key: str, values: Mapping[str, Any]) -> dict[int, Any]:
            return {i: value for name, value in values.items() for i in class_ids(name, names, f"{where}: {key}")}

        self.names, self._agnostic = names, recipe.agnostic
        self.wanted = list(by_id("classes", dict.fromkeys(recipe.classes))) if recipe.classes else None
        self.thresholds = {i: each.score_threshold for i, each in by_id("per_class", recipe.per_class).items()}
        self.groups: dict[int, int] | None = {} if recipe.class_groups else None
        for group in [] if recipe.agnostic else recipe.class_groups:
            members = by_id("class_groups", dict.fromkeys(group))
            assert self.groups is not None
            if twice := members.keys() & self.groups.keys():
                raise ConfigError(f"{where}: class_groups: class {min(twice)} is in two groups; join them")
            self.groups |= dict.fromkeys(members, min(members, default=0))
        self.stages: list[tuple[Stage, dict[int, Stage]]] = []
        for stage in stages:
            variants: dict[int, Stage] = {}
            for i, changes in by_id(f"{stage.method}.per_class", stage.per_class).items():
                variant = stage.variant(changes)
                if variants.setdefault(int(self.group_ids(np.array([i]))[0]), variant) != variant:
                    problem = "classes of one group suppress each other, so they need the same values"
                    raise ConfigError(f"{where}: {stage.method}.per_class: {problem}")
            self.stages.append((stage, variants))

    def group_ids(self, ids: np.ndarray) -> np.ndarray:
        return np.zeros_like(ids) if self._agnostic else _look_up(self.groups or {}, ids, ids)


def _look_up(table: Mapping[int, float], ids: np.ndarray, default: Any) -> np.ndarray:
    if not table:
        return np.asarray(default)
    keys, values = map(np.array, zip(*sorted(table.items())))
    found = np.searchsorted(keys, ids).clip(max=len(keys) - 1)
    return np.where(keys[found] == ids, values[found], default)


def _finite(detections: Detections) -> np.ndarray:
    return np.isfinite(detections.boxes).all(1) & np.isfinite(detections.scores)


def _admit(candidates: Detections, flags: int, floor: float) -> tuple[Detections, int]:
    keep, dropped = candidates.scores > floor, 0
    if flags & NOT_FINITE:
        finite = _finite(candidates)
        keep, dropped = keep & finite, int((~finite).sum())
    if flags & (NOT_FINITE | BELOW_FLOOR):
        candidates = candidates[keep.nonzero()[0]]
    if flags & FLIPPED:
        candidates = candidates.replace(boxes=np.sort(candidates.boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4))
    if flags & OUT_OF_RANGE:
        candidates = candidates.replace(boxes=candidates.boxes.astype(np.float64))
    return candidates, dropped


def _apply(stage: Stage, detections: Detections, context: Context) -> Detections:
    try:
        result = stage.apply(detections, context)
    except DetpostError:
        raise
    except Exception as error:  # a plug-in may fail in any way
        raise DetpostError(f"the stage {stage.method!r} failed: {type(error).__name__}: {error}") from error
    if not isinstance(result, Detections):
        raise DetpostError(f"the stage {stage.method!r} must return Detections, not {type(result).__name__}")
    return result


def _apply_per_class(stage: Stage, variants: dict[int, Stage], detections: Detections, context: Context) -> Detections:
    groups = detections.groups
    present = variants.keys() & set(groups.tolist())
    parts = [_apply(variants[group], detections[groups == group], context) for group in sorted(present)]
    joined = Detections.concatenate([_apply(stage, detections[~np.isin(groups, list(present))], context), *parts])
    return joined[np.lexsort((joined.rows, -joined.scores))]
