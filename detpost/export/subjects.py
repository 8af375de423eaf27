"""The two things that can be exported. Each makes its ONNX file, and the cases that the file is checked on."""

import dataclasses
import functools
import os
from collections.abc import Iterable, Iterator

import numpy as np
import onnx

from detpost.assembly import Runtime, build_proposer
from detpost.config import Config
from detpost.detections import Detections
from detpost.detector import Card, Detector, load_detector
from detpost.export import graph, metadata
from detpost.export.check import Case
from detpost.export.samples import Images, Resized, generated_candidates
from detpost.pipeline import Pipeline
from detpost.postprocess import Postprocessor
from detpost.proposals import Frame


class _Loaded(Runtime):
    """Hands a proposer one model that is loaded already."""

    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self._detector = detector

    def detector(self, card: Card, fast: bool) -> Detector:
        return self._detector


@dataclasses.dataclass(frozen=True)
class WholePipeline:
    """From an image to its detections."""

    postprocessor: Postprocessor
    pipeline: Pipeline
    detector: Detector
    images: Iterable[np.ndarray]
    channels: str

    @staticmethod
    def load(
        config: Config, *, photos: str | os.PathLike[str] | None, channels: str, provider: str | None
    ) -> WholePipeline:
        """With the model as the user's file has it, and not as it would be rewritten for this machine."""
        images = Images(photos, config.pixel_range)
        detector = load_detector(config.models[0], provider=provider, fast=config.fast, rewrite=False)
        pipeline = Pipeline(build_proposer(config, _Loaded(detector)), config)
        return WholePipeline(pipeline.postprocess, pipeline, detector, images, channels)

    def postprocessor_alone(self, *, on_images: bool) -> PostprocessorAlone:
        """Its post-processor, to be checked on the candidates in its images or on generated ones."""
        return PostprocessorAlone(self.postprocessor, self.pipeline.names, self if on_images else None)

    def build(self) -> onnx.ModelProto:
        """The graph, with its metadata."""
        parts = self.detector, self.pipeline.config, self.postprocessor, self.channels
        model = graph.pipeline_graph(*parts)
        onnx.helper.set_model_props(model, metadata.pipeline_metadata(*parts))
        return model

    def without_resizing(self) -> WholePipeline:
        """The same, with each image brought beforehand to the size at which the model sees it."""
        return dataclasses.replace(self, images=Resized(self.images, self.detector.preprocess))

    def candidates(self, floor: float) -> Iterator[Detections]:
        """Those of each image."""
        return (self.pipeline.propose(Frame(image), floor) for image in self.images)

    def cases(self) -> Iterator[Case]:
        """Each image, with the pipeline's detections."""
        for image in self.images:
            candidates = self.pipeline.propose(Frame(image), self.postprocessor.floor)
            detections, _ = self.postprocessor.run(candidates.with_image_size(image.shape[:2]))
            pixels = np.ascontiguousarray(image if self.channels == "bgr" else image[..., ::-1])
            blob = self.detector.prepare(image)[0].astype(self.detector.session.dtype)
            yield Case({"image": pixels}, detections.clipped(), functools.partial(self.detector.session.run, blob))


@dataclasses.dataclass(frozen=True)
class PostprocessorAlone:
    """From candidates to detections. It is checked on a pipeline's candidates in photos, or else on generated ones."""

    postprocessor: Postprocessor
    names: tuple[str, ...] = ()
    source: WholePipeline | None = None

    def build(self) -> onnx.ModelProto:
        """The graph, with its metadata."""
        model = graph.postprocessor_graph(self.postprocessor, self.names)
        onnx.helper.set_model_props(model, metadata.postprocessor_metadata(self.postprocessor, self.names))
        return model

    def candidates(self, floor: float) -> Iterator[Detections]:
        """Each set, with only the columns that the graph takes."""
        if self.source is None:
            yield from generated_candidates(self.postprocessor, self.names)
            return
        for found in self.source.candidates(floor):
            yield Detections(found.boxes, found.scores, found.class_ids, names=self.names)

    def cases(self) -> Iterator[Case]:
        """Each set, with the post-processor's detections."""
        for found in self.candidates(self.postprocessor.floor):
            feeds = {f"candidate_{name}": found.columns[name] for name in ("boxes", "scores", "class_ids")}
            yield Case(feeds, self.postprocessor.run(found)[0])


type Subject = WholePipeline | PostprocessorAlone
