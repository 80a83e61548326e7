"""What a command does when an option that takes one value is given more than once."""

from collections import Counter
from typing import Any

from typer.core import TyperCommand

from qbjax.cli.output import tell
from qbjax.errors import InputError


class RepeatCheckingCommand(TyperCommand):
    """A Typer command that warns when an option that takes one value is repeated.

    The last value counts, since scripts use that to override a default. A repeated `--output` is an error instead: it
    reads as a request for several outputs, and a model has only one.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # The parser's third result lists each option as often as it occurs. It consumes its list, so it gets a copy.
        _, _, occurrences = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(occurrences).items():
            if count > 1 and not (option.multiple or getattr(option, "is_flag", False)):
                if option.name == "output":
                    raise InputError(f"--output is given {count} times, and a model has one output; run once for each")
                tell(f"warning: {option.opts[0]} is given {count} times, and only the last counts")
        return super().parse_args(ctx, args)
