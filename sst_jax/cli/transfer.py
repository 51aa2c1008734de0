"""The `transfer` command."""

import itertools
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO

import msgspec
import tyro

import sst_jax
from sst_jax.cli import parse
from sst_jax.cli.batching import iter_batches, read_in_background
from sst_jax.cli.options import Source, get_given_settings, make_setting_flags
from sst_jax.cli.output import open_output
from sst_jax.cli.tally import TransferCounts
from sst_jax.data import tables
from sst_jax.data.dropped import Origin
from sst_jax.data.lines import (
    BYTE_ORDER_MARK,
    DEFAULT_ENCODING,
    WORKBOOK_SUFFIXES,
    check_encoding,
    iter_lines,
    open_input,
)
from sst_jax.data.tables.columns import Column, ColumnError
from sst_jax.data.tables.detection import detect_table_format
from sst_jax.data.tables.table import Table, get_prose
from sst_jax.errors import UserError
from sst_jax.methods import METHODS
from sst_jax.terminal import log_message
from sst_jax.text.lines import LineScanner
from sst_jax.text.processor import check_text

if TYPE_CHECKING:
    from sst_jax.documents import Rewriting

_SettingFlags: Any = make_setting_flags(METHODS)
type _Rewrite = Callable[[list[str]], Rewriting]

# JSON allows these unescaped, but terminals interpret them and some readers end a line at them.
_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def _format_results(rewriting: Rewriting, as_json: bool) -> bytes:
    """Return one LF-terminated line for each text."""
    if as_json:
        lines = msgspec.json.Encoder().encode_lines(rewriting.build_results()).decode()
        return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", lines).encode()
    return "".join(output + "\n" for output in rewriting.build_outputs()).encode()


def _rewrite_lines(
    batches: Iterable[list[str]],
    origin: Origin,
    rewrite: _Rewrite,
    out: BinaryIO,
    *,
    as_json: bool,
    preserve_layout: bool,
) -> None:
    """Rewrite verbatim lines. `preserve_layout` keeps line endings and byte-order marks."""
    line_numbers = itertools.count(1)
    scanner = LineScanner(is_markdown=origin.name.lower().endswith((".md", ".markdown", ".mdx")))
    for lines in batches:
        texts = [line.removeprefix(BYTE_ORDER_MARK).rstrip("\r\n") for line in lines]
        for text in texts:
            check_text(text, origin.format_location(next(line_numbers)))
        rewriting = rewrite(list(map(scanner.mark_line, texts)))
        if preserve_layout:
            changes = zip(lines, texts, rewriting.build_outputs(), strict=True)
            out.write("".join(line.replace(old, new, 1) for line, old, new in changes).encode())
        else:
            out.write(_format_results(rewriting, as_json))
        out.flush()
    if warning := scanner.describe_unclosed():
        log_message(f"{origin.name}: {warning}")


def _rewrite_table(table: Table, column_name: str, rewrite: _Rewrite, out: BinaryIO) -> None:
    def rewrite_cells(cells: Iterable[tuple[int, Any]]) -> Iterator[str | None]:
        for texts in iter_batches(itertools.starmap(get_checked_prose, cells), len):
            pairs = zip(texts, rewrite(texts).build_outputs(), strict=True)
            yield from (None if new == old else new for old, new in pairs)

    def get_checked_prose(row_number: int, cell: Any) -> str:
        check_text(
            text := get_prose(cell, table.origin, row_number),
            table.origin.format_location(row_number),
        )
        return text

    table.rewrite(Column("text", "--column", column_name), rewrite_cells, out)
    out.flush()


def _check_table_output(name: str, table_format: str, output: Path | None, as_json: bool) -> None:
    if as_json:
        raise UserError(
            f"--json reports on lines of text, but {name} is a table; omit --json, or add --lines"
        )
    if output and tables.get_table_format(output) not in (None, table_format):
        raise UserError(
            f"the output is {table_format} like the input, so it cannot be called {output}"
        )
    if table_format == "Parquet" and not output:
        raise UserError("Parquet is not text: give a file for it with --output")


def _open_lines(input_name: str, encoding: str, exit_stack: ExitStack) -> Iterator[str | None]:
    """Return the input's verbatim lines, with None wherever the writer of a pipe pauses."""
    if input_name == "-":
        # At exit, Python aborts if a blocked thread holds the lock of a buffered stream.
        stream, name = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer), "standard input"
    else:
        stream, name = exit_stack.enter_context(open_input(input_name)), input_name
    lines = iter_lines(stream, name, encoding, verbatim=True)
    return lines if input_name != "-" and Path(input_name).is_file() else read_in_background(lines)


