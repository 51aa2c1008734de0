"""A count, on disk, of the attempts at a cell that ended with the process being killed.

The kernel kills a process that exhausts host memory, so no exception handler sees that failure.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

MAX_KILL_COUNT = 2
"""One kill may be a preemption or a power cut, so the cell is tried once more."""


def get_kill_count(marker: Path) -> int:
    return marker.stat().st_size if marker.exists() else 0


@contextmanager
def track_attempt(marker: Path) -> Iterator[None]:
    """Append one byte to `marker`, and delete the file if the process survives the block."""
    with marker.open("ab") as file:
        file.write(b".")
    try:
        yield
    finally:
        marker.unlink(missing_ok=True)
