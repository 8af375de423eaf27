"""Cross-validation: the figures of a way to choose a config, on images that played no part in the choice."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from detpost.errors import LabelError
from detpost.evaluation.dataset import Dataset
from detpost.evaluation.goals import Goal, average_precision
from detpost.evaluation.metrics import Matches
from detpost.evaluation.search import Recipe
from detpost.evaluation.threads import map_on_threads
from detpost.evaluation.thresholds import Tally, Thresholds
from detpost.pipeline import Pipeline

FOLDS = 5
RESAMPLES = 400
FEWEST_IMAGES = 10
_TRIALS_IN_MEMORY = FOLDS + 1  # the recipes of one row


class Outcome(NamedTuple):
    """One row's config, and its held-out figures."""

    pipeline: Pipeline
    """As chosen and fitted on all images."""
    tally: Tally
    resampled: dict[str, np.ndarray]
    """By "ap", "f1", "precision" and "recall": the figure on the images as they are, and then on each resample."""

    def figure(self, name: str) -> float:
        """One of the figures on the images as they are."""
        return float(self.resampled[name][0])

    def gain(self, other: Outcome, name: str) -> tuple[float, float, float]:
        """By how much a figure is above another outcome's, and the ends of a 95% interval for that."""
        gains = self.resampled[name] - other.resampled[name]
        low, high = np.quantile(gains[1:], [0.025, 0.975])
        return float(gains[0]), float(low), float(high)


class Validation:
    """Splits the images into folds, and resamples them for a paired bootstrap.

    Attributes:
        subsets: the image weights to choose by: all but each of the folds in turn, and last all images.
    """

    def __init__(self, dataset: Dataset, start: Pipeline, goal: Goal, shape: str, seed: int) -> None:
        usable = np.flatnonzero(dataset.weights)
        if len(usable) < FEWEST_IMAGES:
            raise LabelError(f"tuning needs at least {FEWEST_IMAGES} labelled images, and there are {len(usable)}")
        self._dataset = dataset
        self._start = start
        self._goal = goal
        self._shape = shape
        self._trials: dict[str, Matches] = {}
        self._outcomes: dict[str, Outcome] = {}

        everything = dataset.weights.copy()
        rng = np.random.default_rng(seed)
        self._folds = np.zeros(len(everything), int)
        self._folds[usable] = rng.permutation(len(usable)) % FOLDS
        self.subsets = [everything * (self._folds != fold) for fold in range(FOLDS)] + [everything]
        self._samples = resamples(everything, rng)
        self._sample_counts = np.array([dataset.counts(start, weights, shape) for weights in self._samples])

    def of_start(self) -> Outcome:
        """The starting config, with the thresholds that it has. Nothing is chosen, so nothing need be held out."""
        returned = self._dataset.trial(self._start, self._shape, own_threshold=True)
        return self._outcome(self._start, self._trial(Recipe.of(self._start)), returned)

    def of_recipes(self, recipes: Sequence[Recipe]) -> Outcome:
        """The recipes that were chosen on each of the `subsets`, with thresholds that are fitted on the same."""
        key = repr([recipe.key() for recipe in recipes])
        if key in self._outcomes:
            return self._outcomes[key]
        ranked = []
        returned = []
        for fold, recipe in enumerate(recipes[:FOLDS]):
            matches = self._trial(recipe)
            held_out = self._folds[matches.images] == fold
            returned.append(self._thresholds(recipe, fold).apply(matches.where(held_out)))
            ranked.append(_with_ranks_for_scores(matches).where(held_out))
        pooled = Matches.concatenate(ranked)
        if len({recipe.key() for recipe in recipes[:FOLDS]}) == 1:  # the folds' order must not decide ties
            pooled = self._trial(recipes[0])
        self._outcomes[key] = self._outcome(self._final(recipes[-1]), pooled, Matches.concatenate(returned))
        return self._outcomes[key]

    def tally_on_all(self, pipeline: Pipeline) -> Tally:
        """What `eval` finds for a pipeline on these images, at its own thresholds."""
        returned = self._dataset.trial(pipeline, self._shape, own_threshold=True)
        return Tally.of(returned, self._sample_counts[0], self._samples[0])

    def _trial(self, recipe: Recipe) -> Matches:
        key = recipe.key()
        if key not in self._trials:
            if len(self._trials) == _TRIALS_IN_MEMORY:
                del self._trials[next(iter(self._trials))]
            self._trials[key] = self._dataset.trial(recipe.applied_to(self._start), self._shape)
        return self._trials[key]

    def _thresholds(self, recipe: Recipe, subset: int) -> Thresholds:
        weights = self.subsets[subset]
        counts = self._dataset.counts(self._start, weights, self._shape)
        return self._goal.thresholds(self._trial(recipe), counts, weights)

    def _final(self, recipe: Recipe) -> Pipeline:
        """The recipe with the thresholds that suit all images."""
        pipeline = recipe.applied_to(self._start)
        default, by_class = self._thresholds(recipe, FOLDS)
        lowest = min(self._dataset.sets.floors(pipeline))  # nothing is known of the candidates below it
        names = self._dataset.names
        per_class = {
            names[class_id] if names else str(class_id): {"score_threshold": max(threshold, lowest)}
            for class_id, threshold in by_class.items()
        }
        fitted = pipeline.config.parse({"score_threshold": max(default, lowest), "per_class": per_class})
        changes = {"score_threshold": fitted.score_threshold, "per_class": fitted.per_class}
        return pipeline.with_config(pipeline.config.model_copy(update=changes))

    def _outcome(self, pipeline: Pipeline, ranked: Matches, returned: Matches) -> Outcome:
        """AP comes from the `ranked` matches, and the other figures from those `returned` above the thresholds."""
        samples = self._samples
        views = list(zip(self._sample_counts, samples))
        right = np.bincount(returned.images, returned.is_right, samples.shape[1])
        reported = right + np.bincount(returned.images, returned.is_false, samples.shape[1])
        tallies = [Tally(*each) for each in zip(samples @ right, samples @ reported, self._sample_counts.sum(axis=1))]
        resampled = {
            name: np.array([getattr(each, name) for each in tallies]) for name in ("f1", "precision", "recall")
        }
        workers = self._dataset.workers
        ap_views = views if self._goal.name == "ap" else views[:1]
        resampled["ap"] = np.array(map_on_threads(lambda view: average_precision(ranked, *view), ap_views, workers))
        return Outcome(pipeline, tallies[0], resampled)


def resamples(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A row of image weights as they are, and then one for each draw of as many images with replacement."""
    return np.vstack([weights, rng.multinomial(int(weights.sum()), weights / weights.sum(), RESAMPLES)])


def _with_ranks_for_scores(matches: Matches) -> Matches:
    """Folds may choose different methods, whose scores cannot be pooled. Their ranks from the top can."""
    ranks = np.sort(matches.scores).searchsorted(matches.scores) - len(matches.scores)
    return dataclasses.replace(matches, scores=ranks.astype(float))
