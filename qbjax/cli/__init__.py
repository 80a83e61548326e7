"""The `qbjax` command. Commands import what they need when they run, so that `--help` is instant."""

import sys
from typing import Annotated

import typer

from qbjax.cli import certify, check, mixing, numbers, studies
from qbjax.cli.output import tell
from qbjax.errors import InputError
from qbjax.version import __version__

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

for _command in (
    studies.init,
    studies.coverage,
    studies.report,
    numbers.bound,
    numbers.plan,
    mixing.mixing,
    check.check,
    studies.simulate,
    studies.replay,
    certify.certify,
):
    app.command()(_command)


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
    try:
        app(prog_name="qbjax")
    except (InputError, OSError) as error:
        tell(f"error: {error}")
        sys.exit(2)
