"""Exceptions for expected failures, as opposed to bugs."""


class UserError(ValueError):
    """Invalid input or config. The command line prints its message, without a traceback."""


class TrainingInterrupted(KeyboardInterrupt):
    """Training saved a checkpoint and exited on `signal`, which is SIGINT or SIGTERM."""

    def __init__(self, signal: int) -> None:
        super().__init__(f"stopped by signal {signal}")
        self.signal = signal


class UnavailableError(UserError):
    """One metric cannot be computed, for example offline. The other metrics are unaffected."""
