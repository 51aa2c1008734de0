"""A run of a few seconds with every stage, and ways to look into it and to train it for real."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sst_jax.store.weights import load_weights

CONFIG = Path(__file__).parent / "fixtures/small.toml"


def weights(run, stage="generator"):
    return load_weights(run / "stages" / stage)


def records(run, key):
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return {(line["stage"], line["step"]): line[key] for line in lines if key in line}


def contents(run):
    files = (path for path in run.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(run): path.read_bytes() for path in files}


def list_saved_steps(run, stage):
    directories = (run / "stages" / stage / "checkpoints").glob("*")
    return sorted(int(path.name) for path in directories if path.name.isdecimal())


def write_corpus(directory, **styles):
    directory.mkdir()
    for name, lines in styles.items():
        (directory / f"{name}.txt").write_text("\n".join(lines), encoding="utf-8")
    return directory


@contextmanager
def training(run, *flags, devices=1, **options):
    """The train command as a process, which does not outlive the block."""
    command = [sys.executable, "-m", "sst_jax", "train", CONFIG, "--out", run, *flags]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)}
    with subprocess.Popen(
        [*map(str, command)], env=environment, stderr=subprocess.PIPE, text=True, **options
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def start_training_pair(run, *flags, devices=1, only_second=()):
    with socket.create_server(("127.0.0.1", 0)) as free:
        peers = "--coordinator", f"127.0.0.1:{free.getsockname()[1]}", "--processes", 2
    with ExitStack() as stack:
        yield [
            stack.enter_context(
                training(run, *flags, *peers, "--process", i, *own, devices=devices)
            )
            for i, own in enumerate([(), only_second])
        ]


def wait_for_exit(process):
    """Its exit status and what it said. The limit only turns a hang into a failure."""
    said = process.communicate(timeout=600)[1]
    assert "Traceback" not in said, said
    return process.returncode, said


def wait_until(condition, process):
    deadline = time.monotonic() + 600
    while not condition():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.002)
