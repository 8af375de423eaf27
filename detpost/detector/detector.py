"""`Detector`: a loaded model, ready to run on each image."""

import dataclasses
from typing import Any

import numpy as np

from detpost import timing
from detpost.detections import Detections
from detpost.detector import buffers, decoding
from detpost.detector.layout import Layout
from detpost.detector.preprocess import Placement, Preprocess
from detpost.detector.session import Session


@dataclasses.dataclass(frozen=True)
class Detector:
    """A session, with how to feed it and how to read it. `load_detector` makes one.

    Attributes:
        file: the ONNX file or catalogue name.
        class_count: the number of classes, where the outputs show it.
        score_threshold: the family's own default, if it has one.
        tight: whether inputs are padded no further than the stride needs.
        family, why: the layout that was chosen, and the reason.
        variant: how the model differs from its family's usual export, if it does.
        assumed: what neither the file nor a card stated.
        rewrites: a sentence for each change that was made to the graph to run it faster.
        allowed_rewrites: the card's `rewrites`, or else the names of all but those that a check or a timing ruled out.
    """

    session: Session
    layout: Layout
    preprocess: Preprocess
    file: str
    names: tuple[str, ...] = ()
    class_count: int | None = None
    keypoint_count: int = 0
    score_threshold: float | None = None
    tight: bool = False
    family: str = "custom"
    why: str = ""
    variant: str = ""
    assumed: tuple[str, ...] = ()
    rewrites: tuple[str, ...] = ()
    allowed_rewrites: tuple[str, ...] | None = None

    @property
    def name(self) -> str:
        """What messages call the model."""
        return self.session.name

    def with_preprocess(self, preprocess: Preprocess) -> Detector:
        """The same model, fed differently. A size other than a fixed input's is a ModelError unless it runs so."""
        return dataclasses.replace(self, session=self.session.taking(preprocess), preprocess=preprocess)

    def prepare(self, image: np.ndarray, *, empty: buffers.Allocator = buffers.fresh) -> tuple[np.ndarray, Placement]:
        """A BGR image as the model's input, and the record that maps boxes back."""
        arranged, placement = self.preprocess.arrange(image, self.tight, empty=empty)
        return self.preprocess.normalise(arranged, empty=empty), placement

    def detect(self, image: np.ndarray, score_threshold: float, *, multi_label: bool = False) -> Detections:
        """The candidates in a BGR image, in its own pixels, neither suppressed nor clipped."""
        with timing.step("prepare"):
            blob, placement = self.prepare(image, empty=buffers.reused)
        with timing.step("infer"):
            outputs = self.session.run(blob, score_threshold)
        with timing.step("decode"):
            found = decoding.decode(
                self.layout, outputs, placement, score_threshold, multi_label=multi_label, names=self.names
            )
            if not self.layout.prototypes:
                return found
            logits = decoding.mask_logits(self.layout, outputs, placement, found.rows, image.shape[:2])
            return found.replace(mask_logits=logits)

    def settings(self) -> dict[str, Any]:
        """The keys of a card that leaves nothing to recognition."""
        keys: dict[str, Any] = {
            "file": self.file,
            "sha256": self.session.sha256,
            "layout": self.layout.settings(),
            "preprocess": self.preprocess.settings(),
            "names": list(self.names) or None,
        }
        if self.session.input_values:
            keys["inputs"] = dict(self.session.input_values)
        if self.allowed_rewrites is not None:
            keys["rewrites"] = list(self.allowed_rewrites)
        return keys
