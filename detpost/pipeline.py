"""`Pipeline`: a proposer finds candidates, a post-processor chooses among them, and the result is clipped."""

import contextlib
import copy
import json
import logging
import os
import weakref
from collections.abc import Generator, Sequence
from typing import Any

from detpost import streaming, timing
from detpost.assembly import Runtime, build_proposer, pinned_sources
from detpost.config import Config, ConfigSource, DetectionsSource, ModelSource, Overrides, load_config, load_configs
from detpost.config.config import PROPOSAL_KEYS
from detpost.cores import usable_cores
from detpost.detections import Detections
from detpost.errors import ArgumentError, DetpostError, MediaError
from detpost.media.addresses import without_secrets
from detpost.media.formats import count_pages
from detpost.media.sources import Input
from detpost.pixels import as_bgr
from detpost.postprocess import Postprocessor
from detpost.postprocess.postprocessor import warn_of_dropped
from detpost.proposals import Frame, Proposer, to_image
from detpost.streaming import ImageResult
from detpost.streaming import Result as Result

log = logging.getLogger("detpost")
# For each runtime that uses all cores for one inference, the one that `stream` uses in its place.
_single_threaded: weakref.WeakKeyDictionary[Runtime, Runtime] = weakref.WeakKeyDictionary()


class Pipeline:
    """Call it with an image to get `Detections`. One instance may be shared between threads, and pickled.

    `from_config` is the usual way to make one. The constructor takes a proposer of your own.

    Args:
        proposer: where candidates come from.
        config: its post-processing keys apply. By default, NMS.
        runtime: holds the config's loaded models.

    Attributes:
        traits: what the candidates are like.
        postprocess: the post-processor.
    """

    def __init__(self, proposer: Proposer, config: Config | None = None, runtime: Runtime | None = None) -> None:
        self.proposer = proposer
        self.traits = traits = proposer.traits
        self.config = (config or Config()).with_default_threshold(traits.score_threshold)
        self.runtime = runtime or Runtime()
        self._is_assembled = False  # whether the proposer is the config's, so that it can be built again
        self.postprocess = Postprocessor(
            self.config, self.config.origin, nms_free=traits.nms_free, sources=traits.sources
        )
        # A config that does not suit the model is refused now, and not at the first image.
        self.postprocess.class_rules(traits.names)
        self.config.draw.check_classes(traits.names)
        if traits.rotated:
            self.postprocess.check_rotated()
        if not traits.masks:
            self.postprocess.check_without_masks()

    @classmethod
    def from_config(
        cls,
        config: ConfigSource = None,
        model: ModelSource = None,
        *,
        detections: DetectionsSource = None,
        overrides: Overrides = (),
        provider: str | None = None,
        threads: int | None = None,
    ) -> Pipeline:
        """Load a model and a post-processor.

        Args:
            config: a preset's name, a YAML file or a dict.
            model: a catalogue name, an ONNX file or a model card. It replaces the config's. A list of them is fused.
            detections: a file of existing detections, or a list of them, in place of a model or beside it.
            overrides: "key=value" strings as for `--set`, or a dict by dotted key.
            provider: where the model runs, such as "cpu" or "cuda".
            threads: for one inference; by default, all the cores that the process may use.
        """
        return cls.from_configs(
            [config], model, detections=detections, overrides=overrides, provider=provider, threads=threads
        )[0]

    @classmethod
    def from_configs(
        cls,
        configs: Sequence[ConfigSource],
        model: ModelSource = None,
        *,
        detections: DetectionsSource = None,
        overrides: Overrides = (),
        provider: str | None = None,
        threads: int | None = None,
    ) -> list[Pipeline]:
        """Pipelines that share one loaded model. A config that names no model takes the others'."""
        runtime = Runtime(provider, threads)
        loaded = load_configs(configs, model, overrides, detections=detections)
        pipelines = [cls._assemble(config, runtime) for config in loaded]
        for config, pipeline in zip(loaded, pipelines):
            if pipeline.config.score_threshold != config.score_threshold:
                message = "%s: using its makers' confidence threshold of %g; --conf sets another"
                log.warning(message, pipeline.traits.name, pipeline.config.score_threshold)
                break
        for pipeline in pipelines:  # kernels load now, and not on the first image
            pipeline.postprocess.run(pipeline.traits.no_candidates())
        return pipelines

    @classmethod
    def _assemble(cls, config: Config, runtime: Runtime) -> Pipeline:
        pipeline = cls(build_proposer(config, runtime), config, runtime)
        pipeline._is_assembled = True
        return pipeline

    @property
    def names(self) -> tuple[str, ...]:
        """The class names by id. It is empty where the classes have no names."""
        return self.traits.names

    def __call__(self, image: Any) -> Detections:
        """The detections in one image, best first. It may be a path, a PIL image, or a BGR array or CPU tensor."""
        if isinstance(image, str | os.PathLike):
            frame = self._read(os.fspath(image))
        else:
            frame = Frame(as_bgr(image, self.config.pixel_range))
        result = self.run(frame)
        if result.dropped:
            warn_of_dropped(result.dropped)
        return result.detections

    def _read(self, path: str) -> Frame:
        name = without_secrets(path)
        if os.path.isdir(path) or (os.path.isfile(path) and count_pages(path) > 1):
            raise ArgumentError(f"{name} holds several images; use pipeline.stream")
        try:
            return streaming.read_frame(self, Input(path, name))
        except MediaError as error:
            raise MediaError(f"{name}: {error}") from None

    def stream(self, source: Any, *, every: int = 1, workers: int | None = None) -> Generator[ImageResult]:
        """A result for each image or frame of a source, in order. It works on all cores, a few images ahead.

        A file that cannot be read gives a result with an `error` and no detections, and a warning in the log. If the
        config has `track`, the detections of a video or a camera have `track_ids`, which start anew with each video.

        Args:
            source: a file, a folder, a glob, a video, a camera's number or a stream's address; or a list or other
                iterable of paths and images.
            every: take every Nth frame of a video or a camera.
            workers: how many images to work on at once; by default, enough to fill the cores.
        """
        streaming.check_counts(every=every, workers=workers)
        # A camera's frames come one at a time, so each may as well have all the threads.
        pipeline = self if streaming.is_camera(source) else self._for_many_images()
        workers = workers or max(usable_cores() // (self.runtime.threads or 1), 1)
        return streaming.stream(pipeline, source, every=every, workers=workers)

    def _for_many_images(self) -> Pipeline:
        """This pipeline with one thread per inference, as `detpost run` has it, unless the caller chose `threads`.

        An image on each core is faster than all cores on each image. The second copy of the model is loaded once.
        """
        runtime = self.runtime
        runs_on_cpu = self.config.models and (runtime.provider or "cpu").lower().startswith("cpu")
        if runtime.threads or not runs_on_cpu or not self._is_assembled or usable_cores() == 1:
            return self
        pinned = {key: value for key, value in self.settings().items() if key in PROPOSAL_KEYS}
        single_threaded = _single_threaded.setdefault(runtime, Runtime(runtime.provider, threads=1))
        pipeline = copy.copy(self)
        with contextlib.suppress(DetpostError):  # the file has gone or changed, but the loaded model still works
            pipeline.proposer = build_proposer(load_config(pinned), single_threaded)
        return pipeline

    def run(self, frame: Frame) -> Result:
        """Detect in one frame: `propose`, then `finish`."""
        return self.finish(self.propose(frame, self.postprocess.floor), frame.size)

    def propose(self, frame: Frame, floor: float) -> Detections:
        """The candidates that score above `floor`, in the pixels of the frame at its full size."""
        candidates = self.proposer.propose(frame, floor)
        if frame.size == frame.image.shape[:2]:
            return candidates
        enlargement = (frame.size[1] / frame.image.shape[1], frame.size[0] / frame.image.shape[0])
        return to_image(candidates, frame.size, scale=enlargement)

    def finish(self, candidates: Detections, image_size: tuple[int, int]) -> Result:
        """Post-process the candidates of an image of (height, width), clip what remains, and build its masks."""
        with timing.step("postprocess"):
            detections, dropped = self.postprocess.run(candidates.with_image_size(image_size))
            detections = detections.clipped().with_masks()
        return Result(detections, candidates, dropped)

    def with_config(self, config: Config) -> Pipeline:
        """A pipeline for another config. It reuses the proposer, or else any model that is loaded already."""
        if all(getattr(config, key) == getattr(self.config, key) for key in PROPOSAL_KEYS):
            pipeline = Pipeline(self.proposer, config, self.runtime)
            pipeline._is_assembled = self._is_assembled
            return pipeline
        if not self._is_assembled:
            keys = ", ".join(PROPOSAL_KEYS)
            raise ArgumentError(f"this pipeline has a proposer of your own, so these keys cannot change: {keys}")
        return Pipeline._assemble(config, self.runtime)

    def with_settings(self, **changes: Any) -> Pipeline:
        """A pipeline with some top-level config keys replaced, as in `with_settings(score_threshold=0.5)`."""
        keys = self.config.settings() | changes
        if changes.keys() & set(PROPOSAL_KEYS):
            return self.with_config(load_config(keys))
        unchanged = {key: getattr(self.config, key) for key in PROPOSAL_KEYS}
        return self.with_config(Config.parse(keys | unchanged, self.config.origin))

    def settings(self) -> dict[str, Any]:
        """A config that reproduces this pipeline. It leaves nothing to defaults or to recognition.

        A config cannot hold a proposer of your own, so that is left out.
        """
        keys = self.config.settings()
        pinned = {"postprocess": [stage.settings() for stage in self.postprocess.stages]}
        pinned |= pinned_sources(self.config, self.runtime)
        return {key: value for key, value in keys.items() if key not in pinned} | pinned


def run_together(pipelines: Sequence[Pipeline], frame: Frame) -> list[Result]:
    """Each pipeline's result for one frame. Those with the same proposer share one run of it."""
    floor = min(pipeline.postprocess.floor for pipeline in pipelines)
    proposed: dict[str, Detections] = {}
    results = []
    for pipeline in pipelines:
        key = json.dumps(pipeline.proposer.fingerprint())
        if key not in proposed:
            proposed[key] = pipeline.propose(frame, floor)
        results.append(pipeline.finish(proposed[key], frame.size))
    return results
