"""The flags of sweeps. Every pytest run imports this."""

from __future__ import annotations

import argparse
from collections.abc import Iterator

import pytest

from pytest_tvmir.extras.sweep.items import GENERATED_SWEEPS, sweep_id
from pytest_tvmir.report.records import RunRecord, State
from pytest_tvmir.snapshot.options import OPTIONS, blaming
from pytest_tvmir.snapshot.run_end import OBJECTIONS

SWEEPS = (
    "opinfo",
    "opinfo-fx",
    "opinfo-dtypes",
    "opinfo-variants",
    "onnx",
    "onnx-variants",
    *GENERATED_SWEEPS,
)
_NAMED = pytest.StashKey[dict[str, list[str]]]()


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("tvmir")
    group.addoption(
        "--tvm-sweep",
        action="append",
        default=[],
        choices=SWEEPS,
        help="Add a test for each operator of torch's OpInfo: through export, through fx, or in "
        "float16, int64 and bool. Or add one for each of ONNX's node cases. The variants are "
        "derived from those cases, with other dtypes, shapes, constants and the like. "
        "passes, gradients and tir check the compiler itself, on generated programs.",
    )
    group.addoption(
        "--tvm-sweep-samples",
        type=_count,
        default=3,
        metavar="N",
        help="The most samples that a sweep takes for one operator. The number of variants grows "
        "with it. Default: 3.",
    )


def take_ids(config: pytest.Config) -> None:
    """Take the ids of sweeps' tests out of the arguments, where pytest would look for files."""
    named = config.stash[_NAMED] = {}
    suites = {sweep_id(suite): suite for suite in SWEEPS}
    for argument in list(config.args):
        # A run prints the name of a check, or the label of a variant, after its test's id.
        nodeid, _, label = argument.partition(" +")
        suite = suites.get(nodeid.partition("::")[0])
        if suite:
            config.args.remove(argument)
            config.option.tvm_sweep = list(dict.fromkeys([*config.option.tvm_sweep, suite]))
            labels = named.setdefault(nodeid, [])
            if label:
                labels.append(label)
        elif label and "::" in nodeid and nodeid.count("[") == nodeid.count("]"):
            # With unequal brackets, the ` +` would be part of a parameter's id.
            config.args[config.args.index(argument)] = nodeid


def register(config: pytest.Config) -> None:
    if suites := config.getoption("tvm_sweep"):
        from pytest_tvmir.extras.sweep.plugin import Sweeps

        with blaming("--tvm-sweep"):
            _ = config.stash[OPTIONS].settings  # This raises if a setting is wrong.
        config.pluginmanager.register(Sweeps(suites, config.stash[_NAMED]), "tvmir-sweeps")
        config.stash.setdefault(OBJECTIONS, []).append(_judged_nothing)


def _judged_nothing(run: RunRecord) -> Iterator[str]:
    if run.against:
        return
    rows_by_suite: dict[str, set[str]] = {}
    for check in run.checks:
        if check.sweep:
            rows_by_suite.setdefault(check.sweep, set()).update(check.samples)
    for suite, rows in sorted(rows_by_suite.items()):
        if rows <= {State.NOT_JUDGED.value}:
            yield f"FAILED: the {suite} sweep judged nothing. Its snapshots give the reasons"


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)
