"""The rows of `detpost tune`, and the sentences that sum them up."""

import dataclasses

from detpost.evaluation.goals import Goal
from detpost.evaluation.tables import Table, percent
from detpost.evaluation.validation import FOLDS, Outcome
from detpost.pipeline import Pipeline


@dataclasses.dataclass(frozen=True)
class Row:
    """One kind of config. Its figures, from 0 to 1, come from images that played no part in choosing or fitting it.

    Attributes:
        pipeline: as chosen and fitted on all images.
        f1, precision, recall: at the row's own best score thresholds; for the starting config, at those it has.
        gain: in the goal's figure, over the baseline. None for a row that is not compared with it.
        interval: for the gain; 95%, from a paired bootstrap over the images.
        postprocess_ms: per image.
    """

    title: str
    pipeline: Pipeline = dataclasses.field(repr=False)
    ap: float
    f1: float
    precision: float
    recall: float
    gain: float | None
    interval: tuple[float, float] | None
    postprocess_ms: float

    @staticmethod
    def of(title: str, outcome: Outcome, gain: tuple[float, float, float] | None, postprocess_ms: float) -> Row:
        """The row of an outcome, given what its `gain` returned."""
        return Row(
            title,
            outcome.pipeline,
            **{name: outcome.figure(name) for name in ("ap", "f1", "precision", "recall")},
            gain=gain[0] if gain else None,
            interval=gain[1:] if gain else None,
            postprocess_ms=postprocess_ms,
        )

    @property
    def description(self) -> str:
        """The stages, and the other keys that a search varies."""
        config = self.pipeline.config
        parts = [str(self.pipeline.postprocess)]
        if config.multi_label:
            parts.append("multi_label")
        if len(set(config.weights)) > 1:
            parts.append("weights " + ":".join(f"{weight:g}" for weight in config.weights))
        return ", ".join(parts)


@dataclasses.dataclass(frozen=True, repr=False)
class Summary:
    """The result of a search.

    Attributes:
        prefix: "mask " or "keypoint " where those were matched.
        images: how many took part.
        rows: the starting config, that with its best thresholds, and then ever more elaborate configs.
        baseline: the row that gains are counted from: the starting config, or the first that holds a precision.
        chosen: the row to write.
        model_ms: the time per image that the models take, on one core.
    """

    goal: Goal
    prefix: str
    images: int
    rows: list[Row]
    baseline: Row
    chosen: Row
    model_ms: float

    @property
    def plain_nms(self) -> Row:
        """The row of hard NMS at its best IoU threshold."""
        return next(row for row in self.rows if row.title == "plain NMS")

    def table(self) -> Table:
        """A line for each row."""
        headings = {"ap": f"{self.prefix}AP", "f1": "F1"}
        if self.goal.precision is not None:
            headings |= {"precision": "precision", "recall": "recall"}
        gain_heading = f"{headings[self.goal.name]} gain"
        lines = [["", "config", "threshold", *headings.values(), gain_heading, "95% interval", "ms"]]
        for row in self.rows:
            title = f"{row.title} (chosen)" if row is self.chosen else row.title
            config = row.pipeline.config
            threshold = "by class" if config.per_class else f"{config.score_threshold:g}"
            figures = [percent(getattr(row, name)) for name in headings]
            gain = ["", ""]
            if row.gain is not None and row.interval:
                gain = [_signed(row.gain), " to ".join(map(_signed, row.interval))]
            lines.append([title, row.description, threshold, *figures, *gain, f"{row.postprocess_ms:.2f}"])
        return Table(lines, text_columns=2)

    @property
    def verdict(self) -> str:
        """What was chosen and why, in one sentence."""
        return f"{self._reason()} ({FOLDS}-fold cross-validation on {self.images} images)."

    def _reason(self) -> str:
        start, rethresholded = self.rows[:2]
        chosen = self.chosen
        goal = f"{self.prefix}{self.goal}"
        if self.goal.precision is None:
            guard = " without losing F1" if self.goal.name == "ap" else ""
            effect = f"F1 goes from {percent(start.f1)} to {percent(chosen.f1)}"
        else:
            guard = ""
            effect = f"recall is {percent(chosen.recall)} at a precision of {percent(chosen.precision)}"

        if chosen is start:
            return f"The starting config stays, because no gain in {goal}{guard} is beyond noise"
        if chosen is rethresholded:
            return f"The starting config stays but for its score threshold, with which {effect}"
        if chosen.gain is None or chosen.interval is None:
            return f"The starting config cannot hold that precision, and the chosen one can: {effect}"
        over = "the starting config" if self.baseline in (start, rethresholded) else self.baseline.title
        low, high = map(percent, chosen.interval)
        gain = f"gains {percent(chosen.gain)} in {goal} over {over}"
        return f"The chosen config {gain}, with a 95% interval of {low} to {high}, and {effect}"

    @property
    def cost(self) -> str:
        """What the chosen config costs in time, in one sentence."""
        text = f"Its post-processing takes {self.chosen.postprocess_ms:.2f} ms per image"
        if self.chosen is not self.rows[0]:
            text += f" in place of {self.rows[0].postprocess_ms:.2f}"
        return f"{text}, beside {self.model_ms:.1f} ms of inference on one core." if self.model_ms else f"{text}."


def _signed(value: float) -> str:
    return f"{100 * value:+.2f}"
