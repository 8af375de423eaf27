"""Choosing the one hypothesis about a model that is right, or stopping with the reason."""

import dataclasses
import shlex
from collections.abc import Iterable
from typing import Any

from detpost.detector.detector import Detector
from detpost.detector.hypotheses import CUSTOM, Hypotheses, Hypothesis, ShapeError
from detpost.detector.layout import Layout
from detpost.detector.preprocess import Preprocess
from detpost.detector.recognition import LAYOUTS, Match, ask, is_built_in
from detpost.errors import ConfigError, ModelError, listing
from detpost.section import normal_name

_MAX_SUGGESTIONS = 2


def choose(hypotheses: Hypotheses, origin: str) -> Detector:
    """The detector for the layout that the card describes or names, or else for the one family that fits.

    A family's usual hypothesis is used if it passes the checks; if not, the one variant that does.
    """
    keys = dict(hypotheses.card.layout)
    name = keys.pop("name", None)
    if hypotheses.card.describes_layout:
        match = Match(Layout.parse(keys, f"{origin}: layout"), Preprocess(), "the card describes it")
        return _settle_or_stop(hypotheses, CUSTOM, match, keys)
    _refuse_classifier(hypotheses)
    if name is None:
        return _recognise(hypotheses, keys)
    return _follow_name(hypotheses, name, keys)


def _follow_name(hypotheses: Hypotheses, name: str, keys: dict[str, Any]) -> Detector:
    """The detector of the family that was asked for, unless the checks or the file's own signs speak against it."""
    family = normal_name(name)
    match = ask(LAYOUTS.get(name), hypotheses.probe)
    if match is None:
        raise _refusal(hypotheses, f"the layout {family} does not fit the outputs {hypotheses.probe}")
    try:
        detector = _settle_or_stop(hypotheses, family, dataclasses.replace(match, why="it was asked for"), keys)
    except ShapeError:
        if keys:  # the fault may be in these, and the error says where
            raise
        raise _refusal(hypotheses, f"the layout {family} does not fit the outputs {hypotheses.probe}", family) from None
    is_users_own = not is_built_in(LAYOUTS.get(name)) or "boxes" in keys or "scores" in keys
    if not match.plausible and not is_users_own:
        _refuse_if_contradicted(hypotheses, detector, keys)
    return detector


def _refuse_if_contradicted(hypotheses: Hypotheses, asked: Detector, keys: dict[str, Any]) -> None:
    """Stop if the model is recognised as another family, which gives other detections than the one asked for."""
    rivals = {
        family: passing[0]
        for family, match in _plausible(hypotheses).items()
        if (passing := _passing(hypotheses, family, match, keys))
    }
    # Where several families fit, nothing in the file favours one's pre-processing.
    any_preprocessing = len(rivals) > 1 or hypotheses.card.states_preprocessing
    for rival in rivals.values():
        fed_alike = any_preprocessing or rival.detector.preprocess == asked.preprocess
        if fed_alike and hypotheses.checks.decode_alike(rival.detector.layout, asked.layout, asked.preprocess):
            return
    if rivals:
        family, rival = next(iter(rivals.items()))
        problem = f"it looks like {family} and not like {asked.family}: {rival.match.why}"
        raise _refusal(hypotheses, problem, ruled_out=asked.family)


def _plausible(hypotheses: Hypotheses) -> dict[str, Match]:
    return {family: match for family, match in hypotheses.matches.items() if match.plausible}


