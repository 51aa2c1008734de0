"""Peak memory and CPU time of `train` on a generated corpus, up to the generator's first steps.

python benchmarks/large_corpus.py 500000 5000000 [--table] [--until classifier]    # Linux only
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil

STYLES = ("negative", "positive")
WORDS, POLAR_WORDS, SENTENCES_PER_DOCUMENT, CHUNK_SIZE = 30_000, 50, 5, 10_000
# The start of a line of progress, and what it shows to be done.
MILESTONES = {
    "tokenizer": "corpus read",
    "corpus": "tokenizer trained, corpus stored",
    "classifier": "first classifier steps",
    "deletion": "both classifiers",
    "reconstruction": "deletion pass, first generator steps",
}


def generate_sentences(count: int, style: int) -> Iterator[list[str]]:
    """Batches of sentences of 5 to 25 random words with Zipf's frequencies, one of them polar."""
    rng = np.random.default_rng(0)
    syllables = [a + b for a in "bdfghklmnprstvw" for b in "aeiou"]
    sizes = [1 + (rank > 20) + (rank > 500) + (rank > 10_000) for rank in range(WORDS)]
    words = np.array(["".join(rng.choice(syllables, size)) + "n" for size in sizes], object)
    frequencies = 1 / np.arange(3, WORDS + 3) ** 1.2
    rng = np.random.default_rng([1, style])
    for start in range(0, count, CHUNK_SIZE):
        size = min(CHUNK_SIZE, count - start)
        rows = words[rng.choice(WORDS, (size, 25), p=frequencies / frequencies.sum())]
        polar = (
            words[100 + POLAR_WORDS * style + rng.integers(POLAR_WORDS, size=size)] + "xz"[style]
        )
        rows[np.arange(size), rng.integers(1, 5, size)] = polar
        lengths = rng.integers(5, 26, size)
        yield [
            " ".join(row[:length]).capitalize() + "."
            for row, length in zip(rows.tolist(), lengths, strict=True)
        ]


def write_directory(directory: Path, count: int) -> Path:
    for style, name in enumerate(STYLES):
        with (directory / f"{name}.txt").open("w") as file:
            file.writelines(
                "\n".join(batch) + "\n" for batch in generate_sentences(count // 2, style)
            )
    return directory


def write_table(directory: Path, count: int) -> Path:
    with (directory / "corpus.csv").open("w") as file:
        file.write("text,label\n")
        for style, name in enumerate(STYLES):
            for batch in generate_sentences(count // 2, style):
                for i in range(0, len(batch), SENTENCES_PER_DOCUMENT):
                    file.write(f"{' '.join(batch[i : i + SENTENCES_PER_DOCUMENT])},{name}\n")
    return directory / "corpus.csv"


def measure_training(data: Path, scratch: Path, until: str) -> None:
    command = ["-m", "sst_jax", "train", "sst", "--data", data, "--out", scratch / "run"]
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(scratch / "cache")}
    pending = dict(MILESTONES)
    with psutil.Popen(
        [sys.executable, *command],
        stderr=subprocess.PIPE,
        text=True,
        env=environment,
    ) as process:
        for line in process.stderr:
            print(line, end="", file=sys.stderr)
            if (stage := re.split("[ :]", line)[0]) in pending:
                status = Path(f"/proc/{process.pid}/status").read_text(encoding="utf-8")
                peak = 1024 * int(status.partition("VmHWM:")[2].split()[0]) / 1e6
                seconds = sum(process.cpu_times()[:2])
                print(f"  {pending.pop(stage):40}{seconds:6.0f} CPU s{peak:7.0f} MB", flush=True)
                if stage == until:
                    process.kill()
                    return
    sys.exit("training ended early")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=int, nargs="+", help="sentences in the corpus")
    parser.add_argument("--table", action="store_true", help="a CSV of documents, not a directory")
    parser.add_argument("--until", choices=MILESTONES, default="reconstruction")
    arguments = parser.parse_args()
    for count in arguments.sizes:
        with tempfile.TemporaryDirectory() as scratch:
            (directory := Path(scratch, "data")).mkdir()
            data = (write_table if arguments.table else write_directory)(directory, count)
            size = sum(path.stat().st_size for path in directory.iterdir())
            print(f"{count:,} sentences, {size / 1e6:.0f} MB of text", flush=True)
            measure_training(data, Path(scratch), arguments.until)


if __name__ == "__main__":
    main()
