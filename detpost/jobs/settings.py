"""`RunSettings`: what a run stores in its journal, so that `--resume` goes on with the same choices."""

import dataclasses
import json
from pathlib import Path
from typing import Any, NoReturn

from detpost.config import Config, ConfigSource, DetectionsSource, ModelSource, Overrides, load_configs
from detpost.config.overrides import Override, parse_overrides
from detpost.errors import ArgumentError, ModelError, listing
from detpost.pipeline import Pipeline
from detpost.section import as_list

_FLAGS = {
    "root": "the source folder",
    "draw": "--no-draw",
    "every": "--every",
    "font": "--font",
    "provider": "--device",
}


@dataclasses.dataclass(frozen=True)
class Request:
    """The pipeline that the caller asks for."""

    config: ConfigSource = None
    model: ModelSource = None
    detections: DetectionsSource = None
    overrides: Overrides = ()
    track: bool = False
    """Whether to track even if the config names no tracker."""

    @property
    def only_adjusts(self) -> bool:
        """Whether it leaves the config and the model open."""
        return not (self.config or self.model or self.detections)

    def stated(self) -> Any:
        """What the config, its model cards and the overrides say, as JSON data. No model is loaded."""
        config = self._read(self._all_overrides())
        return _as_json([config.settings(), [card.resolved.stated() for card in config.models]])

    def repeats(self, earlier: RunSettings) -> bool:
        """Whether it says what the request of an earlier run said."""
        config = self._read(self._all_overrides())
        # `stated` shows a score threshold that is left out as 0.25, but the model may have had its own.
        is_given = "score_threshold" in config.model_fields_set
        if is_given and config.score_threshold != earlier.config.get("score_threshold"):
            return False
        return bool(self.stated() == earlier.stated)

    def load(self, provider: str | None, threads: int | None) -> Pipeline:
        """Load the pipeline. Whatever was left open is recognised or chosen now."""
        return Pipeline.from_config(
            self.config,
            self.model,
            detections=self.detections,
            overrides=self._all_overrides(),
            provider=provider,
            threads=threads,
        )

    def _all_overrides(self) -> Overrides:
        if self.track and self._read(self.overrides).track is None:
            return [*parse_overrides(self.overrides), Override(("track",), True)]
        return self.overrides

    def _read(self, overrides: Overrides) -> Config:
        return load_configs([self.config], self.model, overrides, detections=self.detections)[0]


@dataclasses.dataclass(frozen=True)
class RunSettings:
    """Everything that decides what a run writes.

    Attributes:
        root: the folder that the records' `source` is relative to.
        config: `Pipeline.settings()`, which leaves nothing to be chosen again.
        stated: the `Request.stated()` that led to it. A journal of format 1 has none.
    """

    root: str
    draw: bool = True
    every: int = 1
    font: str | None = None
    provider: str | None = None
    formats: list[str] = dataclasses.field(default_factory=list)
    config: dict[str, Any] = dataclasses.field(default_factory=dict)
    stated: Any = None
    command: str = "run"


def start(request: Request, options: dict[str, Any], threads: int | None) -> tuple[RunSettings, Pipeline]:
    """The settings and the pipeline of a new run. `options` are the fields of `RunSettings` that the caller gave."""
    settings = RunSettings(**options)
    pipeline = request.load(settings.provider, threads)
    return dataclasses.replace(settings, config=pipeline.settings(), stated=request.stated()), pipeline


def resume(
    request: Request, options: dict[str, Any], threads: int | None, stored: dict[str, Any], folder: Path
) -> tuple[RunSettings, Pipeline]:
    """As `start`, but with the choices `stored` by the run in `folder`. What the caller gives must agree with them."""
    if stored["command"] != "run":
        raise ArgumentError(f"{folder} was written by `detpost {stored['command']}`; pass --overwrite to replace it")
    earlier = RunSettings(**stored)
    if changed := [flag for key, flag in _FLAGS.items() if key in options and _differs(key, options[key], earlier)]:
        _refuse(folder, [f"{flag} (it was {earlier.root})" if flag == _FLAGS["root"] else flag for flag in changed])

    asks_nothing = request.only_adjusts and not (request.overrides or request.track)
    if earlier.stated and (asks_nothing or request.repeats(earlier)):
        stated = earlier.stated
        pipeline = Request(earlier.config).load(earlier.provider, threads)
    else:
        if request.only_adjusts:  # a journal of format 1 does not say where the model is
            request = dataclasses.replace(request, config=earlier.config if earlier.stated else folder / "config.yaml")
        stated = request.stated()
        pipeline = _load_if_same(request, earlier, threads, folder)
    formats = list(dict.fromkeys(earlier.formats + options["formats"]))
    return dataclasses.replace(earlier, formats=formats, config=pipeline.settings(), stated=stated), pipeline


def _load_if_same(request: Request, earlier: RunSettings, threads: int | None, folder: Path) -> Pipeline:
    """The stored pipeline, if a request that is worded otherwise means the same, as when the model has moved.

    Both are loaded and asked for their settings, so a spelling or a default that one of them leaves out plays no part.
    """
    wanted = _as_json(request.load(earlier.provider, threads).settings())
    try:
        pipeline = Request(_with_files_of(wanted, earlier.config)).load(earlier.provider, threads)
    except ModelError, ArgumentError:  # the stored checksum or layout does not fit the file that is named now
        _refuse(folder, ["model"])
    actual = _as_json(pipeline.settings())
    for settings in (wanted, actual):
        for model in as_list(settings.get("model", [])):
            model.pop("rewrites", None)  # a timing chooses them, so the stored choice stands
        if not earlier.stated:  # a release that did not know a key of the model cannot have chosen it
            settings["model"] = _only_keys_of(earlier.config.get("model"), settings.get("model"))
    if changed := sorted(key for key in wanted.keys() | actual.keys() if wanted.get(key) != actual.get(key)):
        _refuse(folder, changed)
    return pipeline


def _differs(key: str, value: Any, earlier: RunSettings) -> bool:
    if key == "provider":
        return _short_provider(value) != _short_provider(earlier.provider)
    return bool(value != getattr(earlier, key))


def _short_provider(name: str | None) -> str:
    return (name or "cpu").lower().removesuffix("executionprovider")


def _with_files_of(donor: Any, settings: Any) -> Any:
    """`settings` with each `file` taken from the same place in `donor`. The same bytes are the same model anywhere."""
    if isinstance(settings, list) and isinstance(donor, list) and len(settings) == len(donor):
        return [_with_files_of(*pair) for pair in zip(donor, settings)]
    if isinstance(settings, dict) and isinstance(donor, dict):
        merged = {key: _with_files_of(donor.get(key), value) for key, value in settings.items()}
        if "file" in donor:
            merged["file"] = donor["file"]
        return merged
    return settings


def _only_keys_of(pattern: Any, settings: Any) -> Any:
    """`settings` without the keys, at any depth, that `pattern` lacks."""
    if isinstance(settings, dict) and isinstance(pattern, dict):
        return {key: _only_keys_of(pattern[key], value) for key, value in settings.items() if key in pattern}
    return settings


def _as_json(data: Any) -> Any:
    return json.loads(json.dumps(data, default=str))


def _refuse(folder: Path, changed: list[str]) -> NoReturn:
    advice = "give only the same sources and --out to go on as it began, or pass --overwrite to start again"
    raise ArgumentError(f"cannot resume {folder}: {listing(changed)} changed since that run; {advice}")
