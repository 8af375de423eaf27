"""Ridge logistic regression, for stages that learn to re-rank detections."""

import numpy as np

from detpost.postprocess.stage import Array

_STEPS = 10
_OFFSET_PENALTY = 2
_LONGEST_STEP = 3  # in logits. Newton's method can overshoot, so a step that would move more is shortened


def sigmoid(logits: Array, limit: float = 15) -> Array:
    """1 / (1 + exp(-logits)), with the logits held within ±`limit`."""
    xp = logits.__array_namespace__()
    held = xp.minimum(xp.maximum(logits, -limit), limit)  # NumPy's clip costs more than the two together
    return 1 / (1 + xp.exp(-held))


def regress(
    design: np.ndarray,
    targets: np.ndarray,
    *,
    start: np.ndarray,
    weights: np.ndarray,
    classes: np.ndarray,
    penalty: float,
) -> np.ndarray:
    """The coefficients with which sigmoid(start + design @ coefficients) best predicts targets from 0 to 1.

    Each class also gets an offset, which is then thrown away: AP ranks within a class, and without
    offsets the inputs would be spent on telling easy classes from hard ones.

    Args:
        design: a row of inputs for each example.
        targets: what each should predict.
        start: each example's logit where all coefficients are 0, towards which the penalty pulls.
        weights: how many examples each stands for.
        classes: each example's class id.
        penalty: on half the sum of the squared coefficients.
    """
    classes = np.unique(classes, return_inverse=True)[1]
    coefficients = np.zeros(design.shape[1])
    offsets = np.zeros(classes.max() + 1)
    logits = start.astype(np.float64)

    def derivatives() -> tuple[np.ndarray, np.ndarray]:
        """The first and the second derivative of the loss by each example's logit."""
        chances = sigmoid(logits + offsets[classes], limit=30)
        return weights * (chances - targets), weights * chances * (1 - chances)

    for _ in range(_STEPS):
        slopes, curvatures = derivatives()
        scaled = design * np.sqrt(curvatures).astype(design.dtype)[:, None]
        hessian = scaled.T @ scaled + penalty * np.eye(len(coefficients))
        step = np.linalg.solve(hessian, slopes.astype(design.dtype) @ design + penalty * coefficients)
        moves = design @ step.astype(design.dtype)
        shortening = max(np.quantile(np.abs(moves), 0.99) / _LONGEST_STEP, 1)
        coefficients -= step / shortening
        logits -= moves / shortening

        slopes, curvatures = derivatives()
        offset_slopes = np.bincount(classes, slopes) + _OFFSET_PENALTY * offsets
        offsets -= (offset_slopes / (np.bincount(classes, curvatures) + _OFFSET_PENALTY)).clip(-1, 1)
    return coefficients
