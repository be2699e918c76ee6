"""Keep warnings, logs and the garbage collector from disturbing a check."""

from __future__ import annotations

import gc
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def tamed_warnings() -> Iterator[None]:
    """Under `-W error`, a deprecation inside torch would abort the import of a plain ReLU.

    Others, such as an importer's own, are still shown.
    """
    with warnings.catch_warnings():
        warnings.filters[:] = [  # type: ignore[index]
            ("default", *rule[1:]) if rule[0] == "error" else rule for rule in warnings.filters
        ]
        for category in (DeprecationWarning, PendingDeprecationWarning, FutureWarning):
            warnings.simplefilter("ignore", category)
        warnings.filterwarnings("ignore", module=r"(torch|onnx|onnxruntime)(\.|$)")
        yield


@contextmanager
def no_trace_log() -> Iterator[None]:
    """torch fills this log as soon as it has a handler, and pytest's capture gives it one."""
    logger = logging.getLogger("torch.__trace")
    handlers = logger.handlers
    if "TORCH_TRACE" not in os.environ:
        logger.handlers = []
    try:
        yield
    finally:
        logger.handlers = handlers


@contextmanager
def one_collection() -> Iterator[None]:
    """Collect garbage once, at the end, since each collection goes over all of torch."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.collect(1)
            gc.enable()
