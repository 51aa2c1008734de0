"""Whole commands, start-up included.

python benchmarks/command_line.py --to positive "The soup was cold."
"""

import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path

import psutil

_TRANSFER = "-m", "sst_jax", "transfer"


def _measure_command(*arguments: str | Path, **environment: str) -> tuple[float, float]:
    """Return seconds and peak RSS in MB, polled since the kernel's peak includes this process."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, *arguments], stdout=subprocess.DEVNULL, env=os.environ | environment
    )

    def poll_memory() -> None:
        nonlocal peak
        try:
            while True:
                peak = max(peak, process.memory_info().rss)
                time.sleep(0.05)
        except psutil.NoSuchProcess:
            return

    threading.Thread(target=poll_memory, daemon=True).start()
    if process.wait():
        raise RuntimeError(f"{arguments} failed")
    return time.perf_counter() - started, peak / 1e6


def time_one_sentence(*transfer: str | Path) -> None:
    """A first run has an empty compilation cache, and a second has the first one's."""
    turns = []
    for _ in range(5):
        with tempfile.TemporaryDirectory() as directory:
            cache = {"JAX_COMPILATION_CACHE_DIR": directory}
            commands = transfer, transfer, ("-c", "import jax, flax.linen")
            turns.append([_measure_command(*command, **cache)[0] for command in commands])
    first, second, bare = map(statistics.median, zip(*turns, strict=True))
    for name, seconds in ("first", first), ("second", second):
        ratio = f"{seconds / bare:.2f}x a bare import ({seconds:.2f} s, {bare:.2f} s)"
        print(f"one sentence, {name} run: {ratio}", flush=True)


def time_commands(run: Path, styles: Sequence[str], lines: Sequence[str]) -> None:
    transfer = *_TRANSFER, "--model", run, "--from", styles[0], "--to", styles[1]
    time_one_sentence(*transfer, lines[0])
    with tempfile.TemporaryDirectory() as directory:
        files = {n: Path(directory, f"{n}.txt") for n in (len(lines) // 10, len(lines))}
        for count, path in files.items():
            path.write_text("\n".join(lines[:count]), encoding="utf-8")
        greedy = *transfer, "--beams", "1", "--input"
        _measure_command(*greedy, files[min(files)])
        small, large = (_measure_command(*greedy, path) for path in files.values())
    print(
        f"{max(files):,} lines against {min(files):,}, greedy: "
        f"{large[0] / small[0]:.1f}x the time ({large[0]:.1f} s, {small[0]:.1f} s), "
        f"{large[1] / small[1]:.2f}x the memory ({large[1]:.0f} MB, {small[1]:.0f} MB)"
    )


if __name__ == "__main__":
    time_one_sentence(*_TRANSFER, *sys.argv[1:])
