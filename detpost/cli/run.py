"""`detpost run`."""

import contextlib
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from detpost.cli import flags
from detpost.cli.console import Started, count, progress, say
from detpost.errors import listing

if TYPE_CHECKING:
    from detpost.jobs.summary import Summary

_INTERRUPTED = 130  # the shell's status for Ctrl-C
_CLASSES_SHOWN = 12

Sources = Annotated[list[str], Argument(metavar="SOURCE", help="Images, videos, folders (recursive) or globs.")]
Out = Annotated[Path | None, flags.out_option("DIR", "A new or empty folder. Default: the next runs/N.")]
NoDraw = Annotated[bool, flags.option(flags.OUTPUT, None, "Write no pictures.", "--no-draw")]
Formats = Annotated[
    list[str] | None, flags.option(flags.OUTPUT, "LIST", "Also write these: coco, yolo, csv, crops, mot.", "--format")
]
Resume = Annotated[
    bool, flags.option(flags.OUTPUT, None, "Finish the run in --out, or the latest under runs/.", "--resume")
]
Every = Annotated[int | None, flags.option(flags.SPEED, "N", "Take every Nth frame of a video.", ge=1)]
Scheduler = Annotated[str | None, flags.option(flags.SPEED, "ADDRESS", "Run on this Dask cluster.")]


@flags.with_pipeline_flags
def run(
    *,
    pipeline: flags.PipelineFlags,
    sources: Sources,
    config: flags.Config = None,
    out: Out = None,
    formats: Formats = None,
    no_draw: NoDraw = False,
    font: flags.Font = None,
    resume: Resume = False,
    overwrite: flags.Overwrite = False,
    track: flags.Track = False,
    every: Every = None,
    workers: flags.Workers = None,
    scheduler: Scheduler = None,
) -> int:
    """Detect in images and videos; write pictures and detections.jsonl.

    \b
    Example:
      detpost run photos/ --model my.onnx --conf 0.4 --format yolo -o results
      detpost run clip.mp4 --model my.onnx --track --classes person
    """
    import detpost

    try:
        with _ProgressBar() as bar:
            summary = detpost.run(
                sources,
                **pipeline.keywords(),
                config=config,
                out=out,
                formats=formats or (),
                draw=False if no_draw else None,
                track=track,
                every=every,
                font=font,
                resume=resume,
                overwrite=overwrite,
                workers=workers,
                scheduler=scheduler,
                progress=bar.show,
            )
    except KeyboardInterrupt:
        if bar.folder:
            say(f"interrupted; the same command with --resume finishes {bar.folder}")
        return _INTERRUPTED
    _print_summary(summary)
    return 1 if summary.failures else 0


class _ProgressBar(contextlib.ExitStack):
    """A bar that appears once the run has begun, which is when its length is known."""

    folder: Path | None = None
    _shown = 0

    def show(self, summary: Summary) -> None:
        if self.folder is None:
            Started.value = True
            self.folder = summary.folder
            self._advance = self.enter_context(progress("detecting", summary.expected))
        done = summary.images + summary.failures
        self._advance(done - self._shown)
        self._shown = done


def _print_summary(summary: Summary) -> None:
    noun = "frame" if summary.has_videos else "image"
    new_images = summary.images - summary.resumed
    totals = [count(summary.images, noun), count(summary.detections, "detection"), count(summary.failures, "failure")]
    line = f"{', '.join(totals)} in {summary.seconds:.1f} s ({new_images / summary.seconds:.1f} {noun}s/s)"
    if summary.resumed:
        line += f"; {count(summary.resumed, noun)} had been done before"
    say(line)
    if summary.objects:
        say(f"{count(summary.objects.total(), 'tracked object')}: {_by_class(summary.objects)}")
    elif summary.classes:
        say(f"by class: {_by_class(summary.classes)}")
    if new_images:
        steps = (f"{step} {1000 * seconds / new_images:.1f}" for step, seconds in summary.step_seconds.items())
        say(f"ms per {noun}: {', '.join(steps)}")
    if summary.passed_over:
        say(f"passed over {count(summary.passed_over, 'other file')}; a video runs only when it is named")
    if summary.warnings:
        say(f"{count(summary.warnings, 'record')} in detections.jsonl with a `warning` about the file")
    if summary.dropped:
        say(f"dropped {count(summary.dropped, 'candidate')} with a NaN or infinite value")
    if new_images and not summary.detections:
        say("nothing was found; `detpost inspect MODEL IMAGE` shows what the model gives")
    say(f"results in {summary.folder}")


def _by_class(counts: Counter[str]) -> str:
    most_first = sorted(counts.items(), key=lambda entry: (-entry[1], entry[0]))
    return listing((f"{label} {number:,}" for label, number in most_first), _CLASSES_SHOWN)