def _recognise(hypotheses: Hypotheses, keys: dict[str, Any]) -> Detector:
    """The detector of the one family whose names, shapes and values fit. Metadata outranks the other signs."""
    plausible = _plausible(hypotheses)
    candidates = {family: match for family, match in plausible.items() if match.stated} or plausible
    if not candidates:
        raise _refusal(hypotheses, f"unknown layout, with the outputs {hypotheses.probe}")
    if len(candidates) > 1:
        candidates = {
            family: match for family, match in candidates.items() if _passing(hypotheses, family, match, keys)
        }
    if len(candidates) > 1:
        problem = f"the outputs {hypotheses.probe} fit several layouts: {listing(candidates)}"
        advice = f"settle it with --layout NAME, or {_search(hypotheses)}"
        raise ModelError(f"{hypotheses.session.name}: {problem}; {advice}")
    if not candidates:
        problem = f"the outputs {hypotheses.probe} look like {listing(plausible)}, but fail the checks"
        raise _refusal(hypotheses, problem)

    [(family, match)] = candidates.items()
    if match.doubtful and (missing := match.assumed.keys() - keys.keys()):
        problem = f"it is a {family} model, but the file does not hold its {listing(missing)}"
        guess = f"--layout {family} to assume {listing(match.assumed.values())}"
        advice = f"state them under `layout` in a model card, or use {guess}"
        raise ModelError(f"{hypotheses.session.name}: {problem}; {advice}")
    return _settle_or_stop(hypotheses, family, match, keys)


def _settle(
    hypotheses: Hypotheses, family: str, match: Match, keys: dict[str, Any]
) -> tuple[Hypothesis, list[Hypothesis]]:
    """The family's usual hypothesis, and those to choose from: that one if it passes, or else the variants that do."""
    of_family = hypotheses.of_family(family, match, keys)
    usual = next(of_family)
    if usual.problem is None:
        return usual, [usual]
    return usual, [hypothesis for hypothesis in of_family if hypothesis.problem is None]


def _settle_or_stop(hypotheses: Hypotheses, family: str, match: Match, keys: dict[str, Any]) -> Detector:
    usual, passing = _settle(hypotheses, family, match, keys)
    if len(passing) == 1:
        return dataclasses.replace(passing[0].detector, why=match.why)
    problem = f"read as {'its card says' if family == CUSTOM else family}, {usual.problem}"
    if passing:
        problem += f", and several variants may be right ({'; '.join(each.detector.variant for each in passing)})"
    raise _refusal(hypotheses, problem, ruled_out=family)


def _passing(hypotheses: Hypotheses, family: str, match: Match, keys: dict[str, Any]) -> list[Hypothesis]:
    try:
        _, passing = _settle(hypotheses, family, match, keys)
    except ModelError, ConfigError:  # its grid or its columns do not fit after all
        return []
    return passing


def _refuse_classifier(hypotheses: Hypotheses) -> None:
    outputs = list(hypotheses.probe.outputs.values())
    name = hypotheses.session.name
    if hypotheses.probe.metadata.get("task") == "classify":
        raise ModelError(f"{name}: it is a classifier (task=classify), which gives no boxes; export a detection model")
    has_one_vector = len(outputs) == 1 and outputs[0].ndim == 2 and len(outputs[0]) == hypotheses.session.batch
    if has_one_vector and not hypotheses.matches:
        problem = f"unknown layout: its one output, {hypotheses.probe}, is a classifier's and has no boxes"
        raise ModelError(f"{name}: {problem}; export a detection model")


def _refusal(hypotheses: Hypotheses, problem: str, ruled_out: str = "") -> ModelError:
    """An error that names the nearest layouts that pass the checks, and the command that searches further."""
    advice = _search(hypotheses)
    if nearest := _nearest(hypotheses, ruled_out):
        advice = f"try {' or '.join(f'--layout {family}' for family in nearest)}, or {advice}"
    return ModelError(f"{hypotheses.session.name}: {problem}; {advice}")


def _nearest(hypotheses: Hypotheses, ruled_out: str) -> Iterable[str]:
    """The families that would load if asked for. If any has the right names and values too, only those."""
    passing = {}
    for family, match in hypotheses.matches.items():
        if family != ruled_out and _passing(hypotheses, family, match, {}):
            passing[family] = match
    plausible = [family for family, match in passing.items() if match.plausible]
    ruled_out_is_plausible = ruled_out in hypotheses.matches and hypotheses.matches[ruled_out].plausible
    if plausible or ruled_out_is_plausible:
        return plausible[:_MAX_SUGGESTIONS]
    return list(passing)[:_MAX_SUGGESTIONS]


def _search(hypotheses: Hypotheses) -> str:
    """The advice to run `detpost inspect`."""
    file = shlex.quote(hypotheses.card.file)
    return f"let detpost work it out from some of your photos: detpost inspect {file} photos/ --card my.yaml"
