"""`Hypotheses`: the ways to feed and decode a model that fit its shapes, and what the checks say of each."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from detpost.detector import decoding
from detpost.detector.card import CATALOGUE, Card
from detpost.detector.checks import Checks
from detpost.detector.detector import Detector
from detpost.detector.exporter_files import names_beside, preprocessing_beside
from detpost.detector.layout import Layout
from detpost.detector.names import BUILT_IN_NAMES, COCO, literal, names_in_metadata, read_names
from detpost.detector.preprocess import UNIT_RANGE, UNSCALED, Preprocess
from detpost.detector.probe import Probe
from detpost.detector.recognition import LAYOUTS, Match, ask
from detpost.detector.session import Session
from detpost.errors import ConfigError, ModelError

CUSTOM = "custom"
"""The family of a layout that a card describes in full."""


class ShapeError(ModelError):
    """A layout's grid or columns, or the input's size, do not fit the model."""


@dataclasses.dataclass(frozen=True)
class Hypothesis:
    """One way to feed and decode a model.

    Attributes:
        detector: ready to run. It has the layout, the pre-processing, the family and the variant.
        match: what the family said of the model.
        problem: what the checks found wrong, or None if they pass.
        scale_is_wrong: whether that is the input's scale. The decoding was then not looked at.
    """

    detector: Detector
    match: Match
    problem: str | None
    scale_is_wrong: bool = False


class Hypotheses:
    """The hypotheses about one model under its resolved card. `origin` names the card for errors.

    Attributes:
        session: the one given, or its copy with a dynamic input shape if the card asks for another size.
        probe: what the families are shown.
        checks: of the input's scale and of the decoding.
    """

    def __init__(self, session: Session, card: Card, origin: str) -> None:
        self.card = card
        self._origin = origin
        self._file_session = session
        self.session = self._session_for_card()
        self.probe = self._run_probe()
        self.checks = Checks(self.session, self.probe.size)

    @functools.cached_property
    def matches(self) -> dict[str, Match]:
        """What each family whose shapes fit says of the model."""
        answers = {name: ask(family, self.probe) for name, family in LAYOUTS.all().items()}
        return {name: match for name, match in answers.items() if match}

    def all(self) -> list[Hypothesis]:
        """Every hypothesis of every family, whether or not it passes the checks. The card's layout plays no part."""
        hypotheses: list[Hypothesis] = []
        for family, match in self.matches.items():
            with contextlib.suppress(ModelError, ConfigError):  # its grid or its columns do not fit after all
                hypotheses += self.of_family(family, match, {})
        return hypotheses

    def of_family(self, family: str, match: Match, layout_keys: dict[str, Any]) -> Iterator[Hypothesis]:
        """The family's usual hypothesis and then its variants, with a card's keys on top. Each is checked on demand."""
        usual = self._read(family, match, layout_keys, variant="")
        yield usual
        seen = [(usual.detector.layout, usual.detector.preprocess)]
        for variant in self._variants(match):
            try:
                hypothesis = self._read(family, variant, layout_keys, variant=variant.why)
            except ModelError, ConfigError:
                continue
            if (hypothesis.detector.layout, hypothesis.detector.preprocess) not in seen:
                seen.append((hypothesis.detector.layout, hypothesis.detector.preprocess))
                yield hypothesis

    def _variants(self, match: Match) -> tuple[Match, ...]:
        """The family's variants. A graph that normalises for itself may take pixels in either plain range."""
        if self.session.graph.normalises_input():
            for words, keys in {"0 to 255": UNSCALED, "0 to 1": UNIT_RANGE}.items():
                why = f"pixels from {words}, which the graph normalises itself"
                match = match.with_variant(why, preprocess=match.preprocess.changed(**keys))
        return match.variants

    def _read(self, family: str, match: Match, layout_keys: dict[str, Any], variant: str) -> Hypothesis:
        layout = Layout.parse(match.layout.settings() | layout_keys, f"{self._origin}: layout")
        preprocess = self._preprocess(match)
        try:
            class_count, keypoint_count = decoding.measure(layout, self.probe.outputs, self.probe.size)
            session = self.session.taking(preprocess)
        except ModelError as error:
            raise ShapeError(f"{self.session.name}: {error}") from None

        assumed = [words for key, words in match.assumed.items() if key not in layout_keys]
        if self._assumes_preprocessing(family, match):
            assumed.insert(0, f"{family}'s pre-processing ({preprocess})")
        names = self._stated_names or self._guess_names(match, class_count)
        if not self._stated_names and names in BUILT_IN_NAMES.values():
            assumed.append(f"COCO's names for its {len(names)} classes")
        detector = Detector(
            session,
            layout,
            preprocess,
            self.card.file,
            names=names,
            class_count=class_count,
            keypoint_count=keypoint_count,
            score_threshold=match.score_threshold,
            family=family,
            why=match.why,
            variant=variant,
            assumed=tuple(assumed),
        )
        return self._check(detector, match, layout_keys)

    def _check(self, detector: Detector, match: Match, layout_keys: dict[str, Any]) -> Hypothesis:
        """Run the checks, but not of what the card states."""
        stated = self.card.preprocess
        states_scale = "divide_by" in stated and ("std" in stated or detector.preprocess.std == (1, 1, 1))
        if not states_scale and (problem := self.checks.scale_problem(detector.preprocess)):
            return Hypothesis(detector, match, problem, scale_is_wrong=True)
        problem = self.checks.decoding_problem(detector.layout, detector.preprocess, trusted=layout_keys.keys())
        return Hypothesis(detector, match, problem)

    def _assumes_preprocessing(self, family: str, match: Match) -> bool:
        is_stated = match.stated or self._exported_keys or self.card.states_preprocessing
        return not (is_stated or family == CUSTOM or self.card.file in CATALOGUE)

    def _preprocess(self, match: Match) -> Preprocess:
        """The family's pre-processing, under what the graph, the exporter's files and the card say in turn."""
        keys = match.preprocess.settings() | self._exported_keys
        if self.session.dtype.kind in "iu":  # such a graph normalises for itself
            keys |= UNSCALED
        if self.session.dtype == np.int8:  # quantisers move the pixels down into -128 to 127
            keys["mean"] = 128
        if self.session.channels == 1:
            keys["channels"] = "gray"
        if not match.preprocess.follows_image_size:
            keys["size"] = self._input_size(keys["size"])
        preprocess = Preprocess.parse(keys | self.card.preprocess, f"{self._origin}: preprocess")
        if (preprocess.channels == "gray") != (self.session.channels == 1):
            problem = f"the model's input has {self.session.channels} channel(s)"
            raise ConfigError(f"{self._origin}: preprocess.channels: {problem}")
        return preprocess

    def _input_size(self, preferred: Any) -> tuple[int, int]:
        """The height and width that the graph declares, or else the metadata's, or else `preferred`."""
        size = literal(self._file_session.metadata, "imgsz") or preferred
        height, width = Preprocess.parse({"size": size}, self._origin).size
        fixed_height, fixed_width = self._file_session.fixed_size
        return fixed_height or height, fixed_width or width

    def _session_for_card(self) -> Session:
        """The session, with a dynamic input shape if the card asks for another size than the graph declares."""
        declared = Preprocess.parse({"size": self._input_size(Preprocess().size)}, self._origin)
        keys = declared.settings() | self.card.preprocess
        preprocess = Preprocess.parse(keys, f"{self._origin}: preprocess")
        try:
            return self._file_session.taking(preprocess)
        except ModelError as error:
            if preprocess.follows_image_size:
                raise ConfigError(f"{self._origin}: preprocess.resize: {error}, so use fit or stretch") from None
            raise ConfigError(f"{self._origin}: preprocess.size: {error}") from None

    def _probe_size(self) -> tuple[int, int]:
        """The size that images will be fed at, or a usual one where that depends on the image."""
        wanted = Preprocess.parse(self._exported_keys | self.card.preprocess)
        if wanted.follows_image_size:
            return self._input_size(Preprocess().size)
        return wanted.size if "size" in self.card.preprocess else self._input_size(wanted.size)

    def _run_probe(self) -> Probe:
        session = self.session
        size = self._probe_size()
        noise = np.random.default_rng(0).random((1, session.channels, *size), np.float32)
        outputs = session.run(noise * 255 if session.dtype.kind == "u" else noise)
        if not all(isinstance(output, np.ndarray) and output.dtype.kind in "fiub" for output in outputs.values()):
            raise ModelError(f"{session.name}: not all its outputs are arrays of numbers; is it a detector?")
        return Probe(
            outputs,
            size,
            session.metadata,
            inputs=tuple(value.name for value in session.inputs),
            any_size=not any(self._file_session.fixed_size),
            graph=lambda: session.graph,
            path=None if self.card.file in CATALOGUE else Path(self.card.file),
        )

    @functools.cached_property
    def _exported_keys(self) -> dict[str, Any]:
        return exported_preprocessing(self._file_session, self.card)

    @functools.cached_property
    def _stated_names(self) -> tuple[str, ...]:
        return stated_names(self.session, self.card)

    def _guess_names(self, match: Match, class_count: int | None) -> tuple[str, ...]:
        """The family's names if their number fits, or else COCO's for a model with 80 classes."""
        count = class_count or self.session.graph.classes_in_top_k()
        if match.names and count in (None, len(match.names)):
            return match.names
        return COCO if count == len(COCO) else ()


def stated_names(session: Session, card: Card) -> tuple[str, ...]:
    """The class names in the card, the metadata, or the exporter's files beside the model."""
    if card.names is not None:
        return read_names(card.names)
    if names := names_in_metadata(session.metadata, session.name):
        return names
    return names_beside(session, Path(card.file))


def exported_preprocessing(session: Session, card: Card) -> dict[str, Any]:
    """The `Preprocess` keys in the exporter's files beside the model, unless the card describes the whole model."""
    return {} if card.describes_layout else preprocessing_beside(session, Path(card.file))
