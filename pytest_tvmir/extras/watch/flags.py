"""The flag of the watch mode. Every pytest run imports this."""

from __future__ import annotations

import os

import pytest

IN_A_ROUND = "PYTEST_TVMIR_IN_A_ROUND"
"""A round has this in its environment, so that neither it nor its workers start to watch."""


def add_options(parser: pytest.Parser) -> None:
    parser.getgroup("tvmir").addoption(
        "--tvm-watch",
        action="store_true",
        help="Stay alive, and run again when a test, a snapshot or TVM's Python changes.",
    )


def watch_if_asked(config: pytest.Config) -> None:
    """Take the place of the run, before any conftest is imported."""
    options = config.known_args_namespace
    if options.tvm_watch and IN_A_ROUND not in os.environ and not (options.help or options.version):
        from pytest_tvmir.extras.watch.rounds import watch

        os.environ[IN_A_ROUND] = "1"
        raise SystemExit(watch(config))
