"""The command line. Each command imports what it needs when it runs, so `--help` is instant."""

import logging
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from detpost import __version__
from detpost.cli import compare, demo, evaluate, inspect, listing, run, tune, webcam
from detpost.cli.console import Messages, Started, say
from detpost.errors import DetpostError

app = typer.Typer(add_completion=False, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]})
for command in (demo.demo, run.run, webcam.webcam, compare.compare):
    app.command()(command)
app.command("eval")(evaluate.evaluate)
app.command()(tune.tune)
app.command()(inspect.inspect)
app.command("list")(listing.list_all)


@app.callback(invoke_without_command=True)
def detpost(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Print it.")] = False
) -> None:
    """Run an ONNX detector, suppress duplicates with a post-processor that YAML names, and draw the result.

    Exit status: 0 all done, 1 some inputs failed or the run stopped midway, 2 could not start.
    """
    if version or context.invoked_subcommand is None:
        print(f"detpost {__version__}" if version else context.get_help())
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> None:
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")  # our messages say what failed
    warnings.filterwarnings("ignore", module="PIL")
    log, Started.value = logging.getLogger("detpost"), False
    log.handlers, log.level, log.propagate = [Messages()], logging.INFO, False
    try:
        sys.exit(app(arguments, prog_name="detpost", standalone_mode=False) or 0)
    except typer.TyperException as error:
        problem = f"{error.format_message().rstrip('.')}; see --help"
    except DetpostError as error:
        problem = str(error)
    except BrokenPipeError:
        os._exit(141)
    except OSError as error:
        problem = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)
    except MemoryError:
        problem = "out of memory"
    except ImportError as error:
        if "libGL" not in str(error) and "libg" not in str(error) and "libxcb" not in str(error):
            raise
        problem = f"OpenCV cannot load ({error}); install it (Debian: apt-get install libgl1 libglib2.0-0), "
        problem += "or replace opencv-python with opencv-python-headless"
    say(f"error: {problem}")
    sys.exit(1 if Started.value else 2)
