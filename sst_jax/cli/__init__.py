"""The `sst-jax` command. A subcommand imports JAX only once its arguments have parsed."""

import argparse
import atexit
import gc
import importlib
import importlib.metadata
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from typing import Any

from sst_jax.cli.flags import parse, split_imports
from sst_jax.errors import TrainingInterrupted, UserError
from sst_jax.runtime import configure_jax, keep_freed_memory
from sst_jax.terminal import log_message
from sst_jax.user_code import import_user_code, locate_error, summarize_error

__all__ = ["main", "parse"]

_BROKEN_PIPE_STATUS = 128 + 13  # SIGPIPE, which the signal module lacks on Windows
_GC_ALLOCATION_COUNT = 50_000
_COMMANDS = {
    "train": "train a model from a preset or a TOML file, or resume a run",
    "plan": "estimate the time and memory of training, here or on a named GPU",
    "transfer": "rewrite text in another style",
    "explain": "show importance scores, deletions and the style walk for a sentence",
    "evaluate": "score a model's rewrites, or any other system's",
    "rate": "export a blind sheet for people to rate rewrites, or tally the filled sheets",
    "sweep": "train and score a grid of settings and seeds",
    "export": "copy a run with only what rewriting needs",
    "bench": "measure the throughput of training and rewriting",
}
_IMPORT_HELP = """Every command takes --import FILE.py or --import MODULE, which can repeat.
It first runs that code, to register your own style losses and classifiers."""


def _run_subcommand(arguments: Sequence[str]) -> None:
    command_list = "\n".join(f"  {name:10}{summary}" for name, summary in _COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="sst-jax",
        description="Rewrite text from one style to another, learnt from unpaired examples.",
        epilog=f"commands:\n{command_list}\n\nsst-jax COMMAND --help lists a command's options.\n"
        + _IMPORT_HELP,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--version", action="version", version=importlib.metadata.version("sst-jax")
    )
    parser.add_argument("command", choices=_COMMANDS, metavar="COMMAND", help="one of those below")
    import_targets, arguments = split_imports(arguments)
    name = parser.parse_args(arguments[:1]).command
    for target in import_targets:
        configure_jax()  # An array that the code creates would start the backend unconfigured.
        import_user_code(target)
    try:
        importlib.import_module(f"{__name__}.{name}").main(arguments[1:])
    except SystemExit as stop:
        if not stop.code and {"-h", "--help"} & set(arguments):
            print(f"\n{_IMPORT_HELP}")
        raise
    sys.stdout.flush()


def _silence_library_logs() -> None:
    """Suppress libraries' spurious warnings, and their logs of exceptions that they also raise."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    for name in "absl", "asyncio":
        logging.getLogger(name).setLevel(logging.CRITICAL)

    def handle_unraisable(unraisable: Any) -> None:
        # If one array of a checkpoint fails, Orbax closes the event loop that the others use.
        if str(unraisable.exc_value) != "Event loop is closed":
            sys.__unraisablehook__(unraisable)

    sys.unraisablehook = handle_unraisable


def _configure_stdout() -> None:
    """Write redirected output as UTF-8. Windows would use a code page that lacks most scripts."""
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")


def _reduce_garbage_collection() -> None:
    """Importing and tracing create many objects that stay alive, so collecting finds little."""
    gc.set_threshold(_GC_ALLOCATION_COUNT)
    atexit.register(gc.freeze)


def main(arguments: Sequence[str] | None = None) -> None:
    keep_freed_memory()  # before any thread starts
    _reduce_garbage_collection()
    _silence_library_logs()
    _configure_stdout()
    try:
        _run_subcommand(sys.argv[1:] if arguments is None else arguments)
    except BrokenPipeError:
        # The reader, such as `head`, closed the pipe. Prevent an error in the flush at exit too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(_BROKEN_PIPE_STATUS)
    except Exception as error:
        location, is_expected = locate_error(error), isinstance(error, UserError | OSError)
        if not (location or is_expected):
            raise
        log_message(f"sst-jax: {error if is_expected else summarize_error(error)}")
        if location:
            log_message(f"  at {location}")
        sys.exit(1)
    except TrainingInterrupted as stop:
        log_message("sst-jax: saved and stopped; the same command resumes")
        sys.exit(128 + stop.signal)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
