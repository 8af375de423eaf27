"""`detpost export`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import detpost
from detpost.cli import flags
from detpost.cli.console import count, say, show_table

if TYPE_CHECKING:
    from detpost.export.check import Check

Channels = Annotated[str, flags.option(flags.OUTPUT, "ORDER", "The input's colours: bgr (the default) or rgb.")]
PostprocessOnly = Annotated[
    bool,
    flags.option(
        flags.OUTPUT, None, "Write only the post-processor, to put behind any detector.", "--postprocess-only"
    ),
]
Photos = Annotated[
    str | None, flags.option(flags.OUTPUT, "PHOTOS", "Check the file on these photos. Default: on generated images.")
]


@flags.with_pipeline_flags
def export(
    pipeline: flags.PipelineFlags,
    *,
    out: Annotated[Path, flags.out_option("FILE", "The .onnx file to write.")],
    config: flags.Config = None,
    channels: Channels = "bgr",
    postprocess_only: PostprocessOnly = False,
    check: Photos = None,
    overwrite: flags.Overwrite = False,
) -> None:
    """Write the whole pipeline as one ONNX file, for C++, C#, the browser and phones.

    The file takes a uint8 image of any size, and gives the final boxes, scores and class ids. It is kept only if it
    agrees with the pipeline. It holds one model, so --flip, --detections and a second --model are refused. Needs the
    extra `export`.

    \b
    Example:
      detpost export --model my.onnx --config soft_nms --out one.onnx --check photos/
    """
    exported = detpost.export_onnx(
        out,
        config=config,
        channels=channels,
        postprocess_only=postprocess_only,
        check=check,
        overwrite=overwrite,
        **pipeline.keywords(),
    )
    if postprocess_only:
        takes = f"{', '.join(exported.inputs)}: every candidate that scores above {exported.floor:g}"
    else:
        takes = f"image: uint8 [height, width, 3], {channels.upper()}"
    noun = "photo" if check else "generated scene" if postprocess_only else "generated image"
    own, *others = exported.checks
    rows = [["input", takes], ["outputs", ", ".join(exported.outputs)], ["checked on", count(own.cases, noun)]]
    rows += [["agreement", _agreement(own)], *(["", _conditions(check) + _agreement(check)] for check in others)]
    show_table([*rows, ["added time", _added_time(own)]], text_columns=2)
    if any(check.agreement.matched < check.agreement.detections for check in exported.checks):
        say("a few may differ, where rounding tips a score over a threshold or swaps two nearly equal scores")
    say(f"ONNX file (opset {exported.opset}) in {out}")


def _conditions(check: Check) -> str:
    conditions = []
    if check.lowered_threshold is not None:
        conditions.append(f"with the score threshold at {check.lowered_threshold:.2g}")
    if check.resized_beforehand:
        conditions.append("on images of the model's own size")
    return f"{' and '.join(conditions)}: "


def _agreement(check: Check) -> str:
    agreement = check.agreement
    if not agreement.detections:
        return "no detections to compare"
    errors = f"boxes within {agreement.box_error:.2g} px, scores within {agreement.score_error:.2g}"
    return f"{agreement.matched:,} of {count(agreement.detections, 'detection')} agree ({errors})"


def _added_time(check: Check) -> str:
    added = max(check.seconds - check.model_seconds, 0)  # on a busy machine, noise can exceed it
    time = f"{added * 1e3:.2f} ms per image"
    if not check.model_seconds:
        return time
    return f"{time}, or {added / check.model_seconds:.0%} of the model's {check.model_seconds * 1e3:.1f} ms"
