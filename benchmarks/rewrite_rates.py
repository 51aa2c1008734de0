"""Sentences a second for trained runs, from text to text, once their programs are compiled.

python benchmarks/rewrite_rates.py LINES_FILE STYLE RUN[,setting=number...] ...
"""

import json
import sys
import time
from pathlib import Path

import sst_jax

SECONDS = 5
"""Each run gets as many of the lines, repeated, as it rewrites in about this time."""


def main(file: str, to: str, *runs: str) -> None:
    lines = Path(file).read_text(encoding="utf-8").splitlines()
    for run in runs:
        run_directory, *settings = run.split(",")
        options = {name: json.loads(value) for name, value in (s.split("=") for s in settings)}
        model = sst_jax.load(run_directory)
        source, count = next(style for style in model.styles if style != to), 64
        for _ in range(3):
            texts, seconds = (lines * (1 + count // len(lines)))[:count], []
            for _ in range(2):  # The first compiles.
                start = time.perf_counter()
                model.transfer(texts, to, source, **options)
                seconds.append(time.perf_counter() - start)
            rate = count / seconds[-1]
            if seconds[-1] > SECONDS / 3:
                break
            count = int(SECONDS * rate)
        print(f"{run}\t{len(texts)} lines\t{rate:,.0f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
