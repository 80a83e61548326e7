"""The `qbjax` command. Commands import what they need when they run, so that `--help` is instant."""

import sys

import typer

from qbjax.errors import InputError

app = typer.Typer(
    help="Put generalization bounds for quantized dynamical models to the test.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def main() -> None:
    try:
        app(prog_name="qbjax")
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
