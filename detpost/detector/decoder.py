"""`Decoder`: pre-processing and decoding, for those who run the model themselves."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from detpost.detections import Detections
from detpost.detections.arrays import to_array
from detpost.detector import decoding
from detpost.detector.card import Card, card_keys
from detpost.detector.layout import Layout
from detpost.detector.loading import load_detector
from detpost.detector.preprocess import Placement, Preprocess
from detpost.errors import ArgumentError, listing
from detpost.pixels import as_bgr

type Outputs = Mapping[str, np.ndarray] | Sequence[np.ndarray] | np.ndarray


@dataclasses.dataclass(frozen=True)
class Decoder:
    """`prepare` an image, run the model on it with any runtime, and `decode` the outputs."""

    layout: Layout
    preprocess: Preprocess
    names: tuple[str, ...] = ()
    output_names: tuple[str, ...] = ()

    @staticmethod
    def from_model(model: str | os.PathLike[str] | Mapping[str, Any]) -> Decoder:
        """The decoder for a catalogue name, an ONNX file or a model card."""
        detector = load_detector(Card.parse(card_keys(model, Path()), "model"), rewrite=False)
        return Decoder(detector.layout, detector.preprocess, detector.names, detector.session.output_names)

    def prepare(self, image: np.ndarray, *, tight: bool = False) -> tuple[np.ndarray, Placement]:
        """A BGR image as a float32 NCHW input, and the record that maps boxes back.

        `tight` pads little more than the stride needs, for a graph with a dynamic input shape.
        """
        arranged, placement = self.preprocess.arrange(as_bgr(image), tight)
        return self.preprocess.normalise(arranged), placement

    def decode(
        self, outputs: Outputs, placement: Placement, score_threshold: float = 0.001, multi_label: bool = False
    ) -> Detections:
        """The candidates of the batch's first image, in source pixels, neither suppressed nor clipped.

        `outputs` is a dict by name, or a list in the order of `output_names`.
        """
        named = self._by_name(outputs)
        return decoding.decode(
            self.layout, named, placement, score_threshold, multi_label=multi_label, names=self.names
        )

    def add_masks(
        self, detections: Detections, outputs: Outputs, placement: Placement, image_size: tuple[int, int]
    ) -> Detections:
        """The final detections with their masks on an image of (height, width), if the model has masks."""
        if not self.layout.prototypes:
            return detections
        logits = decoding.mask_logits(self.layout, self._by_name(outputs), placement, detections.rows, image_size)
        return detections.replace(mask_logits=logits).with_masks()

    def _by_name(self, outputs: Outputs) -> dict[str, np.ndarray]:
        if not isinstance(outputs, Mapping):
            arrays = [outputs] if isinstance(outputs, np.ndarray) else list(outputs)
            if self.output_names and len(arrays) != len(self.output_names):
                raise ArgumentError(f"expected the outputs {listing(self.output_names)}, not {len(arrays)} arrays")
            outputs = dict(zip(self.output_names or map(str, range(len(arrays))), arrays))
        return {name: to_array(output) for name, output in outputs.items()}
