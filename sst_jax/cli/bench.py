"""The `bench` command."""

import dataclasses
from collections.abc import Sequence
from json import dumps
from pathlib import Path

import sst_jax
from sst_jax.bench.report import SIMULATION_NOTE, make_table
from sst_jax.cli import parse
from sst_jax.config import Precision
from sst_jax.terminal import log_message, stdout


def bench(
    config: str = "yelp-baseline",
    data: str | None = None,
    tasks: tuple[str, ...] | None = None,
    batch_sizes: tuple[int, ...] = (128,),
    lengths: tuple[int, ...] | None = None,
    precisions: tuple[Precision, ...] | None = None,
    devices: tuple[int, ...] | None = None,
    micro_batches: tuple[int, ...] | None = None,
    repeats: int = 5,
    json: bool = False,
    plot: Path | None = None,
    profile: Path | None = None,
) -> None:
    """Time the compiled steps of training and rewriting, on random weights.

    Args:
        config: The preset, TOML file or run directory that gives the method and the model's size.
        data: A corpus to take the sentences from. By default they are the run's, or random.
        tasks: What to time, such as classifier or greedy; by default, all of the method's tasks.
        batch_sizes: Sentences per batch, over all devices.
        lengths: Padded lengths in tokens; by default 12, or a corpus's fullest length bucket.
        precisions: The dtypes of activations (a CPU rewrites in float32); by default, the config's.
        devices: Device counts for training; all of them by default. A CPU simulates any number.
        micro_batches: Parts to accumulate a gradient over; by default, the config's.
        repeats: Timings of each case.
        json: Print a JSON list, one object a case, in place of the table.
        plot: A .png, .svg or .pdf file for the rates against batch size and device count.
        profile: A directory to write a trace of each case to, for Perfetto or XProf.
    """
    results = sst_jax.benchmark(
        config,
        data=data,
        tasks=tasks,
        batch_sizes=batch_sizes,
        lengths=lengths,
        precisions=precisions,
        devices=devices,
        micro_batches=micro_batches,
        repeats=repeats,
        plot=plot,
        profile=profile,
    )
    if not json:
        stdout.print(make_table(results))
        return
    if any(result.simulated for result in results):
        log_message(SIMULATION_NOTE)
    print(dumps([dataclasses.asdict(result) for result in results], indent=2))


def main(arguments: Sequence[str]) -> None:
    parse(bench, "bench", arguments)