def transfer(
    text: Annotated[tuple[str, ...], tyro.conf.Positional, tyro.conf.arg(metavar="TEXT")] = (),
    *,
    model: Annotated[str | None, tyro.conf.arg(metavar="RUN")] = None,
    to: Annotated[str, tyro.conf.arg(metavar="STYLE")],
    source: Source = None,
    examples: Annotated[Path | None, tyro.conf.arg(metavar="FILE")] = None,
    pretrained: Annotated[str | None, tyro.conf.arg(metavar="NAME")] = None,
    input: Annotated[str | None, tyro.conf.arg(metavar="FILE")] = None,
    output: Annotated[Path | None, tyro.conf.arg(metavar="FILE")] = None,
    encoding: Annotated[str, tyro.conf.arg(metavar="NAME")] = DEFAULT_ENCODING,
    column: Annotated[str, tyro.conf.arg(metavar="NAME")] = "",
    unquoted: Annotated[bool, tyro.conf.arg(name="table.unquoted")] = False,
    lines: bool = False,
    json: bool = False,
    threshold: float | None = None,
    settings: _SettingFlags,
) -> None:
    """Rewrite text in another style: one line out for each line in, or one column of a table.

    Args:
        text: Sentences to rewrite, each in quotes.
        model: A finished run directory, a hub name (OWNER/NAME[@REVISION]), llm for a language
            model, or a bundled model: sentiment, the default, or detox.
        to: The style to write in.
        source: The style that the text has. By default the classifier finds it.
        examples: For --model llm, a CSV or TSV file of example pairs. Its header names two styles.
        pretrained: For --model llm, a Llama-architecture model: NAME[@REVISION] or a directory.
            For a run of llm, a directory that holds its base model.
        input: A text file, - for standard input, or a CSV, TSV, JSON or Parquet table.
        output: A file to write in place of standard output. If the command fails, it is unchanged.
        encoding: The encoding of --input and --output, such as cp1252 or utf-16.
        column: The table's column to rewrite. Not needed if it has a usual name, such as text.
        unquoted: Take quotation marks in CSV and TSV as ordinary text.
        lines: Take each line of the input as one text, even if it looks like a table.
        json: For each line, write JSON with its edits and the status of each sentence.
        threshold: In a text of several sentences, one changes if its source style is at least this
            likely; 0.9 if not set.
    """
    options = get_given_settings(settings) | ({} if threshold is None else {"threshold": threshold})
    if bool(text) == (input is not None):
        raise UserError("give either sentences or --input FILE (- for standard input)")
    if options.get("candidates", 1) > 1 and not json:
        raise UserError("--candidates needs --json, since plain output has one line for each line")
    if column and (text or lines):
        raise UserError("--column needs --input to be a table, and does not go with --lines")
    if output and output.suffix.lower() in WORKBOOK_SUFFIXES:
        raise UserError(f"cannot write the workbook {output}; give --output a .csv or .txt name")
    check_encoding(encoding)
    output = None if output == Path("-") else output
    table_format = tables.get_table_format(Path(input)) if input and not lines else None
    if input and table_format:
        _check_table_output(input, table_format, output, json)

    # The input closes first, because Windows cannot replace a file that is open.
    with ExitStack() as output_stack, ExitStack() as input_stack:
        input_lines: Iterable[str | None] = ()
        if input is not None and not table_format:
            input_lines = _open_lines(input, encoding, input_stack)
        is_transcoded = not json and table_format != "Parquet"
        out = output_stack.enter_context(
            open_output(output, encoding if is_transcoded else DEFAULT_ENCODING)
        )
        loaded_model = sst_jax.load(model, examples=examples, pretrained=pretrained)
        tally = TransferCounts()

        def rewrite(texts: list[str]) -> Rewriting:
            tally.add(rewriting := loaded_model.rewrite_texts(texts, to, source, **options))
            return rewriting

        rewrite([])  # Validates the styles and settings before any input is awaited.
        if input is None:
            for number, argument in enumerate(text, 1):
                check_text(argument, Origin("the arguments", "text").format_location(number))
            out.write(_format_results(rewrite(list(text)), json))
        elif table_format:
            table = tables.open_table(Path(input), encoding, unquoted=unquoted)
            _rewrite_table(table, column, rewrite, out)
        else:
            origin = Origin("standard input" if input == "-" else input)
            batches = iter_batches(input_lines, len)
            head = next(batches, [])
            batches = itertools.chain([head], batches)
            if not lines:
                table_format = detect_table_format(head) or ("TSV" if column else None)
            if table_format:
                _check_table_output(origin.name, table_format, output, json)
                rows = itertools.chain.from_iterable(batches)
                table = tables.make_text_table(lambda: rows, origin.name, table_format, unquoted)
                try:
                    _rewrite_table(table, column, rewrite, out)
                except ColumnError as error:
                    raise UserError(f"{error}. If it is not a table, add --lines") from error
            else:
                preserve_layout = bool(output) and not json
                _rewrite_lines(
                    batches, origin, rewrite, out, as_json=json, preserve_layout=preserve_layout
                )
    log_message(tally.format_summary(to))


def main(arguments: Sequence[str]) -> None:
    parse(transfer, "transfer", arguments)
