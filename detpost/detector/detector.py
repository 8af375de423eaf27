"""`Detector`: a session together with the decoder that suits it."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

import numpy as np

from detpost.detector.card import CATALOGUE, Card, Model, load_card
from detpost.detector.catalogue import fetch
from detpost.detector.decoder import Decoder
from detpost.detector.layout import Layout
from detpost.detector.names import COCO, as_names, literal, read_names
from detpost.detector.preprocess import Placement, Preprocess
from detpost.detector.recognition import Match, Probe, recognise
from detpost.detector.session import Session
from detpost.errors import ConfigError, ModelError

log = logging.getLogger("detpost")


class Detector:
    """A loaded model. Anything wrong with the file or its card is raised here, before any image is read.

    Attributes:
        family, why: the layout that was chosen, and the reason.
        class_count: the number of classes, where the outputs show it.
        nothing: no candidates, in the columns that this model gives.
        assumed: what neither the file nor a card stated.
    """

    def __init__(
        self, model: Model = None, *, provider: str | None = None, threads: int | None = None, fast: bool = False
    ) -> None:
        self.card, where = load_card(model)
        card, self.name = self.card, Path(where).name
        self.session = open_session(card, where, provider, threads)
        if card.sha256 and card.file not in CATALOGUE and card.sha256.lower() != self.session.sha256:
            raise ModelError(f"{card.file} has changed: it does not match the sha256 that its card or config states")
        probe = self._probe(where)
        keys = dict(card.layout)
        self.family = keys.pop("name", None)
        self.assumed: list[str] = []
        if self.family is None and {"boxes", "scores"} <= keys.keys():
            match = Match(Layout.parse(keys, f"{where}: layout"), Preprocess(), "the card describes it")
            self.family = "custom"
        else:
            self.family, match = recognise(probe, self.family, self.name)
        self.why = match.why
        layout = Layout.parse(match.layout.settings() | keys, f"{where}: layout")
        self.decoder = Decoder(layout, self._preprocess(match, where), (), self.session.output_names)
        if not (card.layout or match.stated or card.preprocess):
            self.assumed.append(f"{self.family}'s pre-processing ({self.decoder.preprocess})")
        origin = Placement((1, 1), (0, 0), probe.size)
        self._check(probe.outputs, origin)
        self.class_count = self.decoder.count_classes(probe.outputs)
        self.decoder = dataclasses.replace(self.decoder, names=self._names(match, probe, where))
        self.nothing = self.decoder.decode(probe.outputs, origin, np.inf)[:0]
        self.tight = fast and self._try_tight_padding()
        if self.assumed:
            log.warning("%s: assuming %s; a model card can state otherwise", self.name, " and ".join(self.assumed))

    def prepare(self, image: np.ndarray) -> tuple[np.ndarray, Placement]:
        return self.decoder.prepare(image, tight=self.tight)

    def settings(self) -> dict[str, Any]:
        """A card that leaves nothing to recognition."""
        decoder = self.decoder
        card = {"file": self.card.file, "sha256": self.session.sha256, "layout": decoder.layout.settings()}
        return card | {"preprocess": decoder.preprocess.settings(), "names": list(decoder.names) or None}

    def _size(self, preferred: tuple[int, int], where: str) -> tuple[int, int]:
        """The input's height and width: the graph's where fixed, else the card's, the metadata's or `preferred`."""
        fixed, stated = self.session.fixed_size, self.card.preprocess.get("size")
        size = Preprocess.parse({"size": stated or literal(self.session.metadata, "imgsz") or preferred}, where).size
        if stated and any(side not in (None, wanted) for side, wanted in zip(fixed, size)):
            raise ConfigError(f"{where}: preprocess.size: the model takes only height and width {list(fixed)}")
        return fixed[0] or size[0], fixed[1] or size[1]

    def _probe(self, where: str) -> Probe:
        session, size = self.session, self._size((640, 640), where)
        Preprocess.parse({"size": size}, where)
        noise = np.random.default_rng(0).random((1, session.channels, *size), np.float32)
        outputs = session.run(noise * 255 if session.dtype.kind == "u" else noise)
        if not all(isinstance(output, np.ndarray) and output.dtype.kind in "fiub" for output in outputs.values()):
            raise ModelError(f"{self.name}: not all its outputs are arrays of numbers; is it a detector?")
        inputs = tuple(each.name for each in session.inputs)
        return Probe(outputs, size, session.metadata, inputs, session.fixed_size == (None, None))

    def _preprocess(self, match: Match, where: str) -> Preprocess:
        keys, session = match.preprocess.settings(), self.session
        if session.dtype.kind in "iu":  # such a graph normalises for itself
            keys |= {"divide_by": 1, "mean": 0, "std": 1}
        if session.channels == 1:
            keys["channels"] = "gray"
        keys |= self.card.preprocess | {"size": self._size(match.preprocess.size, where)}
        preprocess = Preprocess.parse(keys, f"{where}: preprocess")
        if (preprocess.channels == "gray") != (session.channels == 1):
            raise ConfigError(f"{where}: preprocess.channels: the model's input has {session.channels} channel(s)")
        if preprocess.resize in ("shrink", "shortest_edge") and any(session.fixed_size):
            raise ConfigError(f"{where}: preprocess.resize: the model's input size is fixed, so use fit or stretch")
        return preprocess

    def _names(self, match: Match, probe: Probe, where: str) -> tuple[str, ...]:
        count = self.class_count
        stated, beside = literal(probe.metadata, "names"), Path(self.card.file).with_name("config.json")
        if self.card.names is not None:
            names = read_names(self.card.names)
        elif stated:
            names = as_names(stated, f"{self.name}: metadata")
        elif "pixel_values" in probe.inputs and beside.is_file():
            names = read_names(beside)
        else:
            count = count or self._classes_in_graph()
            names = match.names if len(match.names) == count else COCO if count == len(COCO) else ()
            if names is COCO:
                self.assumed.append("COCO's names for its 80 classes")
        if names and count is not None and len(names) != count:
            raise ConfigError(f"{where}: {len(names)} class names for {count} classes; correct `names` in a model card")
        return names

    def _classes_in_graph(self) -> int | None:
        """A graph that takes the best of rows x classes finds the class by dividing the index by their number."""
        from onnx.numpy_helper import to_array

        graph = self.session.graph().graph
        constants = {tensor.name: tensor for tensor in graph.initializer}
        constants |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
        indices = {node.output[1] for node in graph.node if node.op_type == "TopK"}
        for node in graph.node:
            if node.op_type in ("Div", "Mod") and node.input[0] in indices:
                divisor = constants.get(node.input[1])
                if divisor and divisor.data_type and not divisor.external_data and to_array(divisor).size == 1:
                    return int(to_array(divisor).item())
        return None

    def _check(self, outputs: dict[str, np.ndarray], placement: Placement) -> None:
        try:
            nothing = self.decoder.decode(outputs, placement, np.inf)[:0]
            self.decoder.add_masks(nothing, outputs, placement, (1, 1))
        except ModelError as error:
            raise ModelError(f"{self.name}: {error}") from None

    def _try_tight_padding(self) -> bool:
        """Whether the graph runs on less padding. One with baked-in grids or shapes does not."""
        preprocess, session = self.decoder.preprocess, self.session
        if preprocess.resize != "fit":
            return False
        try:
            self.session = session.any_size() if any(session.fixed_size) else session
            for shape in [(48, 64, 3), (64, 43, 3), (9, 64, 3)]:
                blob, placement = self.decoder.prepare(np.zeros(shape, np.uint8), tight=True)
                self._check(self.session.run(blob), placement)
        except ModelError:
            self.session = session
            return False
        return True


def open_session(card: Card, where: str, provider: str | None, threads: int | None = None) -> Session:
    source: Path | bytes = Path(card.file)
    if card.file == "circles":
        from detpost_models import circles

        source = circles.build()
    elif card.file in CATALOGUE and card.url and card.sha256:
        source = fetch(card.url, card.sha256)
    return Session(source, Path(where).name, provider, threads)
