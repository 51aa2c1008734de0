"""Print one of the corpora as a table of pairs, in lower case and tokenized."""

import argparse
import csv
import random
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from sst_jax.text.processor import normalise_line
from sst_jax.text.surface import Conventions

_HEADERS = {
    "sentiment": ("negative", "positive"),
    "detox": ("toxic", "neutral1", "neutral2", "neutral3"),  # ParaDetox's, which it supplements
}
_ALTERNATIVES = re.compile(r"\{([^{}|]*)\|([^{}|]*)\}")
_CONVENTIONS = Conventions(lowercase=True, tokenised=True, contractions="split")
_CONNECTIVES = ", and", " and", ",", ";"


def expand_line(line: str) -> tuple[str, str]:
    """Return the sentence in each style. A neutral line gives the same one twice."""
    first, second = (_ALTERNATIVES.sub(group, line) for group in (r"\1", r"\2"))
    return normalise_line(first, _CONVENTIONS), normalise_line(second, _CONVENTIONS)


def iter_lines(directory: Path) -> Iterator[str]:
    """Most lines are one clause, so some are also joined, to teach the editor not to stop early."""
    rng = random.Random(0)
    for file in sorted(directory.glob("*.txt")):
        yield from (lines := file.read_text(encoding="utf-8").splitlines())
        clauses = [x for x in lines if x.endswith(".") and "{" in x and x.count(" ") < 10]
        for _ in range(len(clauses) // 8):
            first, second = rng.sample(clauses, 2)
            yield f"{first[:-1]}{rng.choice(_CONNECTIVES)} {second}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=_HEADERS)
    header = _HEADERS[name := parser.parse_args().name]
    sys.stdout.reconfigure(encoding="utf-8")
    writer = csv.DictWriter(sys.stdout, header, dialect="excel-tab", lineterminator="\n")
    writer.writeheader()
    for line in iter_lines(Path(__file__).parent / name):
        writer.writerow(dict(zip(header, expand_line(line), strict=False)))
