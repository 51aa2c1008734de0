"""Run `sst-jax train`, and compare its wall time with that of its compiled steps alone.

python benchmarks/train_overhead.py yelp-baseline --out NEW_DIRECTORY

Background dev scores slow the steps that run beside them, so the logged step times include some
overhead. The stricter ratio counts every step of a stage at the median of its logged times.
"""

import argparse
import collections
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def read_step_seconds(run: Path) -> dict[str, list[float]]:
    """Return the time of each step of each stage: the mean over its log record."""
    seconds = collections.defaultdict[str, list[float]](list)
    for record in map(json.loads, (run / "metrics.jsonl").read_text(encoding="utf-8").splitlines()):
        if "seconds_per_step" in record:
            steps = seconds[record["stage"]]
            steps += [record["seconds_per_step"]] * (record["step"] - len(steps))
    return seconds


def print_report(run: Path, start_time: float, end_time: float) -> None:
    step_seconds = read_step_seconds(run)
    at_median = {name: len(x) * statistics.median(x) for name, x in step_seconds.items()}
    # A stage is counted from the previous stage's last file to its own.
    stage_ends = sorted(
        (max(path.stat().st_mtime for path in stage.iterdir()), stage.name)
        for stage in (run / "stages").iterdir()
    )
    print(f"{'seconds':20}{'wall':>8}{'steps':>8}{'other':>8}")
    previous_time = start_time
    for stage_end, name in stage_ends:
        wall, steps = stage_end - previous_time, at_median.get(name, 0.0)
        print(f"{name:20}{wall:8.1f}{steps:8.1f}{wall - steps:8.1f}")
        previous_time = stage_end
    wall, logged = end_time - start_time, sum(map(sum, step_seconds.values()))
    for label, steps in ("as logged", logged), ("at the median", sum(at_median.values())):
        print(f"train: {wall / steps:.3f}x its steps {label} ({wall:.0f} s, {steps:.0f} s)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    run = parser.parse_known_args()[0].out
    if run.exists():
        parser.error(f"{run} exists, so the run would not start from scratch")
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
        start_time = time.time()
        command = [sys.executable, "-m", "sst_jax", "train", *sys.argv[1:]]
        subprocess.run(command, env=environment, check=True)
        print_report(run, start_time, time.time())


if __name__ == "__main__":
    main()
