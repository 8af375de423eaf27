"""`Search`: a greedy search over methods, chains, their parameters, `multi_label` and the sources' weights."""

import itertools
import json
import logging
import typing
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from detpost.errors import ConfigError, DetpostError
from detpost.evaluation.dataset import Dataset
from detpost.evaluation.fitting import collect_examples
from detpost.evaluation.goals import Goal
from detpost.evaluation.metrics import Matches
from detpost.evaluation.thresholds import Tally
from detpost.pipeline import Pipeline
from detpost.postprocess import STAGES, Example, Stage

_MARGIN = 0.06  # over the root of the number of objects: 0.1 AP for 3,600. Chasing less would only fit the noise
_NMS_POINTS = 11
_POINTS = 5  # the values that are tried for any other key
_FINALISTS = 3  # the methods whose keys are searched
_MOST_VARIATIONS = 8  # of one stage's choices
_WEIGHT_FACTORS = (0.5, 2)
_F1_PRICE = 3  # what a point of F1 below the starting config's costs in AP. Such a config could not be written
_NEUTRAL_THRESHOLD = 0.25  # trials replace it. It is high enough to ask for no weak candidates
type Criterion = typing.Literal["worth", "goal", "f1"]
"""The goal's figure less the price of any F1 that is lost for it; that figure alone; or F1 at the best threshold."""


class Recipe(NamedTuple):
    """The keys of a config that a search varies."""

    stages: tuple[Stage, ...]
    multi_label: bool
    weights: tuple[float, ...]

    @staticmethod
    def of(pipeline: Pipeline) -> Recipe:
        """The recipe that a pipeline follows."""
        return Recipe(tuple(pipeline.postprocess.stages), pipeline.config.multi_label, tuple(pipeline.config.weights))

    def with_stages(self, *stages: Stage) -> Recipe:
        """The recipe with another chain."""
        return self._replace(stages=stages)

    def applied_to(self, start: Pipeline) -> Pipeline:
        """The starting pipeline with these keys, and as yet without thresholds of its own. Its filters stay."""
        config = start.config
        filters = [stage for stage in start.postprocess.stages if _is_filter(stage) and stage not in self.stages]
        changes = {"postprocess": [*self.stages, *filters], "score_threshold": _NEUTRAL_THRESHOLD, "per_class": {}}
        if self.multi_label != config.multi_label:
            changes["multi_label"] = self.multi_label
        if list(self.weights) != config.weights:
            config = config.with_weights(self.weights)
        return start.with_config(config.model_copy(update=changes))

    def key(self) -> str:
        """Text that is equal for equal recipes."""
        return json.dumps([[stage.settings() for stage in self.stages], self.multi_label, self.weights])


def varies_multi_label(start: Pipeline) -> bool:
    """Whether `multi_label` can matter, and the user has left it open."""
    has_classes = start.traits.class_count not in (None, 1)
    return bool(start.config.models) and has_classes and "multi_label" not in start.config.model_fields_set


def pipelines_to_load(start: Pipeline) -> list[Pipeline]:
    """The starting pipeline, and those whose candidates a search from it will ask for, with `multi_label` or not."""
    plain = Recipe.of(start).with_stages()
    recipes = [plain, plain._replace(multi_label=True)] if varies_multi_label(start) else [plain]
    return [start, *(recipe.applied_to(start) for recipe in recipes)]


def search_values(stage: Stage, key: str, points: int) -> list[float]:
    """Evenly spaced values in a key's declared range."""
    low, high = stage.declared(key, "search")
    spread = np.linspace(low, high, points).tolist()
    if type(stage).model_fields[key].annotation is int:
        return list(dict.fromkeys(round(value) for value in spread))
    return [float(f"{value:.3g}") for value in spread]


