"""`Decoder`: everything around a model but running it."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from detpost import ops
from detpost.detections import Detections
from detpost.detector import coding
from detpost.detector.layout import GRID_CODINGS, Layout
from detpost.detector.masks import build_mask
from detpost.detector.preprocess import Placement, Preprocess
from detpost.detector.tables import Table, locate
from detpost.errors import ArgumentError, ModelError, listing
from detpost.pixels import as_bgr

Outputs = Mapping[str, np.ndarray] | Sequence[np.ndarray] | np.ndarray
_CLASS_COLUMNS = {"none": slice(None), "first": slice(1, None), "last": slice(-1)}
_NO_ANCHORS = np.empty((0, 4), np.float32)


@dataclasses.dataclass(frozen=True)
class Decoder:
    """For those who run the model themselves: `prepare` an image, run it, and `decode` the outputs."""

    layout: Layout
    preprocess: Preprocess
    names: tuple[str, ...] = ()
    output_names: tuple[str, ...] = ()

    @staticmethod
    def from_model(model: str | os.PathLike[str] | Mapping[str, Any]) -> "Decoder":
        """The decoder for a catalogue name, an ONNX file or a model card."""
        from detpost.detector.detector import Detector

        return Detector(model).decoder

    def prepare(self, image: np.ndarray, *, tight: bool = False) -> tuple[np.ndarray, Placement]:
        """A BGR image as a float32 NCHW input, and the record that maps boxes back.

        `tight` pads little more than the stride needs, for a graph that takes any size.
        """
        arranged, placement = self.preprocess.arrange(as_bgr(image), tight)
        return self.preprocess.normalise(arranged), placement

    def decode(
        self, outputs: Outputs, placement: Placement, score_threshold: float = 0.001, multi_label: bool = False
    ) -> Detections:
        """The candidates of the batch's first image, in source pixels, neither suppressed nor clipped.

        `outputs` is a dict by name, or a list in the order of `output_names`.
        """
        layout, tables = self.layout, self._tables(self._first_image(outputs))
        with np.errstate(all="ignore"):  # what overflows is dropped, and counted, by the post-processor
            rows, scores, class_ids = self._select(tables, score_threshold, multi_label)
            anchor = _NO_ANCHORS
            if layout.box_coding in GRID_CODINGS:
                anchor = coding.anchors(layout, placement.input_size)
                if len(anchor) != tables["boxes"].rows:
                    grid = (
                        f"strides {listing(layout.strides)} on a {placement.input_size} input make {len(anchor)} rows"
                    )
                    raise ModelError(f"{grid}, but the model gives {tables['boxes'].rows}; set the layout's strides")
                anchor = anchor.take(rows, 0)
            boxes = coding.decode_boxes(layout, tables["boxes"].take(rows), anchor, placement.input_size)
            boxes, extras = placement.to_source(boxes), {}
            if layout.angle:
                centres, extents = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
                extras["rotated"] = np.hstack([centres, extents, tables["angle"].take(rows)])
                boxes = ops.bounds(extras["rotated"].astype(np.float64)).astype(np.float32)
            if layout.keypoints:
                points = coding.decode_keypoints(layout, tables["keypoints"].take(rows), anchor, placement.input_size)
                points[..., :2] = placement.to_source(points[..., :2])
                extras["keypoints"] = points
            if layout.mask_coefficients:
                extras["mask_coefficients"] = tables["mask_coefficients"].take(rows)
        return Detections(boxes, scores, class_ids, names=self.names, rows=rows, **extras)

    def add_masks(
        self, detections: Detections, outputs: Outputs, placement: Placement, image_size: tuple[int, int]
    ) -> Detections:
        """Turn the mask coefficients of the final detections into masks on an image of (height, width)."""
        if not self.layout.prototypes:
            return detections
        named = self._first_image(outputs)
        prototypes = named[locate(self.layout.prototypes[0], tuple(named))[0][0]]
        if prototypes.ndim != 3 or len(prototypes) != detections.mask_coefficients.shape[1]:
            raise ModelError(f"prototypes of shape {prototypes.shape} do not fit the layout's mask_coefficients")
        masks = np.empty(len(detections), object)
        for i, (coefficients, box) in enumerate(zip(detections.mask_coefficients, detections.boxes)):
            masks[i] = build_mask(prototypes, coefficients, box, placement, image_size)
        return detections.replace(masks=masks, mask_coefficients=None)

    def count_classes(self, outputs: Outputs) -> int | None:
        """The number of classes, where the outputs show it."""
        width = self._tables(self._first_image(outputs))["scores"].width
        return None if self.layout.class_ids else width - (self.layout.background != "none")

    def _first_image(self, outputs: Outputs) -> dict[str, np.ndarray]:
        if not isinstance(outputs, Mapping):
            arrays = [outputs] if isinstance(outputs, np.ndarray) else list(outputs)
            if len(arrays) != len(self.output_names or arrays):
                raise ArgumentError(f"expected the outputs {listing(self.output_names)}, not {len(arrays)} arrays")
            outputs = dict(zip(self.output_names or map(str, range(len(arrays))), arrays))
        named = {name: np.asarray(output) for name, output in outputs.items()}
        batched = named[locate(self.layout.boxes[0], tuple(named))[0][0]].ndim > 2
        return {name: output[0] if batched and output.ndim else output for name, output in named.items()}

    def _tables(self, outputs: Mapping[str, np.ndarray]) -> dict[str, Table]:
        layout = self.layout
        steps = {"boxes": 4, "scores": 1, "keypoints": layout.keypoint_size, "mask_coefficients": 1}
        keys = [*steps, "class_ids", "objectness", "angle", "batch_index", "count"]
        tables = {key: Table(outputs, picks, layout.channels_first) for key in keys if (picks := getattr(layout, key))}
        for key, table in tables.items():
            fits = table.width % steps[key] == 0 if key in steps else table.width == 1
            if key == "boxes" and layout.box_coding != "distance":
                fits = table.width == 4
            if key == "scores":
                fits = table.width == 1 if layout.class_ids else table.width > (layout.background != "none")
            if not fits or (key != "count" and table.rows != tables["boxes"].rows):
                found = f"{table.rows} rows of {table.width} columns, beside {tables['boxes'].rows} boxes"
                raise ModelError(f"the layout's {key} has {found}; check its picks and channels_first")
        return tables

    def _select(self, tables: dict[str, Table], floor: float, multi_label: bool) -> tuple[np.ndarray, ...]:
        """Rows, scores and classes above the floor. A NaN passes, so that it is counted later."""
        layout, table = self.layout, tables["scores"]
        columns = _CLASS_COLUMNS[layout.background]
        activate = coding.sigmoid if layout.score_coding == "sigmoid" else np.asarray
        objectness = activate(tables["objectness"].take()[:, 0]) if layout.objectness else None
        if layout.score_coding == "softmax":
            passed = np.ones(table.rows, bool)
        elif objectness is None:
            passed = ~(activate(table.largest(columns)) <= floor)
        else:  # a score cannot exceed its objectness, or the root of it
            passed = ~(objectness <= (floor**2 * 0.999 if layout.score_coding == "geometric_mean" else floor))
        if layout.count:
            passed[int(tables["count"].take()[0, 0]) :] = False
        if layout.batch_index:
            passed &= tables["batch_index"].take()[:, 0] == 0
        if layout.class_ids:
            passed &= tables["class_ids"].take()[:, 0] >= 0
        rows = passed.nonzero()[0]
        scores = (coding.softmax if layout.score_coding == "softmax" else activate)(table.take(rows))[:, columns]
        if objectness is not None:
            scores = scores * objectness[rows, None]
        if layout.score_coding == "geometric_mean":
            scores = np.sqrt(scores.clip(0, 1))
        if multi_label:
            found, classes = np.divmod(np.flatnonzero(~(scores <= floor)), scores.shape[1])
        else:
            classes = scores.argmax(1)
            found = (~(scores[np.arange(len(rows)), classes] <= floor)).nonzero()[0]
            classes = classes[found]
        rows, scores = rows[found], scores[found, classes]
        return rows, scores, np.rint(tables["class_ids"].take(rows)[:, 0]).astype(int) if layout.class_ids else classes
