"""The stage `rescore`."""

import functools
import math
from collections.abc import Sequence
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, field_validator

from detpost.detections import Detections
from detpost.errors import ConfigError, unknown
from detpost.ops.evidence import EVIDENCE, evidence
from detpost.postprocess.logistic import regress, sigmoid
from detpost.postprocess.stage import Array, Context, Example, Stage, Toolkit, Traced, param, register
from detpost.postprocess.traced_evidence import traced_evidence

Triple = tuple[float, float, float]
_TERMS = [*EVIDENCE, "bias"]
_SCORE = _TERMS.index("score")
_SIZE = _TERMS.index("size")
_UNSEEN = 0.01  # added to a source's score, which is 0 where it saw nothing, before its logarithm is taken

_CANDIDATES_PER_IMAGE = 300  # `fit` raises `min_score` until no more remain on average, which bounds the stage's time
_CANDIDATES_PER_OBJECT = 10  # or this many, in crowds
_MIN_SCORE_RANGE = (0.01, 0.5)
_FEWEST_EXAMPLES = 100  # of right detections, and of wrong ones
_MOST_EXAMPLES = 60_000
_WEAK_FALSE_WEIGHT = 6  # weak false detections are many and alike, so one stands for this many
_RARE_CLASS_SIZE = 20  # added to each class's count, so that the rarest do not take the fit over
_PENALTY = 50
_FOUND_SHARE = 0.3  # of the target goes to being right at IoU 0.5, as F1 asks, and the rest to all IoUs, as AP asks
_GATE_SCALES = np.array([1, 0.5, 0.5], np.float32)  # the penalty falls harder on the gated weights


