"""The search: one race for each thing that the file does not say, with the makers' setting as the favourite."""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Executor

from detpost.detector import Card, Detector
from detpost.detector.hypotheses import CUSTOM, Hypotheses, Hypothesis
from detpost.errors import ModelError, listing
from detpost.inspection.agreement import MIN_OBJECTS, MIN_PHOTOS
from detpost.inspection.anchors import MAX_MISMATCH, anchor_mismatch
from detpost.inspection.channel_order import order_in_weights
from detpost.inspection.findings import Certainty, Finding, Guess, Search, layout_name, size_name
from detpost.inspection.guesses import Guesses, normalisation_name, normalise_alike
from detpost.inspection.photos import Photo
from detpost.inspection.race import FAIR_LEAD, Margin, is_clearly_behind, race
from detpost.inspection.trials import Trials
from detpost.progress import Progress

log = logging.getLogger("detpost")

_STEPS = 5
_VALUES_MARGIN = Margin(gain=0, lead=1.3, patience=24)
# ImageNet's normalisation is "-1 to 1" with more contrast, which by itself helps a weak model a little.
_CONTRAST_MARGIN = Margin(gain=0.1, lead=1.5, patience=24)
# More pixels on an object give more detections, right or wrong, so another geometry has to gain more.
_GEOMETRY_MARGIN = Margin(gain=0.05, lead=2, patience=12)
# The makers and the first layer's weights agree on the channel order.
_SETTLED_MARGIN = Margin(gain=0.02, lead=2, patience=12)
# The favourite has less than that behind it, so the photos have more say.
_SLIGHT_MARGIN = Margin(gain=0, lead=1, patience=20)
_PHOTOS_FOR_ANCHORS = 24

type Describe = Callable[[Detector], str]


class NothingPassesError(ModelError):
    """No layout passes the checks, under any normalisation."""


