"""Results as rows of text, for the terminal and for the report alike. The first row is the heading."""

from collections.abc import Sequence

from detpost.evaluation.scores import COLUMNS, Score
from detpost.evaluation.tuning import Tuning

Rows = list[list[str]]


def _percentages(figures: dict[str, float]) -> list[str]:
    return [f"{100 * figures[key]:.2f}" for key in COLUMNS]


def score_rows(scores: Sequence[Score]) -> Rows:
    rows = [[each.name, *_percentages(each.figures), f"{each.figures['postprocess_ms']:.3f}"] for each in scores]
    return [["config", *COLUMNS.values(), "ms"], *rows]


def class_rows(scores: Sequence[Score]) -> Rows:
    rows = [["class", "config", "labels", *COLUMNS.values()]]
    for name in dict.fromkeys(name for each in scores for name in each.by_class):
        for each in scores:
            if figures := each.by_class.get(name):
                rows.append([name, each.name, str(figures["labels"]), *_percentages(figures)])
    return rows


def tuning_rows(tuning: Tuning) -> Rows:
    rows = [["", "on all images, it is", str(tuning.goal), "gain", "95% interval"]]
    for rung in [tuning.untuned, *tuning.ladder]:
        low, high = (100 * end for end in rung.interval)
        gain = ["", ""] if rung is tuning.ladder[0] else [f"{100 * rung.gain:+.2f}", f"{low:+.2f} to {high:+.2f}"]
        title = rung.title + " (chosen)" * (rung is tuning.chosen)
        rows.append([title, str(rung.pipeline.postprocess), f"{100 * rung.value:.2f}", *gain])
    return rows
