"""From a config's keys to the proposer that they describe. A new kind of proposer gets its key here."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

from detpost import proposals
from detpost.config import Config, DetectionsEntry, ModelEntry
from detpost.config.sources import one_or_list
from detpost.detector import Card, Detector, load_detector
from detpost.errors import ConfigError
from detpost.proposals import BoxesOnly, Ensemble, Mirror, ModelProposer, Proposer, Tiles, find_flip_idx


class Runtime:
    """Where models run. It loads each model and reads each file of detections once, however many pipelines use it.

    Args:
        provider: an onnxruntime execution provider, such as "cuda".
        threads: for one inference; by default, all the cores that the process may use.
    """

    def __init__(self, provider: str | None = None, threads: int | None = None) -> None:
        self.provider = provider
        self.threads = threads
        self._detectors: dict[str, Detector] = {}
        self._files: dict[str, proposals.StoredProposer] = {}

    def detector(self, card: Card, fast: bool) -> Detector:
        """The loaded model that a card describes."""
        key = repr([card.stated(), fast])
        if key not in self._detectors:
            self._detectors[key] = load_detector(card, provider=self.provider, threads=self.threads, fast=fast)
        return self._detectors[key]

    def stored(self, entry: DetectionsEntry) -> proposals.StoredProposer:
        """The file of detections that an entry names."""
        key = repr([entry.file, entry.names, entry.labels])
        if key not in self._files:
            labels = Path(entry.labels) if entry.labels else None
            self._files[key] = proposals.StoredProposer(entry.file, entry.names, labels)
        if entry.sha256 and entry.sha256.lower() != self._files[key].sha256:
            raise ConfigError(f"{entry.file} has changed: it does not match the sha256 that the config states")
        return self._files[key]


def build_proposer(config: Config, runtime: Runtime) -> Proposer:
    """Each of the config's models, its mirror image and each file, pooled if there are several."""
    for key in ("flip", "slice"):
        if getattr(config, key) and not config.models:
            raise ConfigError(
                f"{config.origin}: {key} needs a model to run, and a file of detections has none; remove it"
            )
    if config.fitted_on and config.fitted_on != model_checksums(config, runtime):
        advice = "run `detpost tune` for this one, or use it anyway with --set fitted_on=null"
        raise ConfigError(f"{config.origin}: this config was fitted to another model; {advice}")
    parts = []
    weights = []
    for model in config.models:
        views = _views(model, config, runtime)
        parts += views
        weights += [model.weight] * len(views)
    for file in config.detections:
        stored = runtime.stored(file)
        parts.append(BoxesOnly(stored) if config.boxes_only else stored)
        weights.append(file.weight)
    return parts[0] if len(parts) == 1 else Ensemble(parts, weights)


def _views(model: ModelEntry, config: Config, runtime: Runtime) -> list[Proposer]:
    """A model inside whatever the config wraps around it, and with `flip` the same on the mirror image."""
    detector = runtime.detector(model, config.fast)
    proposer: Proposer = ModelProposer(detector, config.multi_label)
    with contextlib.suppress(ConfigError):  # only a flip has to know
        flip_idx = model.flip_idx or find_flip_idx(proposer.traits, detector.session.metadata)
        proposer.traits = dataclasses.replace(proposer.traits, flip_idx=tuple(flip_idx))
    if config.boxes_only:
        proposer = BoxesOnly(proposer)
    if config.slice:
        proposer = Tiles(proposer, config.slice)
    if not config.flip:
        return [proposer]
    return [proposer, Mirror(proposer, find_flip_idx(proposer.traits, {}))]


def model_checksums(config: Config, runtime: Runtime) -> list[str]:
    """The SHA-256 of each of the config's models."""
    return [runtime.detector(model, config.fast).session.sha256 for model in config.models]


def pinned_sources(config: Config, runtime: Runtime) -> dict[str, Any]:
    """The config's models and files, with their checksums and all that was recognised or chosen for them."""
    pinned = {}
    if config.models:
        models = [runtime.detector(model, config.fast).settings() | model.fusion_keys() for model in config.models]
        pinned["model"] = one_or_list(models)
    if config.detections:
        pinned["detections"] = [file.stated() | {"sha256": runtime.stored(file).sha256} for file in config.detections]
    return pinned
