"""The `qbjax` command. Commands import what they need when they run, so that `--help` is instant."""

import atexit
import gc
import os
import sys
from typing import Annotated

import typer

from qbjax.cli import certify, check, comparisons, deployment, falsify, mixing, numbers, studies, tail
from qbjax.cli.output import tell
from qbjax.cli.repeats import RepeatCheckingCommand
from qbjax.errors import InputError
from qbjax.version import __version__

_INTERRUPTED = 130
"""The exit status after Ctrl-C: 128 + SIGINT."""

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

for _command in (
    falsify.falsify,
    studies.init,
    studies.coverage,
    tail.tail,
    studies.report,
    comparisons.difference,
    comparisons.slope,
    numbers.bound,
    numbers.plan,
    mixing.mixing,
    check.check,
    studies.simulate,
    studies.replay,
    certify.certify,
    deployment.export,
    deployment.verify,
):
    app.command(cls=RepeatCheckingCommand)(_command)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"qbjax {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Put generalization bounds for quantized dynamical models to the test."""


def main() -> None:
    """Run the command line. Bad input or an operating-system error prints its cause and exits with status 2."""
    # Importing and tracing make many long-lived objects. Scanning them for garbage would slow a short run, so
    # collect rarely, and spare them the collection at exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="qbjax")
    except (InputError, OSError) as error:
        tell(f"error: {error}")
        sys.exit(2)
    except SystemExit as ending:
        if ending.code != _INTERRUPTED:
            raise
        # Exit at once. An ordinary exit would wait for threads that are compiling, or are inside a user's simulator.
        sys.stdout.flush()
        os._exit(_INTERRUPTED)
