"""The flags of sweeps. Every pytest run imports this."""

from __future__ import annotations

import argparse

import pytest

from pytest_tvmir.session.options import OPTIONS, blaming


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("tvmir")
    group.addoption(
        "--tvm-sweep",
        action="append",
        default=[],
        choices=("opinfo", "onnx"),
        help="Add a test for each operator of torch's OpInfo, or each of ONNX's node cases.",
    )
    group.addoption(
        "--tvm-sweep-samples",
        type=_count,
        default=3,
        metavar="N",
        help="The most samples that a sweep takes for one operator. Default: 3.",
    )


def register(config: pytest.Config) -> None:
    if suites := config.getoption("tvm_sweep"):
        from pytest_tvmir.modes.sweep.plugin import Sweeps

        with blaming("--tvm-sweep"):
            _ = config.stash[OPTIONS].settings
        config.pluginmanager.register(Sweeps(suites), "tvmir-sweeps")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)
