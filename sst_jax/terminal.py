"""Console output: results go to stdout and progress to stderr, with control characters escaped."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

# C0 and C1 controls, line separators, bidirectional overrides and lone surrogates.
_CONTROL_CHARACTER = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

stdout = Console(width=100_000)  # Otherwise rich truncates cells to the terminal width.
stderr = Console(stderr=True)


def escape_text(text: str, style: str = "") -> Text:
    """Return `text` with control characters escaped and rich markup disabled."""
    return Text(_CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text), style)


def format_code_span(text: str) -> str:
    """Wrap `text` in a Markdown code span, which shows it literally and needs no unescaping."""
    text = escape_text(text).plain
    max_backtick_count = max(map(len, re.findall("`+", text)), default=0)
    fence, pad = "`" * (max_backtick_count + 1), " " if max_backtick_count else ""
    return f"{fence}{pad}{text}{pad}{fence}"


def log_message(message: str) -> None:
    stderr.print(escape_text(message), soft_wrap=True)


@contextmanager
def silence_messages(enabled: bool = True) -> Iterator[None]:
    was_quiet, stderr.quiet = stderr.quiet, stderr.quiet or enabled
    try:
        yield
    finally:
        stderr.quiet = was_quiet