@register("rescore")
class Rescore(Stage):
    """Re-rank each detection from the candidates around it, with weights that `detpost tune` fits.

    It is a logistic model of how right a detection is. After `wbf`, each source's score is an input as well.
    Each input x has three weights: `a` always counts, `b` grows with the score, and `c` with the size:

        new score = min_score + (1 - min_score) * sigmoid(sum of x * (a + b * by_score + c * by_size))
        by_score  = tanh((logit(score) + 1.5) / 1.3)
        by_size   = tanh(log(area / typical_size²) / 1.7)
    """

    suppresses = False

    min_score: float = param(0.01, "scores up to this are left alone, and are not used as evidence", ge=0, lt=1)
    typical_size: float = param(64, "the side in pixels at which the third weights count for nothing", gt=0)
    weights: dict[str, Triple] = param({}, "three weights for each input; with none, nothing changes")
    source_min_scores: list[Annotated[float, Field(ge=0, lt=1)]] = param(
        [], "for each of several sources, the score up to which its candidates are not used as evidence"
    )
    source_weights: list[Triple] = param([], "after wbf, three weights for the log of each source's score")

    @field_validator("weights")
    @classmethod
    def _check_inputs(cls, weights: dict[str, Triple]) -> dict[str, Triple]:
        for name in weights:
            if name not in _TERMS:
                raise ValueError(unknown("input", name, _TERMS))
        return weights

    @property
    def floor(self) -> float:
        """Weak candidates are evidence, down to `min_score`."""
        return self.min_score

    def apply(self, detections: Detections, context: Context) -> Detections:
        """The same detections with new scores."""
        if not self.weights:
            return detections
        rescored = (detections.scores > self.min_score).nonzero()[0]
        inputs = self._inputs(detections if len(rescored) == len(detections) else detections[rescored], context)
        table = _weight_table(tuple(self.weights.items()), tuple(self.source_weights))
        plain, score_term, size_term = np.einsum("ni,ik->kn", inputs, table[:-1]) + table[-1, :, None]
        by_score, by_size = self._gates(inputs)
        chances = sigmoid(plain + score_term * by_score + size_term * by_size)
        scores = detections.scores.copy()
        scores[rescored] = self.min_score + (1 - self.min_score) * chances  # still above those left alone
        return detections.replace(scores=scores)

    def export(self, detections: Traced, context: Context, xp: Toolkit) -> Traced:
        """The same in a graph."""
        if not self.weights:
            return detections
        self._check_sources(detections, context)  # a graph has one source, so this refuses weights for several
        inputs = traced_evidence(detections, context, xp, min_score=self.min_score)
        table = _weight_table(tuple(self.weights.items()), ())
        terms = xp.matmul(inputs, xp.asarray(table[:-1])) + table[-1]
        by_score, by_size = self._gates(inputs, xp)
        chances = sigmoid(terms[:, 0] + terms[:, 1] * by_score + terms[:, 2] * by_size)
        rescored = self.min_score + (1 - self.min_score) * chances
        return detections.replace(scores=xp.where(detections.scores > self.min_score, rescored, detections.scores))

    def _inputs(self, detections: Detections, context: Context) -> np.ndarray:
        """A row for each detection: the EVIDENCE, and then a column for each of the `source_weights`."""
        self._check_sources(detections, context)
        candidates = context.candidates
        if self.source_min_scores:
            min_scores = np.array(self.source_min_scores, np.float32)
            candidates = candidates[np.flatnonzero(candidates.scores > min_scores[candidates.source_ids])]
        inputs = evidence(
            detections.boxes,
            detections.scores,
            candidates.boxes,
            candidates.scores,
            raw_scores=detections.raw_scores,
            min_score=self.min_score,
            kept_class_ids=detections.groups,
            class_ids=candidates.groups,
            inclusive=context.inclusive,
        )
        if not self.source_weights:
            return inputs
        return np.hstack([inputs, np.log(detections.source_scores + _UNSEEN)], dtype=np.float32)

    def _check_sources(self, detections: Detections, context: Context) -> None:
        for per_source in (self.source_min_scores, self.source_weights):
            if per_source and len(per_source) != len(context.sources):
                problem = f"was fitted to {len(per_source)} sources, not {max(len(context.sources), 1)}"
                raise ConfigError(f"rescore {problem}; keep the models, files and flip that it had, or tune again")
        if self.source_weights and "source_scores" not in detections.columns:
            raise ConfigError("rescore has source_weights, so it must come after wbf; put that back, or tune again")

    def _gates(self, inputs: Array, xp: Toolkit = np) -> tuple[Array, Array]:
        """`by_score` and `by_size`, from -1 to 1."""
        by_score = xp.tanh((inputs[:, _SCORE] + 1.5) / 1.3)
        by_size = xp.tanh((inputs[:, _SIZE] - 2 * math.log(self.typical_size)) / 1.7)
        return by_score, by_size

    def fit(self, examples: Sequence[Example]) -> Self | None:
        """Ridge logistic regression, which the penalty pulls towards the scores as they are."""
        blank = self._blank_for(examples)
        sample = _sample(examples, blank.min_score)
        quality = np.concatenate([example.quality[rows] for example, rows, _ in sample])
        if min(np.count_nonzero(quality), np.count_nonzero(quality < 1)) < _FEWEST_EXAMPLES:
            return None
        targets = _FOUND_SHARE * np.ceil(quality) + (1 - _FOUND_SHARE) * quality
        inputs = np.concatenate([blank._inputs(each.detections[rows], each.context) for each, rows, _ in sample])
        classes = np.concatenate([example.detections.class_ids[rows] for example, rows, _ in sample])
        weights = np.concatenate([weights for _, _, weights in sample]) * _class_balance(classes, quality)

        likelier_half = inputs[inputs[:, _SCORE] >= np.median(inputs[:, _SCORE])]
        centre = likelier_half.mean(axis=0)
        scale = likelier_half.std(axis=0) + 0.05  # an input that hardly varies is not blown up
        blank = blank.variant({"typical_size": round(math.exp(centre[_SIZE] / 2), 1)})
        ones = np.ones(len(inputs), np.float32)
        standardised = np.column_stack([(inputs - centre) / scale, ones])
        gates = np.column_stack([ones, *blank._gates(inputs)]) * _GATE_SCALES
        design = (standardised[:, :, None] * gates[:, None, :]).reshape(len(inputs), -1)
        fitted = regress(design, targets, start=inputs[:, _SCORE], weights=weights, classes=classes, penalty=_PENALTY)

        # Back from the standardised inputs to the plain ones. The last row is the bias.
        table = fitted.reshape(-1, 3) * _GATE_SCALES
        table[:-1] /= scale[:, None]
        table[-1] -= centre @ table[:-1]
        table[_SCORE, 0] += 1
        *rows, bias = table.round(4).tolist()
        own = dict(zip(EVIDENCE, rows)) | {"bias": bias}
        return blank.variant({"weights": own, "source_weights": rows[len(EVIDENCE) :]})

    def _blank_for(self, examples: Sequence[Example]) -> Self:
        """The stage with nothing learnt, and with the least scores that leave it a bounded number of candidates."""
        objects = sum(len(example.objects) for example in examples)
        allowed = max(_CANDIDATES_PER_IMAGE * len(examples), _CANDIDATES_PER_OBJECT * objects)

        def min_score(scores: np.ndarray) -> float:
            cut = np.partition(scores, -allowed)[-allowed] if len(scores) > allowed else 0
            return round(float(np.clip(cut, *_MIN_SCORE_RANGE)), 3)

        scores = np.concatenate([example.context.candidates.scores for example in examples])
        source_count = len(examples[0].context.sources)
        if source_count < 2:
            return self.parse({"min_score": min_score(scores)})
        source_ids = np.concatenate([example.context.candidates.source_ids for example in examples])
        own = [min_score(scores[source_ids == source]) for source in range(source_count)]
        keys: dict[str, Any] = {"min_score": min(own), "source_min_scores": own}
        if all("source_scores" in example.detections.columns for example in examples):
            keys["source_weights"] = [(0, 0, 0)] * source_count
        return self.parse(keys)

    def describe_entry(self, name: str) -> str | None:
        """What an input measures."""
        return EVIDENCE.get(name)

    def settings(self) -> dict[str, Any]:
        """The stage's YAML, which for one source lacks the keys for several."""
        return {key: value for key, value in super().settings().items() if value != []}

    def __str__(self) -> str:
        return self.method


