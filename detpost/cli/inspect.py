"""`detpost inspect`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from detpost.cli import flags
from detpost.cli.console import count, progress, say, show, show_table
from detpost.errors import listing

if TYPE_CHECKING:
    from detpost.inspection.findings import Search
    from detpost.inspection.inspection import Inspection

_MAX_NAMES = 8
_MAX_GUESSES = 6
_SHOWN_IF_ANY = ("variant", "assumed", "rewrites")
_VERDICTS = {
    "stated": "The card leaves nothing to find. The model finds {objects} with it.",
    "sure": "The result is sure: the photos rule out the other guesses, apart from any marked as assumed.",
    "likely": "The result is likely, but not sure. More photos, with more objects in them, would settle it.",
    "unsure": "The result is unsure. Look at the boxes, and try more photos with more objects in them.",
}


def inspect(
    model: Annotated[str, Argument(metavar="MODEL", help="An .onnx file, a model card or a catalogue name.")],
    photos: Annotated[
        list[str] | None,
        Argument(
            metavar="[PHOTOS]...",
            help="A folder, a glob or files: a few dozen unlabelled photos of what the model finds. "
            "One image shows the model's scores and boxes on it instead.",
            show_default=False,
        ),
    ] = None,
    *,
    card: Annotated[
        Path | None,
        flags.option(flags.OUTPUT, "FILE", "Write a model card and, with photos, a contact sheet of the best guesses."),
    ] = None,
    as_json: Annotated[bool, flags.option(flags.OUTPUT, None, "Print JSON.", "--json")] = False,
    overwrite: flags.Overwrite = False,
    layout: flags.Layout = None,
    imgsz: flags.Imgsz = None,
    provider: flags.Device = None,
    fast: Annotated[
        bool, flags.option(flags.SPEED, None, "Also list the graph rewrites that --fast allows.", "--fast")
    ] = False,
    workers: flags.Workers = None,
) -> None:
    """Show what a model is, and find out from photos how to feed and decode it.

    With photos, it finds the layout, normalisation, channel order, input size and resizing. With one image, it
    explains "no detections".

    \b
    Example:
      detpost inspect my.onnx photos/ --card my.yaml
    """
    from detpost.inspection import inspection

    try:
        result = inspection.inspect(
            model,
            photos,
            card=card,
            overwrite=overwrite,
            layout=layout,
            imgsz=flags.parse_size(imgsz),
            provider=provider,
            fast=fast,
            workers=workers,
            progress=progress,
        )
    except inspection.InspectionError as error:
        if error.inspection:  # the inputs and outputs are what one needs to write a card
            _print(error.inspection, as_json)
        raise
    _print(result, as_json)
    if result.card:
        say(f"card in {result.card}")
    if result.sheet:
        say(f"contact sheet in {result.sheet}")
    if result.search and not result.card:
        say("nothing was saved; add --card my.yaml to use this result")


def _print(result: Inspection, as_json: bool) -> None:
    facts = result.to_dict()
    if as_json:
        print(json.dumps(facts, indent=2))
        return
    facts.pop("search", None)
    rows = []
    for key, value in facts.items():
        if value or key not in _SHOWN_IF_ANY:
            first, *rest = _lines(key, value)
            rows += [[key, first], *(["", line] for line in rest)]
    show_table(rows, text_columns=2)
    if result.search:
        _print_search(result.search)


def _lines(key: str, value: Any) -> list[str]:
    """One fact, as the lines of a table's cell."""
    if key in ("inputs", "outputs"):
        return [f"{tensor['name']}  {tensor['shape']}  {tensor['type']}" for tensor in value]
    if key == "names":
        return [listing(value, _MAX_NAMES) or "none"]
    if isinstance(value, dict):
        return [f"{name}: {item}" for name, item in value.items()]
    if isinstance(value, list):
        return value
    return ["unknown" if value is None else str(value)]


def _print_search(search: Search) -> None:
    rows: list[list[object]] = [["guess", "agreement", "objects", "photos"]]
    for guess in search.guesses[:_MAX_GUESSES]:
        rows.append([guess, f"{guess.share:.0%}", guess.agreement.objects, len(guess.agreement.comparisons)])
    show()
    show_table(rows)
    show()
    findings = [[finding.question, finding.answer, finding.certainty, finding.reason] for finding in search.findings]
    show_table(findings, text_columns=4)
    show()
    show(_VERDICTS[search.certainty].format(objects=count(search.guesses[0].agreement.objects, "object")))