class Search:
    """Each method gives the best recipe of its kind for one subset of the images, which is named by its position.

    A recipe is run once, on all images. The search for a subset sees only the value on that subset.

    Args:
        dataset: the labelled images.
        start: the pipeline whose other keys stay.
        goal: what to maximise.
        shape: what is matched. Masks are slow to build, so boxes stand in for them until a stage is fitted.

    Attributes:
        fitted_kinds: the stages that have a `fit`.
        mask_stages: the suppressing stages that need masks, where masks are scored.
        margin: by how much a recipe must beat a simpler one.
    """

    def __init__(self, dataset: Dataset, start: Pipeline, goal: Goal, shape: str) -> None:
        self.goal = goal
        self._dataset = dataset
        self._start = start
        self._shape = shape
        self._trial_shape = "boxes" if shape == "masks" else shape
        self._values: dict[str, list[dict[str, float]]] = {}
        self._examples: dict[str, dict[int, Example]] = {}
        self._first = Recipe.of(start)
        self._floor = min(dataset.sets.floors(start))
        usable = [kind for kind in STAGES.all().values() if kind.handles_rotated or not start.traits.rotated]
        self._kinds = [kind for kind in usable if not kind.can_fit()]
        self.fitted_kinds = [kind for kind in usable if kind.can_fit()]
        variations = [stage for kind in self._kinds for _, stage in self._variations(kind, needs_masks=True)]
        self.mask_stages = [stage for stage in variations if stage.suppresses and shape == "masks"]
        self.margin = _MARGIN / np.sqrt(max(dataset.counts(start, dataset.weights, shape).sum(), 1))

    def begin(self, subsets: Sequence[np.ndarray], on_trial: Callable[[str], None]) -> None:
        """Set the subsets, each a weight for every image, and who is told of each trial."""
        self._subsets = subsets
        self._counts = [self._dataset.counts(self._start, weights, self._trial_shape) for weights in subsets]
        self._on_trial = on_trial
        returned = self._dataset.trial(self._start, self._trial_shape, own_threshold=True)
        self._start_f1 = [Tally.of(returned, *view).f1 for view in zip(self._counts, subsets)]

    @property
    def trials(self) -> int:
        """How many recipes have been run."""
        return len(self._values)

    def plain_nms(self, subset: int, by: Criterion = "worth") -> Recipe:
        """Hard NMS at its best IoU threshold. An NMS-free model may do best with nothing."""
        nms = STAGES.get("nms")()
        thresholds = sorted(search_values(nms, "iou_threshold", _NMS_POINTS), key=lambda value: abs(value - 0.5))
        stages = [nms.variant({"iou_threshold": threshold}) for threshold in thresholds]
        if self._start.traits.nms_free:
            stages.insert(0, STAGES.get("none")())
        return self._best(subset, [self._first.with_stages(stage) for stage in stages], by)

    def by_masks(self, subset: int) -> Recipe:
        """The first of the `mask_stages`. It builds every candidate's mask, which is too slow to search its keys."""
        return self._first.with_stages(self.mask_stages[0])

    def best_method(self, subset: int) -> Recipe:
        """The best single stage. The starting config's stays unless it is beaten."""
        variations = [stages for kind in self._kinds if kind.suppresses for stages in self._variations(kind)]
        starts = [self._best(subset, map(self._first.with_stages, stages)) for stages in variations]
        finalists = sorted(starts, key=lambda recipe: -self._value(recipe, subset))[:_FINALISTS]
        options = [self.plain_nms(subset), *(self._refine(recipe, subset) for recipe in finalists)]
        own = [stage for stage in self._first.stages if not _is_filter(stage)]
        if len(own) == 1 and not own[0].can_fit():
            options.insert(0, self._first.with_stages(_above(self._floor, own[0])))
        return self._best(subset, options)

    def best_chain(self, subset: int) -> Recipe:
        """That, followed by each refining stage that helps."""
        recipe = self.best_method(subset)
        for kind in self._kinds:
            if kind.suppresses:
                continue
            longer = [recipe.with_stages(*recipe.stages, stage) for each in self._variations(kind) for stage in each]
            best = self._best(subset, [recipe, *longer])
            if best is not recipe:
                recipe = self._refine(best, subset)
        return recipe

    def with_multi_label(self, subset: int) -> Recipe:
        """That, with `multi_label` if it helps."""
        recipe = self.best_chain(subset)
        if not varies_multi_label(self._start):
            return recipe
        multi = self._with_raised_floors(recipe._replace(multi_label=True))
        if self.goal.name == "ap":  # further candidates, ranked low, can hardly be overfitted, so no margin is asked
            return multi if self._value(multi, subset, "goal") > self._value(recipe, subset, "goal") else recipe
        return self._best(subset, [recipe, multi])

    @property
    def varies_weights(self) -> bool:
        """Whether there are several models or files to weigh."""
        return len(self._first.weights) > 1

    def with_weights(self, subset: int) -> Recipe:
        """That, with each source's weight halved or doubled where it helps."""
        recipe = self.with_multi_label(subset)
        for source in range(len(recipe.weights) if self.varies_weights else 0):
            before, own, after = recipe.weights[:source], recipe.weights[source], recipe.weights[source + 1 :]
            options = [recipe._replace(weights=(*before, own * factor, *after)) for factor in _WEIGHT_FACTORS]
            recipe = self._best(subset, [recipe, *options])
        return recipe

    def for_f1(self, subset: int) -> Recipe:
        """That with only its first stage, whose keys are chosen for F1."""
        stages = self._refine(self.best_method(subset), subset, by="f1").stages
        return self._with_raised_floors(self.with_weights(subset).with_stages(*stages))

    def with_fitted(self, kind: type[Stage], choose: Callable[[int], Recipe], subset: int) -> Recipe:
        """A chosen recipe, and then a stage that is fitted on the subset. One that suppresses replaces the chain."""
        recipe = choose(subset)
        before = recipe.with_stages() if kind.suppresses else recipe
        self._on_trial(f"fitting {kind.method}")
        if before.key() not in self._examples:
            self._examples.clear()  # they are large, so only the last are kept
            self._examples[before.key()] = collect_examples(self._dataset, before.applied_to(self._start), self._shape)
        examples = [each for number, each in self._examples[before.key()].items() if self._subsets[subset][number]]
        try:
            fitted = kind.parse({}).fit(examples)
        except Exception as error:  # it may be someone else's code
            raise DetpostError(f"fitting the stage {kind.method!r} failed: {type(error).__name__}: {error}") from error
        return recipe if fitted is None else before.with_stages(*before.stages, fitted)

    def _with_raised_floors(self, recipe: Recipe) -> Recipe:
        floor = min(self._dataset.sets.floors(recipe.applied_to(self._start)))
        return recipe.with_stages(*(_above(floor, stage) for stage in recipe.stages))

    def _refine(self, recipe: Recipe, subset: int, by: Criterion = "worth") -> Recipe:
        """One pass over the keys of the last stage."""
        *before, last = recipe.stages
        for key in last.searched_keys():
            stages = [recipe.stages[-1].variant({key: value}) for value in search_values(last, key, _POINTS)]
            recipe = self._best(subset, [recipe, *(recipe.with_stages(*before, stage) for stage in stages)], by)
        return recipe

    def _best(self, subset: int, recipes: Iterable[Recipe], by: Criterion = "worth") -> Recipe:
        """The first recipe, unless another beats it by the margin."""
        options = list(recipes)
        values = [self._value(recipe, subset, by) for recipe in options]
        return options[np.argmax(values)] if max(values) > values[0] + self.margin else options[0]

    def _value(self, recipe: Recipe, subset: int, by: Criterion = "worth") -> float:
        key = recipe.key()
        if key not in self._values:
            self._on_trial(" + ".join(map(str, recipe.stages)))
            try:
                matches = self._dataset.trial(recipe.applied_to(self._start), self._trial_shape)
            except DetpostError as error:
                logging.getLogger("detpost").warning("%s; it is left out", error)
                self._values[key] = [{}] * len(self._subsets)
            else:
                self._values[key] = [self._judge(matches, each) for each in range(len(self._subsets))]
        return self._values[key][subset].get(by, -np.inf)

    def _judge(self, matches: Matches, subset: int) -> dict[str, float]:
        """A trial's value on one subset, by each criterion."""
        view = (matches, self._counts[subset], self._subsets[subset])
        value = self.goal.search_value(*view)
        if self.goal.name != "ap":
            return {"worth": value, "goal": value}
        f1 = Goal("f1").search_value(*view)
        return {"worth": value - _F1_PRICE * max(self._start_f1[subset] - f1, 0), "goal": value, "f1": f1}

    def _variations(self, kind: type[Stage], needs_masks: bool = False) -> Iterator[tuple[Stage, Stage]]:
        """For each combination of a stage's choices: its default numbers, and those in the middle of their ranges."""
        choices = {
            key: typing.get_args(field.annotation)
            for key, field in kind.model_fields.items()
            if typing.get_origin(field.annotation) is typing.Literal
        }
        for combination in itertools.islice(itertools.product(*choices.values()), _MOST_VARIATIONS):
            try:
                stage = _above(self._floor, kind.parse(dict(zip(choices, combination))))
                ranges = {key: search_values(stage, key, 3) for key in stage.searched_keys()}
                middle = stage.variant({key: values[len(values) // 2] for key, values in ranges.items()})
            except ConfigError:  # a key with no default, or choices that do not go together
                continue
            if stage.needs_masks == needs_masks and (kind.suppresses or ranges or choices):
                yield stage, middle


def _is_filter(stage: Stage) -> bool:
    """Whether a stage says what the user wants, as a region does: it has nothing to suppress, search or fit."""
    return not (stage.suppresses or stage.searched_keys() or stage.can_fit())


def _above(floor: float, stage: Stage) -> Stage:
    """The stage with its `min_score` raised to the thinned candidates' floor, so that it sees the same in a run."""
    min_score = getattr(stage, "min_score", None)
    return stage.variant({"min_score": floor}) if isinstance(min_score, float) and min_score < floor else stage
