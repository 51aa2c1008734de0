"""Check sst-jax on the default device against the CPU, and time it in turn with PyTorch."""

import importlib.metadata
import os
import sys
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, get_args

import tyro
from device_checks import check_peer, check_step
from device_methods import check_method
from device_race import TrainingCase, race_training_steps
from workers import Worker

from sst_jax.methods import METHODS

Part = Literal["steps", "methods", "speed"]
_GENERATOR_TASKS = "reconstruction", "free-running", "sampled"
_SIZES = {"yelp-paper": (256, 16), "large": (1024, 32)}
"""Sentences a batch, and tokens a sentence."""


class DeviceProbe:
    def get_device_kind(self) -> str:
        import jax

        return jax.devices()[0].device_kind


def _run_check(check: Callable[..., bool], *arguments: Any) -> bool:
    """An exception fails this check alone, so that one run reports every failure."""
    try:
        return check(*arguments)
    except Exception:
        print(f"{check.__name__}{arguments}: FAILED\n{traceback.format_exc()}", flush=True)
        return False


def main(
    parts: tuple[Part, ...] = get_args(Part), bart: str | None = None, toy: bool = False
) -> None:
    """Exits with status 1 if a check fails.

    Args:
        parts: steps compares losses and gradients with the CPU's and PyTorch's. methods trains
            each method briefly and compares its rewrites with the CPU's. speed times training
            steps beside PyTorch.
        bart: A directory that holds BART, in place of a download.
        toy: Use only the tiny preset and one loss, to try this script without a GPU.
    """
    # Many processes share the device.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    started, core_count = time.perf_counter(), os.cpu_count() or 1
    versions = (f"{name} {importlib.metadata.version(name)}" for name in ("jax", "torch"))
    with Worker(DeviceProbe) as probe:
        print(f"{probe.call('get_device_kind')}, {core_count} cores; {', '.join(versions)}")
    tasks, checks = _GENERATOR_TASKS[-1:] if toy else _GENERATOR_TASKS, []
    if "methods" in parts:
        presets = ["tiny"] if toy else [*METHODS, "bundled"]
        checks += [(check_method, preset, bart) for preset in presets]
    if "steps" in parts:
        preset, more_tasks = ("tiny", []) if toy else ("yelp-baseline", ["classifier"])
        checks += [(check_step, preset, task) for task in (*tasks, *more_tasks)]
        checks += [(check_peer, preset, task) for task in tasks]
    with ThreadPoolExecutor(core_count) as pool:
        passed = all(list(pool.map(lambda check: _run_check(*check), checks)))
    if "speed" in parts:
        sizes = {"tiny": (16, 8)} if toy else _SIZES
        race_training_steps(
            [TrainingCase(preset, task, *size) for preset, size in sizes.items() for task in tasks]
        )
    print(f"{time.perf_counter() - started:.0f} s in all")
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    tyro.cli(main)
