"""The destination of `transfer`: an atomically replaced file, a pipe, or a terminal."""

import codecs
import io
import re
import shutil
import signal
import sys
import threading
from collections.abc import Iterator
from compression import gzip
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, cast

from sst_jax.data.lines import BYTE_ORDER_MARK, DEFAULT_ENCODING, get_compression
from sst_jax.errors import UserError
from sst_jax.store.files import check_output_path, open_atomically
from sst_jax.terminal import escape_text

_TERMINATION_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


class _Terminal(io.BytesIO):
    """Forwards text to standard output with its control characters escaped."""

    def write(self, data: Any) -> int:
        lines = re.split("\r\n?|\n", data.decode().removeprefix(BYTE_ORDER_MARK))
        escaped = "\n".join(escape_text(line.expandtabs()).plain for line in lines)
        sys.stdout.buffer.write(escaped.encode())
        sys.stdout.flush()
        return len(data)


@contextmanager
def _exit_on_termination() -> Iterator[None]:
    """Raise `SystemExit` on SIGTERM and SIGHUP, whose default action would skip all cleanup."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    with ExitStack() as exit_stack:
        for number in _TERMINATION_SIGNALS if is_main_thread else ():
            if signal.getsignal(number) == signal.SIG_DFL:  # `nohup` ignores SIGHUP.
                signal.signal(number, lambda received, _frame: sys.exit(128 + received))
                exit_stack.callback(signal.signal, number, signal.SIG_DFL)
        yield


def _open_file(path: Path, exit_stack: ExitStack) -> BinaryIO:
    # A pipe or a device must not be replaced, nor the file behind /dev/stdout.
    if (path.exists() and not path.is_file()) or str(path.parent) in ("/dev", "/dev/fd"):
        return exit_stack.enter_context(path.open("ab"))
    check_output_path(path)
    exit_stack.enter_context(_exit_on_termination())
    file = exit_stack.enter_context(open_atomically(path.resolve()))
    if path.exists():
        shutil.copymode(path, file.name)
    return file


@contextmanager
def open_output(path: Path | None, encoding: str = DEFAULT_ENCODING) -> Iterator[BinaryIO]:
    """Yield a stream that accepts UTF-8: standard output if `path` is None, or else a file.

    The file is transcoded to `encoding`, is compressed if its suffix says so, and replaces `path`
    only if the block succeeds.
    """
    if path is None:
        yield _Terminal() if sys.stdout.isatty() else sys.stdout.buffer
        return
    with ExitStack() as exit_stack:
        try:
            file = _open_file(path, exit_stack)
        except OSError as error:
            raise UserError(f"cannot write {path}: {error.strerror}") from error
        if (compression := get_compression(path)) is gzip:
            # The header records a file name, which by default would be the temporary file's.
            file = cast(BinaryIO, exit_stack.enter_context(gzip.GzipFile(path, "wb", fileobj=file)))
        elif compression:
            file = exit_stack.enter_context(compression.open(file, "wb"))
        if codecs.lookup(encoding).name == DEFAULT_ENCODING:
            yield file
            return
        try:
            yield cast(BinaryIO, codecs.EncodedFile(file, DEFAULT_ENCODING, encoding))
        except UnicodeEncodeError as error:
            raise UserError(
                f"cannot write {path}: {encoding} has no {error.object[error.start]!r}; "
                "omit --output to get UTF-8 on standard output"
            ) from error
