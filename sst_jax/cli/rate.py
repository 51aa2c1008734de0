"""The `rate` command."""

import argparse
import collections
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import tyro
from rich.table import Table

from sst_jax.cli.flags import parse
from sst_jax.cli.inputs import InputFlags, Inputs
from sst_jax.data.lines import DEFAULT_ENCODING
from sst_jax.errors import UserError
from sst_jax.evaluation.rating.key import ASPECTS, read_key
from sst_jax.terminal import escape_text, log_message, stdout

if TYPE_CHECKING:
    from sst_jax.evaluation.rating.tally import MeanRating, Tally


def export(
    inputs: InputFlags = Inputs(),  # noqa: B008
    *,
    out: Annotated[Path, tyro.conf.arg(metavar="DIR")],
    sentences: int = 100,
    seed: int = 0,
) -> None:
    """Write a blind, shuffled sheet for people to rate, with instructions and a separate key.

    Args:
        out: Where to write sheet.csv, instructions.txt and key.json. None is ever overwritten.
        sentences: The number of sentences to sample. Each distinct rewrite gets a row.
        seed: The random seed for the sample and the row order.
    """
    inputs.check()
    if not inputs.systems:
        raise UserError("give the PREFIXes or JSON Lines files to rate")
    if not inputs.data:
        raise UserError("give the corpus with --data: the instructions quote its styles")
    if out.resolve() == Path(inputs.data).expanduser().resolve():
        raise UserError(
            f"--out {out} is the corpus, where instructions.txt would be read as a style; "
            "use a new directory"
        )

    from sst_jax.evaluation.rating.export import (
        INSTRUCTIONS_FILE,
        KEY_FILE,
        SHEET_FILE,
        format_instructions,
        sample_study,
        write_study,
    )
    from sst_jax.evaluation.rating.normalization import choose_normalization

    corpus, systems = inputs.load()
    texts_by_style: dict[str, list[str]] = {style: [] for style in corpus.styles}
    for text, label in zip(corpus.train.texts, corpus.train.labels, strict=True):
        texts_by_style[corpus.styles[label]].append(text)
    normalization = choose_normalization(texts_by_style.values())
    key = sample_study(systems, sentences, seed, normalization)
    write_study(key, out, format_instructions(texts_by_style, normalization))

    target_counts = collections.Counter(
        to for _, to in {(i.source, i.to_style) for i in key.items.values()}
    )
    breakdown = ", ".join(f"{count:,} to {style}" for style, count in sorted(target_counts.items()))
    log_message(f"{len(key.items):,} rows for {target_counts.total():,} sentences ({breakdown})")
    if target_counts.total() < sentences:
        log_message(f"That is fewer than {sentences:,}: the systems have no more in common")
    if any(style.isdigit() for style in target_counts):
        log_message("Raters will see numbers for the styles; --style-names gives them names")
    rater_files = f"{out / SHEET_FILE} and {out / INSTRUCTIONS_FILE}"
    log_message(f"Give each rater {rater_files}, but not {out / KEY_FILE}")


def tally(
    key: Annotated[Path, tyro.conf.Positional, tyro.conf.arg(metavar="KEY")],
    sheets: Annotated[tuple[Path, ...], tyro.conf.Positional, tyro.conf.arg(metavar="SHEET")] = (),
    encoding: Annotated[str, tyro.conf.arg(metavar="NAME")] = DEFAULT_ENCODING,
    json: bool = False,
) -> None:
    """Read filled sheets into each system's mean content, fluency and style.

    Args:
        key: The export's key.json.
        sheets: The filled copies of its sheet, one for each rater.
        encoding: The sheets' encoding, such as cp1252, or one per sheet, as in utf-8,cp1252.
        json: Print a JSON object instead of the table.
    """
    from sst_jax.evaluation.rating.sheet import read_sheet
    from sst_jax.evaluation.rating.tally import tally_ratings

    study_key = read_key(key)
    if not sheets:
        raise UserError("give the filled sheets after the key, one for each rater")
    if len({path.resolve() for path in sheets}) < len(sheets):
        raise UserError("a sheet is given twice, which would count one rater as two")
    encodings = encoding.split(",") if "," in encoding else [encoding] * len(sheets)
    if len(encodings) != len(sheets):
        raise UserError(f"--encoding has {len(encodings)} names for {len(sheets)} sheets")
    ratings = {
        str(path): read_sheet(path, study_key, sheet_encoding)
        for path, sheet_encoding in zip(sheets, encodings, strict=True)
    }
    result = tally_ratings(study_key, ratings)
    if json:
        print(msgspec.json.format(msgspec.json.encode(result)).decode())
    else:
        _print_tally(result)


def _print_tally(result: "Tally") -> None:
    table = Table("system", *ASPECTS, "sentences", "ratings", box=None, pad_edge=False)
    for system, means in result.systems.items():
        sentences = [mean.sentences if mean else 0 for mean in means.values()]
        ratings = [mean.ratings if mean else 0 for mean in means.values()]
        row = (
            system,
            *map(_format_mean, means.values()),
            _format_counts(sentences),
            _format_counts(ratings),
        )
        table.add_row(*map(escape_text, row))
    stdout.print(table)
    notes = ["", "Means from 1 to 5, with 95% intervals over sentences; * marks the worst."]
    notes += [f"{name}: {count:,} of {result.rows:,} rows" for name, count in result.rated.items()]
    for aspect, agreement in result.agreement.items():
        alpha = "undefined" if agreement.alpha is None else f"{agreement.alpha:.2f}"
        notes.append(
            f"Agreement on {aspect} (Krippendorff's alpha): {alpha}, "
            f"over {agreement.rows:,} rows with several ratings"
        )
    for note in notes:
        stdout.print(escape_text(note))


def _format_mean(mean: "MeanRating | None") -> str:
    if mean is None:
        return "-"
    interval = "" if mean.low is None else f" ({mean.low:.2f} to {mean.high:.2f})"
    return f"{mean.value:.2f}{interval}{' *' * mean.worst}"


def _format_counts(counts: list[int]) -> str:
    """Join the aspects' `counts` with slashes, or return one count if all are equal."""
    return "/".join(map(str, counts if len(set(counts)) > 1 else counts[:1]))


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="sst-jax rate",
        description="Have people rate rewrites for content, fluency and style.",
        epilog="sst-jax rate STEP --help lists a step's options.",
    )
    steps = "export writes a blind sheet and its key; tally reads the filled sheets"
    parser.add_argument("step", choices=("export", "tally"), metavar="STEP", help=steps)
    step = parser.parse_args(arguments[:1]).step
    parse(export if step == "export" else tally, f"rate {step}", arguments[1:])