class Searcher:
    """Searches for the way to feed and decode one model. `card` is the user's, resolved."""

    def __init__(
        self, hypotheses: Hypotheses, card: Card, photos: Sequence[Photo], pool: Executor, progress: Progress
    ) -> None:
        self._name = hypotheses.session.name
        self._card = card
        self._guesses = Guesses(hypotheses, card)
        self._trials = Trials(photos, pool)
        self._progress = progress
        self._order_in_weights = order_in_weights(hypotheses.session)
        self._tried: list[Detector] = []
        self._step = 0

    def run(self) -> Search:
        """Settle each question in turn. A ModelError says why the photos cannot."""
        layouts = self._guesses.layouts(self._order_in_weights, self._trials.pool)
        if not layouts:
            raise NothingPassesError(f"{self._name}: no layout passes the checks, under any normalisation")
        candidates = [guess for guess, _ in layouts]
        margin = _CONTRAST_MARGIN if _normalisation_name(candidates[0]) == "-1 to 1" else _VALUES_MARGIN
        best = self._race("layout and normalisation", candidates, margin)
        hypothesis = next(hypothesis for guess, hypothesis in layouts if guess is best)
        anchors = self._check_anchors(best, hypothesis)
        self._require_objects(best)

        layout = self._layout_finding(best, candidates, hypothesis)
        normalisation = self._normalisation_finding(best, candidates, hypothesis)
        best, channels = self._settle_channel_order(best, hypothesis)
        best, size = self._settle_geometry("input size", self._guesses.sizes(best), size_name)
        best, resize = self._settle_geometry("resize", self._guesses.resizes(best), _resize_name)
        best, mean = self._settle_mean_order(best, hypothesis)
        findings = [layout, anchors, normalisation, mean, channels, size, resize]
        return Search([finding for finding in findings if finding], self._ranking(best), len(self._trials.photos))

    def _race(self, question: str, guesses: list[Detector], margin: Margin) -> Detector:
        self._step += 1
        if len(guesses) == 1 and self._tried:
            log.info("step %d of %d: %s, which needs no search", self._step, _STEPS, question)
            return guesses[0]
        self._tried += [guess for guess in guesses if not any(guess is tried for tried in self._tried)]
        photos = len(self._trials.photos)
        log.info("step %d of %d: %s, on up to %d photos", self._step, _STEPS, question, photos)
        with self._progress(question, photos) as advance:
            return race(self._trials, guesses, margin, advance)

    def _require_objects(self, best: Detector) -> None:
        agreement = self._trials.agreement(best)
        if agreement.finds_enough:
            return
        photos = len(self._trials.photos)
        if agreement.objects < MIN_OBJECTS or agreement.consistency == 0:
            problem = f"the photos hold nothing that the model finds, or too little ({agreement.objects} objects)"
        elif sum(comparison.objects > 0 for comparison in agreement.comparisons) < MIN_PHOTOS:
            problem = f"the model finds something in fewer than {MIN_PHOTOS} of the photos"
        else:
            problem = "the photos hold nothing that the model finds again when they are moved and scaled"
        wanted = f"its classes ({listing(best.names, 5)})" if best.names else "what it was trained to find"
        advice = f"give a few dozen photos that show {wanted}"
        raise ModelError(f"{self._name}: {problem}, under any guess on {photos} photo(s); {advice}")

    def _check_anchors(self, best: Detector, hypothesis: Hypothesis) -> Finding | None:
        """Anchors that neither the file nor the card holds are checked, and always reported."""
        assumed = hypothesis.match.assumed.get("anchors")
        if assumed is None or "anchors" in self._card.layout:
            return None
        comparisons = self._trials.agreement(best).comparisons
        photos = [
            photo
            for number, photo in enumerate(self._trials.photos)
            if number >= len(comparisons) or comparisons[number].objects
        ]
        mismatch = anchor_mismatch(best, photos[:_PHOTOS_FOR_ANCHORS], self._trials.pool)
        problem = f"{self._name}: the file does not hold its anchors, and"
        advice = "copy them from the trained model into a model card, as `layout: {anchors: [...]}`"
        if mismatch is None:
            if hypothesis.match.doubtful and "name" not in self._card.layout:
                self._require_objects(best)
                raise ModelError(f"{problem} the photos hold too little to check {assumed}; {advice}")
            return Finding("anchors", assumed, "assumed", "they are not in the file, and too few objects check them")
        evidence = f"their boxes for one object differ in size by {mismatch:.0%}"
        if mismatch > MAX_MISMATCH:
            raise ModelError(f"{problem} {assumed} are not its own: {evidence}; {advice}")
        return Finding("anchors", assumed, "likely", f"they are not in the file, but fit: {evidence}")

    def _layout_finding(self, best: Detector, candidates: list[Detector], hypothesis: Hypothesis) -> Finding:
        if best.family == CUSTOM:
            return Finding("layout", best.family, "stated", "the card describes it")
        is_asked_for = "name" in self._card.layout
        if is_asked_for and not hypothesis.match.plausible and (family := self._guesses.contradicting(best)):
            raise ModelError(f"{self._name}: it looks like {family} and not like {best.family}; leave the layout out")
        is_recognised = hypothesis.match.plausible or is_asked_for
        rivals = [guess for guess in candidates if guess.layout != best.layout]
        if rivals:
            is_usual = is_recognised and best.layout == hypothesis.detector.layout
            finding = self._finding("layout", best, rivals, layout_name, is_usual=is_usual)
        else:
            finding = Finding("layout", layout_name(best), "sure", "no other fits the outputs and passes the checks")
        if is_recognised:
            return finding
        reason = f"{finding.reason}, but only the shapes are this family's, so check the class names on the boxes"
        return dataclasses.replace(finding, certainty="unsure", reason=reason)

    def _normalisation_finding(self, best: Detector, candidates: list[Detector], hypothesis: Hypothesis) -> Finding:
        rivals = [guess for guess in candidates if guess.layout == best.layout and guess is not best]
        is_usual = best.family != CUSTOM and normalise_alike(best.preprocess, hypothesis.detector.preprocess)
        return self._finding("normalisation", best, rivals, _normalisation_name, is_usual=is_usual)

    def _settle_channel_order(self, best: Detector, hypothesis: Hypothesis) -> tuple[Detector, Finding]:
        usual = None if best.family == CUSTOM else hypothesis.detector.preprocess.channels
        has_two_signs = usual is not None and usual == self._order_in_weights
        guesses = self._guesses.channel_orders(best)
        best = self._race("channel order", guesses, _SETTLED_MARGIN if has_two_signs else _SLIGHT_MARGIN)
        order = best.preprocess.channels
        finding = self._finding("channel order", best, guesses, _order_name, is_usual=order == usual)
        if finding.certainty == "stated" or self._order_in_weights is None:
            return best, finding
        if order != self._order_in_weights:
            reason = f"{finding.reason}, but the first layer's weights suggest {self._order_in_weights.upper()}"
            certainty: Certainty = "likely" if finding.certainty == "sure" else "unsure"
        else:
            reason = f"{finding.reason}; the first layer's weights suggest {order.upper()}"
            certainty = "sure" if finding.certainty in ("sure", "likely") else "likely"
        return best, dataclasses.replace(finding, certainty=certainty, reason=reason)

    def _settle_geometry(self, question: str, guesses: list[Detector], describe: Describe) -> tuple[Detector, Finding]:
        best = self._race(question, guesses, _GEOMETRY_MARGIN)
        return best, self._finding(question, best, guesses, describe, is_usual=best is guesses[0])

    def _settle_mean_order(self, best: Detector, hypothesis: Hypothesis) -> tuple[Detector, Finding | None]:
        """A model that is fed as its makers do needs no such race."""
        makers = hypothesis.detector.preprocess
        is_makers = best.preprocess.channels == makers.channels and normalise_alike(best.preprocess, makers)
        guesses = [best] if is_makers else self._guesses.mean_orders(best)
        best = self._race("order of the mean", guesses, _SLIGHT_MARGIN)
        if len(guesses) == 1:
            return best, None
        return best, self._finding("order of the mean", best, guesses, _mean_name, is_usual=best is guesses[0])

    def _finding(
        self, question: str, best: Detector, guesses: list[Detector], describe: Describe, *, is_usual: bool
    ) -> Finding:
        """How far the best guess is ahead of the closest other."""
        ours = self._trials.agreement(best)
        rivals = [(guess, self._trials.agreement(guess)) for guess in guesses if guess is not best]
        if not rivals:
            return Finding(question, describe(best), "stated", "the card or the model leaves no choice")
        open_rivals = [(guess, theirs) for guess, theirs in rivals if not is_clearly_behind(theirs, ours)]
        rival, theirs = max(open_rivals or rivals, key=lambda pair: pair[1].share_of(ours))
        certainty: Certainty
        if not open_rivals:
            certainty = "sure"
        elif all(ours.lead_over(theirs) >= FAIR_LEAD for _, theirs in open_rivals):
            certainty = "likely"
        else:
            certainty = "assumed" if is_usual else "unsure"
        reason = f"{describe(rival)} reaches {theirs.share_of(ours):.0%} of its agreement"
        if certainty == "assumed":
            reason += ", which may be chance"
        return Finding(question, describe(best), certainty, reason)

    def _ranking(self, best: Detector) -> list[Guess]:
        chosen = self._trials.agreement(best)
        agreements = [(guess, self._trials.agreement(guess)) for guess in self._tried if guess is not best]
        others = [Guess(guess, agreement, agreement.share_of(chosen)) for guess, agreement in agreements]
        return [Guess(best, chosen, 1), *sorted(others, key=lambda guess: -guess.share)]


def _normalisation_name(guess: Detector) -> str:
    return normalisation_name(guess.preprocess)


def _order_name(guess: Detector) -> str:
    return guess.preprocess.channels.upper()


def _resize_name(guess: Detector) -> str:
    return guess.preprocess.resize


def _mean_name(guess: Detector) -> str:
    return " ".join(f"{value:g}" for value in guess.preprocess.mean)
