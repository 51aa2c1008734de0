"""An object in a process of its own, for code that must not share JAX's or PyTorch's state."""

import multiprocessing
import os
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ProcessPoolExecutor
from typing import Any, Self

_instance: Any = None


def _create_instance(
    environment: Mapping[str, str], factory: Callable[..., Any], arguments: tuple[Any, ...]
) -> None:
    global _instance
    os.environ.update(environment)
    _instance = factory(*arguments)


def _call_method(name: str, arguments: tuple[Any, ...]) -> Any:
    return getattr(_instance, name)(*arguments)


class Worker:
    """Holds `factory(*arguments)` in a new process, with `environment` added to its variables."""

    def __init__(self, factory: Callable[..., Any], *arguments: Any, **environment: str) -> None:
        self._executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._executor.submit(_create_instance, environment, factory, arguments).result()

    def submit(self, method_name: str, *arguments: Any) -> Future[Any]:
        return self._executor.submit(_call_method, method_name, arguments)

    def call(self, method_name: str, *arguments: Any) -> Any:
        return self.submit(method_name, *arguments).result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self._executor.shutdown()
