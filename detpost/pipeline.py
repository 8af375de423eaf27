"""`Pipeline`: image -> detector -> post-processor."""

import dataclasses
import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from detpost import slicing
from detpost.config import Config, Overrides, Source, load_config
from detpost.detections import Detections
from detpost.detector import Detector, Placement
from detpost.errors import ConfigError
from detpost.pixels import as_bgr
from detpost.postprocess import Postprocessor
from detpost.postprocess.stage import parse_stage

Window = tuple[int, int, int, int]


class Stopwatch:
    """Seconds by stage. Each `lap` is charged the time since the last."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._last = time.perf_counter()

    def lap(self, stage: str) -> None:
        last, self._last = self._last, time.perf_counter()
        self.seconds[stage] += self._last - last


class Frame:
    """An image with the model's outputs for it, so that pipelines which share a detector run it once.

    `size` is the source's (height, width) where `image` was decoded smaller than that.
    """

    def __init__(self, image: np.ndarray, size: tuple[int, int] | None = None, shared: bool = False) -> None:
        self.image = as_bgr(image)
        self.size: tuple[int, int] = size or (image.shape[0], image.shape[1])
        self.watch = Stopwatch()
        self._shared = shared
        self._outputs: dict[Window, tuple[dict[str, np.ndarray], Placement]] = {}

    def infer(self, detector: Detector, window: Window) -> tuple[dict[str, np.ndarray], Placement]:
        if window not in self._outputs:
            if not self._shared:  # a large image's tiles would fill the memory
                self._outputs.clear()
            zoom = self.image.shape[1] / self.size[1], self.image.shape[0] / self.size[0]
            left, top, right, bottom = (round(side * zoom[i % 2]) for i, side in enumerate(window))
            blob, placement = detector.prepare(self.image[top:bottom, left:right])
            self.watch.lap("prepare")
            self._outputs[window] = detector.session.run(blob), placement.of_part(window[0], window[1], zoom)
            self.watch.lap("infer")
        return self._outputs[window]


@dataclasses.dataclass(frozen=True)
class Result:
    detections: Detections
    candidates: Detections
    dropped: int
    """How many candidates had a NaN or infinite value."""


class Pipeline:
    """Call it with a BGR image to get `Detections`. One instance may be shared between threads."""

    def __init__(self, config: Config, detector: Detector, where: str = "config") -> None:
        layout = detector.decoder.layout
        if config.postprocess is None:
            config = config.model_copy(update={"postprocess": [parse_stage("none" if layout.nms_free else "nms")]})
        self.config, self.detector, self.names = config, detector, detector.decoder.names
        self.postprocess = Postprocessor(config, where)
        self.postprocess.check(self.names, rotated=bool(layout.angle))

    @classmethod
    def from_config(
        cls,
        config: Source = None,
        model: Source = None,
        *,
        overrides: Overrides = (),
        provider: str | None = None,
        threads: int | None = None,
    ) -> "Pipeline":
        """Load a model and a post-processor.

        Args:
            config: a preset's name, a YAML file or a dict.
            model: a catalogue name, an ONNX file or a model card. It replaces the config's.
            overrides: "key=value" strings as for `--set`, or a dict by dotted key.
            provider: an onnxruntime execution provider, such as "cuda".
            threads: for one inference; by default, all the cores that the process may use.
        """
        return cls.from_configs([config], model, overrides=overrides, provider=provider, threads=threads)[0]

    @classmethod
    def from_configs(
        cls,
        configs: Sequence[Source],
        model: Source = None,
        *,
        overrides: Overrides = (),
        provider: str | None = None,
        threads: int | None = None,
    ) -> list["Pipeline"]:
        """Pipelines that share one loaded model. A config that names no model takes the others'."""
        loaded = [load_config(config, model, overrides) for config in configs]
        card: dict[str, Any] = next((config.model for config, _ in loaded if config.model), {})
        loaded = [
            each if each[0].model or not card else load_config(config, card, overrides)
            for config, each in zip(configs, loaded)
        ]
        for config, where in loaded:
            if (config.model, config.fast) != (card, loaded[0][0].fast):
                raise ConfigError(f"{where}: the configs differ in `model` or `fast`; choose one model with --model")
        detector = Detector(card, provider=provider, threads=threads, fast=loaded[0][0].fast)
        pipelines = [cls(config, detector, where) for config, where in loaded]
        for pipeline in pipelines:  # kernels load now, and not on the first image
            pipeline.postprocess.run(detector.nothing)
        return pipelines

    def __call__(self, image: np.ndarray) -> Detections:
        result = self.run(Frame(image))
        if result.dropped:
            logging.getLogger("detpost").warning("dropped %d candidates with a NaN or infinite value", result.dropped)
        return result.detections

    def with_settings(self, **changes: Any) -> "Pipeline":
        """The same model with some config keys replaced."""
        return Pipeline(Config.parse(self.config.settings() | changes, "config"), self.detector)

    def run(self, frame: Frame) -> Result:
        candidates = self.propose(frame, self.postprocess.floor)
        detections, dropped = self.postprocess.run(candidates)
        detections = clip(detections, frame.size)
        if self.detector.decoder.layout.prototypes:
            detections = self._add_masks(detections, frame)
        frame.watch.lap("postprocess")
        return Result(detections.replace(tiles=None) if self.config.slice else detections, candidates, dropped)

    def propose(self, frame: Frame, floor: float) -> Detections:
        """The candidates that score above `floor`, from all tiles, in source pixels."""
        decoder, parts = self.detector.decoder, slicing.windows(self.config.slice, *frame.size)
        lowest, found = floor if len(parts) == 1 else min(floor, slicing.CREDIBLE * 0.999), []
        for window in parts:
            found.append(decoder.decode(*frame.infer(self.detector, window), lowest, self.config.multi_label))
            frame.watch.lap("decode")
        if len(parts) == 1:
            return found[0]
        candidates = Detections.concatenate(found)
        tiles = np.repeat(np.arange(len(parts)), [len(each) for each in found])
        candidates = candidates.replace(tiles=tiles, rows=candidates.rows + (tiles << 32))
        return slicing.join(candidates, parts, decoder.layout.nms_free)

    def settings(self) -> dict[str, Any]:
        """A config that reproduces this pipeline, with the model's checksum."""
        keys = self.config.settings()
        keys.pop("model", None)
        return keys | {"model": self.detector.settings()}

    def _add_masks(self, detections: Detections, frame: Frame) -> Detections:
        """A tile whose prototypes are no longer held runs again."""
        parts = slicing.windows(self.config.slice, *frame.size)
        tiles = detections.tiles if len(parts) > 1 else np.zeros(len(detections), int)
        masks = np.empty(len(detections), object)
        for tile in np.unique(tiles)[::-1]:
            own, outputs = tiles == tile, frame.infer(self.detector, parts[tile])
            masks[own] = self.detector.decoder.add_masks(detections[own], *outputs, frame.size).masks
        return detections.replace(masks=masks, mask_coefficients=None)


def clip(detections: Detections, size: tuple[int, int]) -> Detections:
    """Clip boxes to an image of (height, width)."""
    limits = np.array(size[::-1] * 2, detections.boxes.dtype)
    return detections.replace(boxes=np.minimum(np.maximum(detections.boxes, 0), limits))
