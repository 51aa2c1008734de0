"""An exclusive lock on a run directory, which is released if its process is killed."""

import os
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from sst_jax.errors import UserError
from sst_jax.store.files import is_in_bucket, write_atomically
from sst_jax.terminal import log_message

HEARTBEAT_SECONDS = 3.0
_HEARTBEATS_TO_WATCH = 5


@contextmanager
def lock_directory(directory: Path, wait: bool) -> Iterator[None]:
    path, busy_error = directory / ".lock", UserError(f"another process is training in {directory}")
    try:
        lock = (
            _hold_lease(path, busy_error)
            if is_in_bucket(path)
            else filelock.FileLock(path).acquire(blocking=wait)
        )
    except filelock.Timeout:
        raise busy_error from None
    with lock:
        yield


@contextmanager
def _hold_lease(path: Path, busy_error: UserError) -> Iterator[None]:
    """Emulate a lock in a bucket by heartbeat writes to `path`. It needs no synchronized clocks."""

    def read_lease() -> bytes:
        try:
            return path.read_bytes()
        except FileNotFoundError:
            return b""

    if previous := read_lease():
        timeout = _HEARTBEATS_TO_WATCH * HEARTBEAT_SECONDS
        log_message(f"Watching {path} for {timeout:.0f} s, in case it is in use")
        time.sleep(timeout)
        if read_lease() not in (previous, b""):
            raise busy_error
    owner_id, released = secrets.token_hex(8).encode(), threading.Event()
    write_atomically(path, owner_id)
    time.sleep(HEARTBEAT_SECONDS)  # Of two that start together, the later to write wins.
    if read_lease() != owner_id:
        raise busy_error

    def send_heartbeats() -> None:
        while True:
            with suppress(Exception):  # The next heartbeat retries.
                if read_lease()[: len(owner_id)] not in (owner_id, b""):
                    # This process stalled. Even an orderly stop would save over the other's work.
                    log_message(f"sst-jax: another process has taken over {path.parent}")
                    os._exit(1)
                write_atomically(path, owner_id + secrets.token_hex(8).encode())
            if released.wait(HEARTBEAT_SECONDS):
                return

    thread = threading.Thread(target=send_heartbeats, daemon=True)
    thread.start()
    try:
        yield
    finally:
        released.set()
        thread.join()
        with suppress(Exception):  # A lease that stays only makes the next writer wait.
            path.unlink()
