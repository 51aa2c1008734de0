"""Sample the sentences to rate, and write the sheet, its instructions and its key."""

import hashlib
import itertools
import random
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from sst_jax.errors import UserError
from sst_jax.evaluation.rating.key import Item, Key
from sst_jax.evaluation.rating.normalization import Normalization, normalize_text
from sst_jax.evaluation.rating.sheet import EMPTY, format_blank_sheet
from sst_jax.evaluation.systems import Rewrite, System
from sst_jax.store.files import check_output_path
from sst_jax.terminal import escape_text

KEY_FILE, SHEET_FILE, INSTRUCTIONS_FILE = "key.json", "sheet.csv", "instructions.txt"

_INSTRUCTIONS = f"""\
How to rate

Each row of {SHEET_FILE} has a source sentence, a target style, and a rewrite that should say
the same thing in that style. Give the rewrite three whole numbers from 1 (worst) to 5 (best).
Judge each apart from the other two.

content   Apart from the style, does it keep what the source says?
          1 = it is about something else, 3 = it keeps about half, 5 = it keeps everything
fluency   Read on its own, is it a natural, grammatical sentence?
          1 = it makes no sense, 3 = it is clear but faulty, 5 = a person could have written it
style     Is it in the target style?
          1 = it is clearly in another style, 3 = it is mixed or neutral, 5 = it clearly is

- {{case_rule}}
- {{spacing_rule}}
- Ignore an apostrophe that opens a cell. A code such as \\x1b stands for a control character.
- Give a rewrite that reads {EMPTY} a 1 for all three.
- A source may come up several times. Rate each row on its own, and work alone.
- Leave a cell blank if you cannot judge it.
- You may sort whole rows and add columns for notes. Keep the id column and the headings.
- Save your copy as CSV, under a name of your own.
"""
_NORMALIZED_RULE = "Ignore {}: the sheet has been normalized in that respect."
_PRESERVED_RULE = "Take {} into account: the styles differ in that respect."
_EXAMPLE_COUNT = 5
_FULL_NORMALIZATION = Normalization()


def sample_study(
    systems: Sequence[System],
    sentence_count: int,
    seed: int,
    normalization: Normalization = _FULL_NORMALIZATION,
) -> Key:
    """Sample up to `sentence_count` sentences common to all `systems`; shuffle their rewrites."""
    if sentence_count < 1:
        raise UserError(f"--sentences must be at least 1, not {sentence_count}")
    names = [system.name for system in systems]
    if len(set(names)) < len(names):
        raise UserError(f"system names must be unique, but they are {', '.join(names)}")
    tables = [_index_by_sentence(system) for system in systems]
    shared = set(tables[0]).intersection(*tables) if tables else set()
    if not shared:
        raise UserError("the systems have no source sentence and target style in common")

    # Sort before each shuffle, so that the result is independent of the order of `systems`.
    rng = random.Random(seed)
    directions: dict[tuple[str, str], list[tuple[str, str]]] = {}
    for sentence in sorted(shared):
        source_style = max(table[sentence].from_style or "" for table in tables)
        directions.setdefault((source_style, sentence[1]), []).append(sentence)
    pools = [rng.sample(pool, len(pool)) for pool in directions.values()]
    interleaved = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*pools)))

    systems_by_row: dict[tuple[str, str, str], list[str]] = {}
    for sentence in itertools.islice(interleaved, sentence_count):
        # If the systems' copies of the source differ in case, `min` selects one with capitals.
        source = min(normalization.apply(table[sentence].source) for table in tables)
        for name, table in zip(names, tables, strict=True):
            row = source, sentence[1], normalization.apply(table[sentence].output)
            systems_by_row.setdefault(row, []).append(name)
    rows = rng.sample(sorted(systems_by_row), len(systems_by_row))

    # Consonants only, so that a spreadsheet cannot parse an id as a number or a date.
    digest = hashlib.sha256(msgspec.json.encode(rows)).digest()
    export_id = "".join("bcdfghjkmnpqrstv"[byte % 16] for byte in digest[:6])
    width = len(str(len(rows)))
    items = {
        f"{export_id}-{i:0{width}}": Item(*row, systems_by_row[row])
        for i, row in enumerate(rows, 1)
    }
    return Key(export_id, seed, names, items)


def format_instructions(
    texts_by_style: Mapping[str, Sequence[str]], normalization: Normalization
) -> str:
    """Return the raters' instructions, with examples sampled evenly from each style's texts."""
    case_rule, spacing_rule = (
        (_NORMALIZED_RULE if is_normalized else _PRESERVED_RULE).format(feature)
        for is_normalized, feature in (
            (normalization.case, "capitalization"),
            (normalization.spacing, "the spacing around punctuation"),
        )
    )
    instructions = _INSTRUCTIONS.format(case_rule=case_rule, spacing_rule=spacing_rule)
    for style, texts in texts_by_style.items():
        examples = texts[:: len(texts) // _EXAMPLE_COUNT or 1][:_EXAMPLE_COUNT]
        instructions += f"\nSentences in the style {escape_text(style)}:\n"
        instructions += "".join(f"  {normalization.apply(text)}\n" for text in examples)
    return instructions


def write_study(key: Key, directory: Path, instructions: str) -> None:
    """Write the key, the sheet and the instructions, or nothing if one of them exists."""
    files = {
        KEY_FILE: msgspec.json.format(msgspec.json.encode(key)) + b"\n",
        SHEET_FILE: format_blank_sheet(key),
        INSTRUCTIONS_FILE: instructions.encode(),
    }
    for name in files:
        if (directory / name).exists():
            raise UserError(
                f"{directory / name} exists, and ratings may depend on it; use a new directory"
            )
        check_output_path(directory / name)
    directory.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        with (directory / name).open("xb") as file:
            file.write(content)


def _index_by_sentence(system: System) -> dict[tuple[str, str], Rewrite]:
    """Map (normalized source, target style) to the first rewrite with that key."""
    return {
        (normalize_text(r.source), r.to_style): r
        for r in reversed(system.rewrites)
        if r.source.strip()
    }
