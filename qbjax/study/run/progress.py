"""Shows progress on standard error: a bar on a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

_LOG_SECONDS = 30


@contextmanager
def progress_bar(total: int, is_shown: bool, unit: str = "trials") -> Iterator[Callable[[int], None]]:
    """Show the progress toward `total` of some `unit`. Yields a function to call with each number of them done."""
    console = Console(stderr=True)
    bar = Progress(
        BarColumn(),
        TextColumn("{task.description}"),
        console=console,
        disable=not (is_shown and console.is_terminal),
        redirect_stdout=False,
    )
    task = bar.add_task(f"0/{total:,} {unit}, compiling", total=total)
    began = time.monotonic()
    done, logged, first = 0, began, (began, 0)

    def advance(count: int) -> None:
        nonlocal done, logged, first
        if not count:
            return
        now, done = time.monotonic(), done + count
        # Once it can, the rate leaves out the first batch, which waited for the compiler.
        since, before = first if now - first[0] > 1 else (began, 0)
        rate = (done - before) / max(now - since, 1e-9)
        first = first if first[1] else (now, done)
        left = timedelta(seconds=round((total - done) / max(rate, 1e-3)))
        text = f"{done:,}/{total:,} {unit}, {rate:,.1f}/s, {left} left"
        bar.update(task, completed=done, description=text)
        if is_shown and bar.disable and (now - logged > _LOG_SECONDS or done == total):
            print(text, file=sys.stderr)
            logged = now

    if bar.disable:
        yield advance
    else:
        with bar:
            yield advance
