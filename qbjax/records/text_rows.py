"""The rows of a text file. A row is one line, unless a quoted cell runs over several."""

import re
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import TextIO

from qbjax.errors import InputError

NumberedLine = tuple[int, str]
"""A row of text: the number of its first line, from 1, and its text."""

# A spreadsheet's #N/A or #DIV/0! starts a row with a gap, not a comment.
COMMENT = re.compile(r"\s*(#(?!N/A|[A-Z/0]+[!?])|%|//)+")

_MOST_LINE_CHARACTERS = 10**5
_MOST_LINES_IN_A_CELL = 200
_OPENING = re.compile(r'(?:^|(?<=[,;\t|])) *"')
_QUOTED = re.compile(_OPENING.pattern + r'(?:[^"]|"")*+"(?= *(?:[,;\t|\n]|$))')


def lines_of(file: TextIO) -> Iterator[NumberedLine]:
    """Yield each line with its number. Raises at a very long line, without reading all of it."""
    for number, line in enumerate(iter(partial(file.readline, _MOST_LINE_CHARACTERS), ""), 1):
        if len(line) == _MOST_LINE_CHARACTERS:
            raise InputError(f"a line has over {_MOST_LINE_CHARACTERS:,} characters; save one sample to a row")
        yield number, line


def with_whole_cells(lines: Iterator[NumberedLine]) -> Iterator[NumberedLine]:
    """Join the lines that a quoted cell runs over into one row.

    A quotation mark that nothing closes is left in its own line.

    >>> list(with_whole_cells(enumerate(['1,"a\\n', 'b"\\n', '2,5" pipe\\n', '3,"c\\n', '4,d\\n'], 1)))
    [(1, '1,"a\\nb"\\n'), (3, '2,5" pipe\\n'), (4, '3,"c\\n'), (5, '4,d\\n')]
    """
    ahead: deque[NumberedLine] = deque()
    while row := (ahead.popleft() if ahead else next(lines, None)):
        number, text = row
        if text.count('"') % 2 and is_open(text) and not COMMENT.match(text):
            ahead.extend(islice(lines, _MOST_LINES_IN_A_CELL - len(ahead)))
            longer = text
            for count, (_, line) in enumerate(ahead, 1):
                longer += line
                if '"' in line and not is_open(longer):
                    text += "".join(ahead.popleft()[1] for _ in range(count))
                    break
        yield number, text


def is_open(text: str) -> bool:
    """Whether the text starts a quoted cell that it does not close."""
    return bool(_OPENING.search(_QUOTED.sub("x", text)))
