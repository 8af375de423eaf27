"""`export_onnx`: build the graph, check it against the pipeline, and only then write it."""

import dataclasses
import logging
import os
from pathlib import Path

from detpost.config import ConfigSource, DetectionsSource, ModelSource, Overrides, load_configs, load_postprocessor
from detpost.config.document import read_document
from detpost.detector.providers import reason
from detpost.errors import ArgumentError, DetpostError, ModelError, listing, require, unknown
from detpost.export import refusals
from detpost.export.check import Check
from detpost.files import check_new_file, write_atomically

_CHANNELS = ("bgr", "rgb")


@dataclasses.dataclass(frozen=True)
class Exported:
    """A file that `export_onnx` wrote.

    Attributes:
        path: where it is.
        opset: of its standard operators.
        inputs, outputs: their names.
        floor: the score above which its stages use candidates.
        checks: the first is of the file as it is. More follow where that could not settle whether it agrees.
    """

    path: Path
    opset: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    floor: float
    checks: list[Check]


def export_onnx(
    out: str | os.PathLike[str],
    *,
    config: ConfigSource = None,
    model: ModelSource = None,
    channels: str = "bgr",
    postprocess_only: bool = False,
    check: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    detections: DetectionsSource = None,
    overrides: Overrides = (),
    provider: str | None = None,
) -> Exported:
    """Write a pipeline as one ONNX file, from a uint8 image of any size to its final detections.

    The file is written only if it agrees with the pipeline. What a graph cannot hold is a ConfigError that names it.

    Args:
        out: the .onnx file to write.
        config, model, detections, overrides: as for `Pipeline.from_config`.
        channels: the order of the input's colours, "bgr" or "rgb".
        postprocess_only: write only the post-processor, from candidates to detections. It needs no model.
        check: a photo, a folder or a glob to check the file on. By default, generated images or candidates.
        overwrite: replace `out` if it exists. An input is never replaced.
        provider: where the check runs.
    """
    for package in ("ndonnx", "spox"):
        require(package, "export", "detpost export")
    from detpost.export import subjects, verdict  # noqa: PLC0415  (they need the extra)
    from detpost.export.model import custom_operators  # noqa: PLC0415

    out = Path(out)
    channels = channels.lower()
    if channels not in _CHANNELS:
        raise ArgumentError(unknown("order of channels", channels, _CHANNELS))
    if postprocess_only and channels != "bgr":
        raise ArgumentError("a post-processor alone takes no image; leave out --channels")
    [settings] = load_configs([config], model, overrides, detections=detections)
    refusals.check_config(settings)
    check_new_file(out, overwrite, [".onnx"], [settings.models[0].resolved.file])

    subject: subjects.Subject
    if postprocess_only and not (model or read_document(config).keys.get("model")):
        if check is not None:
            raise ArgumentError("to check a post-processor on photos, name the --model that finds their candidates")
        subject = subjects.PostprocessorAlone(load_postprocessor(config, overrides=overrides))
    else:
        whole = subjects.WholePipeline.load(settings, photos=check, channels=channels, provider=provider)
        refusals.check_proposer(whole.pipeline.proposer, postprocess_only=postprocess_only)
        if isinstance(source := whole.detector.session.source, Path):  # a catalogue model's file is known only now
            check_new_file(out, overwrite, [".onnx"], [source])
        subject = whole.postprocessor_alone(on_images=check is not None) if postprocess_only else whole
    refusals.check_stages(subject.postprocessor, settings.origin)

    try:
        graph = subject.build()
    except DetpostError, MemoryError:
        raise
    except Exception as error:  # ONNX's tools are stricter than onnxruntime, and their errors share no base class
        raise ModelError(f"{out.name} cannot be built: {type(error).__name__}: {reason(error)}") from error
    if operators := custom_operators(graph):
        logging.getLogger("detpost").warning("not every runtime knows the model's operators %s", listing(operators))
    content = graph.SerializeToString()
    checks = verdict.verify(subject, content, name=out.name, provider=provider)
    write_atomically(out, content)
    return Exported(
        out,
        opset=max(opset.version for opset in graph.opset_import if opset.domain == ""),
        inputs=tuple(value.name for value in graph.graph.input),
        outputs=tuple(value.name for value in graph.graph.output),
        floor=subject.postprocessor.floor,
        checks=checks,
    )