@functools.lru_cache(maxsize=16)
def _weight_table(weights: tuple[tuple[str, Triple], ...], source_weights: tuple[Triple, ...]) -> np.ndarray:
    """A row for each input, and last the bias."""
    *rows, bias = (dict(weights).get(term, (0, 0, 0)) for term in _TERMS)
    return np.array([*rows, *source_weights, bias], np.float32)


def _sample(examples: Sequence[Example], min_score: float) -> list[tuple[Example, np.ndarray, np.ndarray]]:
    """Each example, the rows of its detections to learn from, and how many detections each of those stands for."""
    scores = np.concatenate([example.detections.scores for example in examples])
    quality = np.concatenate([example.quality for example in examples])
    is_rescored = scores > min_score
    is_weak = scores < np.quantile(np.append(scores[is_rescored], 1), 0.8)
    weights = np.where(is_weak & (quality == 0), _WEAK_FALSE_WEIGHT, 1.0)
    chances = is_rescored / weights
    chances *= min(_MOST_EXAMPLES / max(chances.sum(), 1), 1)
    is_used = np.random.default_rng(0).random(len(scores)) < chances
    ends = np.cumsum([len(example.quality) for example in examples])[:-1]
    by_example = zip(examples, np.split(is_used, ends), np.split(weights, ends))
    return [(example, np.flatnonzero(used), own_weights[used]) for example, used, own_weights in by_example]


def _class_balance(classes: np.ndarray, quality: np.ndarray) -> np.ndarray:
    """A factor for each example that lets common classes count for less, since AP is a mean over the classes."""
    positions = np.unique(classes, return_inverse=True)[1]
    right_counts = np.bincount(positions, quality > 0)
    factors = 1 / np.sqrt(right_counts[positions] + _RARE_CLASS_SIZE)
    return factors / np.average(factors, weights=quality)
