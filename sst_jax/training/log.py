"""Logging a stage's metrics to metrics.jsonl, TensorBoard and the terminal."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn
from tensorboardX import summary
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter

from sst_jax.store.files import copy, is_in_bucket, write_atomically
from sst_jax.terminal import log_message, stderr

_METRICS_FILE = "metrics.jsonl"
_SECONDS_BETWEEN_LINES = 20


def _read_records_until(path: Path, stage: str, step: int) -> bytes:
    """Omit the records of `stage` after `step`, and any line that a crash truncated."""
    kept = []
    for line in path.read_bytes().split(b"\n")[:-1] if path.exists() else []:
        with suppress(ValueError):
            if (record := json.loads(line))["stage"] != stage or record["step"] <= step:
                kept.append(line + b"\n")
    return b"".join(kept)


@contextmanager
def _add_path_to_errors(path: Path | str) -> Iterator[None]:
    """The `OSError` of a failed write does not name the file."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


def _format_metrics(metrics: Mapping[str, float]) -> str:
    return "  ".join(f"{name} {value:.4g}" for name, value in metrics.items())


class StageLog:
    def __init__(
        self,
        run_directory: Path,
        local_directory: Path,
        progress: Progress,
        stage: str,
        first_step: int,
        step_count: int,
    ) -> None:
        self._run_directory, self._local_directory = run_directory, local_directory
        self._progress, self._stage, self._step_count = progress, stage, step_count
        records = _read_records_until(run_directory / _METRICS_FILE, stage, first_step)
        write_atomically(local_directory / _METRICS_FILE, records)
        directory = local_directory / "tensorboard" / stage
        directory.mkdir(parents=True, exist_ok=True)
        # Not a SummaryWriter: its thread dies on a full disk, and the run then hangs.
        self._events = RecordWriter(str(directory / f"events.out.tfevents.{time.time_ns()}"))
        self._write_event(file_version="brain.Event:2")
        # TensorBoard discards earlier events from this step on, which will be logged again.
        self._write_event(step=first_step + 1, session_log=SessionLog(status=SessionLog.START))
        self._task_id = progress.add_task(stage, total=step_count, completed=first_step, metrics="")
        self._last_line_time = float("-inf")  # so that the first record prints a time estimate

    @classmethod
    @contextmanager
    def open(
        cls, run_directory: Path, stage: str, first_step: int, step_count: int
    ) -> Iterator[StageLog]:
        columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), "{task.fields[metrics]}"
        progress = Progress(
            stage,
            *columns,
            console=stderr,
            disable=not stderr.is_terminal,
            refresh_per_second=1,
            speed_estimate_period=120,
        )
        # A bucket does not support appending, so local files are uploaded after each dev result.
        staging = (
            TemporaryDirectory() if is_in_bucket(run_directory) else nullcontext(run_directory)
        )
        with progress, staging as local_directory:
            log = cls(run_directory, Path(local_directory), progress, stage, first_step, step_count)
            try:
                yield log
            finally:
                with _add_path_to_errors(log._events.path):
                    log._events.close()
                log._upload_files()

    def _upload_files(self) -> None:
        if is_in_bucket(self._run_directory):
            copy(self._local_directory, self._run_directory)

    def _write_event(self, **fields: Any) -> None:
        with _add_path_to_errors(self._events.path):
            self._events.write(Event(wall_time=time.time(), **fields).SerializeToString())
            self._events.flush()

    def _write_scalars(self, step: int, metrics: Mapping[str, float]) -> None:
        path = self._local_directory / _METRICS_FILE
        with _add_path_to_errors(path), path.open("ab") as file:
            file.write(json.dumps({"stage": self._stage, "step": step, **metrics}).encode() + b"\n")
        values = [Summary.Value(tag=name, simple_value=value) for name, value in metrics.items()]
        self._write_event(step=step, summary=Summary(value=values))

    def log_training(
        self, step: int, metrics: Mapping[str, float], seconds_per_step: float
    ) -> None:
        now, text = time.monotonic(), _format_metrics(metrics)
        self._write_scalars(step, {**metrics, "seconds_per_step": seconds_per_step})
        self._progress.update(self._task_id, completed=step, metrics=text)
        if self._progress.disable and now - self._last_line_time > _SECONDS_BETWEEN_LINES:
            remaining = timedelta(seconds=round(seconds_per_step * (self._step_count - step)))
            log_message(f"{self._stage} {step}/{self._step_count}  {remaining} left  {text}")
            self._last_line_time = now

    def log_dev_result(
        self, step: int, metrics: Mapping[str, float], samples: Sequence[str]
    ) -> None:
        self._write_scalars(step, {f"dev/{name}": value for name, value in metrics.items()})
        log_message(f"{self._stage} {step}/{self._step_count}  dev: {_format_metrics(metrics)}")
        # Indented, so that TensorBoard does not render them as Markdown.
        lines = [f"    {sample}" for sample in samples]
        for line in lines:
            log_message(line)
        if lines:
            self._write_event(step=step, summary=summary.text("samples", "\n".join(lines)))
        self._upload_files()
