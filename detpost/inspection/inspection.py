"""`inspect` and its result."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2

from detpost.cores import usable_cores
from detpost.detector import LAYOUTS, Card, Detector, load_detector
from detpost.detector.card import CATALOGUE, Model, card_keys
from detpost.detector.diagnosis import diagnose
from detpost.detector.hypotheses import Hypotheses
from detpost.detector.loading import open_session
from detpost.detector.session import Session
from detpost.errors import ArgumentError, ModelError
from detpost.files import check_new_file, write_atomically
from detpost.inspection.card_file import card_keys_of, card_text
from detpost.inspection.findings import Search
from detpost.inspection.guesses import SIZES
from detpost.inspection.photos import Photo, read_photos
from detpost.inspection.search import NothingPassesError, Searcher
from detpost.inspection.sheet import contact_sheet
from detpost.media.images import read_image
from detpost.progress import Progress, silent

type PathLike = str | os.PathLike[str]

_RARER_SIZES = (128, 160, 192, 224, 256, 288, 300, 352, 384, 448, 480, 544, 576, 608, 768, 960, 1024, 1280)


@dataclasses.dataclass(frozen=True)
class Inspection:
    """What `inspect` learnt of a model.

    Attributes:
        session: the file as it is, with its `name`, `provider`, `inputs` and `outputs`.
        detector: its `layout`, `preprocess`, `family`, `names` and what is `assumed`. None if it cannot be read.
        model: the keys of a card that states all of it. Any function takes them as its `model`.
        rewrites: how the graph is changed for speed when it is loaded, in sentences.
        image, diagnosis: with one image, the ranges of scores and boxes, and a sentence about them.
        search: with several photos, the findings and the ranked guesses.
        card, sheet: the files that were written.
    """

    session: Session = dataclasses.field(repr=False)
    detector: Detector | None = dataclasses.field(default=None, repr=False)
    model: Mapping[str, Any] | None = None
    rewrites: tuple[str, ...] = ()
    image: Mapping[str, Any] | None = None
    diagnosis: str | None = None
    search: Search | None = None
    card: Path | None = None
    sheet: Path | None = None

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        facts: dict[str, Any] = {"model": self.session.name, "provider": self.session.provider}
        for key, values in {"inputs": self.session.inputs, "outputs": self.session.outputs}.items():
            facts[key] = [{"name": value.name, "shape": value.shape, "type": value.type} for value in values]
        detector = self.detector
        if detector is None:
            return facts | {"layout": None}
        facts |= {
            "layout": detector.family,
            "why": detector.why,
            "variant": detector.variant or None,
            "decoding": detector.layout.settings(),
            "preprocess": detector.preprocess.settings(),
            "nms_free": detector.layout.nms_free,
            "classes": len(detector.names) or detector.class_count,
            "names": list(detector.names),
            "assumed": list(detector.assumed),
            "rewrites": list(self.rewrites),
        }
        if self.image:
            facts |= {"image": self.image, "diagnosis": self.diagnosis}
        if self.search:
            facts["search"] = self.search.to_dict()
        return facts


class InspectionError(ModelError):
    """The model runs, but how to read it could not be settled. `inspection` still has its inputs and outputs."""

    def __init__(self, message: str, inspection: Inspection | None = None) -> None:
        super().__init__(message)
        self.inspection = inspection


def inspect(
    model: Model,
    photos: PathLike | Sequence[PathLike] | None = None,
    *,
    card: PathLike | None = None,
    overwrite: bool = False,
    layout: str | None = None,
    imgsz: int | Sequence[int] | None = None,
    provider: str | None = None,
    fast: bool = False,
    workers: int | None = None,
    progress: Progress = silent,
) -> Inspection:
    """Say what a model is and how it is decoded. With photos, find out what its file does not say.

    Args:
        model: an ONNX file, a catalogue name, a model card or a card's keys. What a card states is kept.
        photos: a folder, a glob or a list of unlabelled photos, from which the layout, normalisation, channel order,
            input size and resizing are found. One image file gives a diagnosis of the model on that image instead.
        card: a YAML file to write the model card to. A search also writes a contact sheet, NAME.sheet.jpg.
        overwrite: replace those files if they exist.
        layout: the family, if it is known.
        imgsz: the input size, if it is known: one side, or the height and width.
        provider: a device or an onnxruntime execution provider, such as "cuda".
        fast: list the rewrites that `fast` would allow, too.
        workers: how many photos are worked on at once. By default, one for each core.
        progress: shows how far a search has come.

    Raises:
        InspectionError: if the model cannot be read, or the photos hold nothing that it finds. Nothing is written.
    """
    if workers is not None and workers < 1:
        raise ArgumentError(f"workers must be at least 1, not {workers}")
    sources = [photos] if isinstance(photos, str | os.PathLike) else list(photos or ())
    is_one_image = len(sources) == 1 and os.path.isfile(sources[0])
    is_search = bool(sources) and not is_one_image
    given = _given_card(model, layout, imgsz)
    card_path = Path(card) if card else None
    sheet_path = card_path.with_suffix(".sheet.jpg") if card_path and is_search else None
    check_new_file(card_path, overwrite, [".yaml", ".yml"], [given.file])
    check_new_file(sheet_path, overwrite, [".jpg"])

    image = read_image(sources[0]) if is_one_image else None
    sample = read_photos(sources, leave_out=sheet_path) if is_search else []
    session = open_session(given.resolved, given.file, provider, threads=1)
    search = None
    try:
        if is_search:
            search = _search(session, given, sample, workers or usable_cores(), progress)
            detector = _without_assumed_preprocessing(search.guesses[0].detector)
        else:
            detector = load_detector(given, provider=provider, rewrite=False)
    except ModelError as error:
        if image is not None and card_path is None and (nearest := _only_plausible_hypothesis(session, given)):
            return Inspection(session, nearest, image=diagnose(nearest, image)["image"], diagnosis=str(error))
        raise InspectionError(str(error), Inspection(session)) from None

    keys = card_keys_of(detector, given.resolved)
    as_loaded = load_detector(Card.parse(keys), provider=provider, fast=fast)
    on_image = {} if image is None else diagnose(detector, image)
    if search and sheet_path:
        write_atomically(sheet_path, cv2.imencode(".jpg", contact_sheet(search.guesses, sample))[1].tobytes())
    if card_path:
        write_atomically(card_path, card_text(detector, given.resolved, search, card_path.parent).encode())
    return Inspection(
        session, detector, keys, as_loaded.rewrites, search=search, card=card_path, sheet=sheet_path, **on_image
    )


def _given_card(model: Model, layout: str | None, imgsz: int | Sequence[int] | None) -> Card:
    keys = card_keys(model, Path())
    if layout:
        keys["layout"] = {"name": layout}
    card = Card.parse(keys, "model")
    return Card.parse(keys | {"preprocess": card.preprocess | {"size": imgsz}}, "model") if imgsz else card


def _search(session: Session, given: Card, photos: list[Photo], workers: int, progress: Progress) -> Search:
    card = given.resolved
    if card.sha256 and card.file not in CATALOGUE and card.sha256.lower() != session.sha256:
        raise ModelError(f"{card.file} has changed: it does not match the sha256 that its card states")
    if name := card.layout.get("name"):
        LAYOUTS.get(name)  # an unknown one is an error that lists the known
    hypotheses = _hypotheses_at_any_size(session, card, given.file)
    with ThreadPoolExecutor(workers) as pool:
        try:
            return Searcher(hypotheses, card, photos, pool, progress).run()
        except NothingPassesError as error:
            raise ModelError(f"{error}{_why_loading_stops(given, session.provider)}") from None


def _why_loading_stops(given: Card, provider: str) -> str:
    """The cause that loading names, without its advice to run `inspect`."""
    advice = "; describe the layout in a model card"
    try:
        load_detector(given, provider=provider, rewrite=False)
    except ModelError as error:
        cause = re.split("; (?:try --layout|let detpost)", str(error).partition(": ")[2])[0]
        return f": {cause}" if ";" in cause else f": {cause}{advice}"
    return advice


def _hypotheses_at_any_size(session: Session, card: Card, origin: str) -> Hypotheses:
    """The model's hypotheses. A graph that declares a dynamic input shape may yet run at one size only."""
    try:
        return Hypotheses(session, card, origin)
    except ModelError:
        if not any(session.fixed_size) and "size" not in card.preprocess:
            for size in (*SIZES, *_RARER_SIZES):
                sized = card.model_copy(update={"preprocess": card.preprocess | {"size": size}})
                with contextlib.suppress(ModelError):
                    return Hypotheses(session, sized, origin)
        raise


def _only_plausible_hypothesis(session: Session, given: Card) -> Detector | None:
    """For a model that fails the checks, its family's usual hypothesis, if it clearly has a family."""
    try:
        hypotheses = Hypotheses(session, given.resolved, given.file).all()
    except ModelError:
        return None
    usual = [hypothesis for hypothesis in hypotheses if hypothesis.match.plausible and not hypothesis.detector.variant]
    is_explained = len(usual) == 1 and usual[0].problem is not None and not given.resolved.layout
    return usual[0].detector if is_explained else None


def _without_assumed_preprocessing(detector: Detector) -> Detector:
    """After a search, the findings say how the pre-processing was settled."""
    assumed = tuple(words for words in detector.assumed if "pre-processing" not in words)
    return dataclasses.replace(detector, assumed=assumed)
