"""The flag that names the base. Every pytest run imports this."""

from __future__ import annotations

import pytest


def add_options(parser: pytest.Parser) -> None:
    parser.getgroup("tvmir").addoption("--tvm-against", metavar="REV")


def prepare(config: pytest.Config) -> None:
    pass


def register(config: pytest.Config) -> None:
    pass
