"""The command line and ini settings. Imports nothing heavy until a setting needs it."""

from __future__ import annotations

import argparse
import math
import re
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from pytest_tvmir.errors import UsageError
from pytest_tvmir.records import Settings, Target, Versions

if TYPE_CHECKING:
    from pytest_tvmir.store.slots import Store

DEFAULT_TIMEOUT = 300.0


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("tvmir", "TVM IR snapshots")
    group.addoption(
        "--tvm-target",
        action="append",
        default=[],
        metavar="TARGET",
        help="Build and run for this kind, tag or JSON target; repeatable. "
        "Default: TVM_TEST_TARGETS, else llvm, plus cuda where there is a device.",
    )
    group.addoption(
        "--tvm-require-device",
        action="store_true",
        help="Fail, rather than skip, where a target has no device.",
    )
    group.addoption(
        "--tvm-isolate",
        choices=("run", "all", "none"),
        default="run",
        help="What runs in a child process: generated code (run, the default), "
        "importers and passes too (all), or nothing (none).",
    )
    group.addoption(
        "--tvm-timeout",
        type=_seconds,
        default=DEFAULT_TIMEOUT,
        metavar="SECONDS",
        help=f"Time limit for one check; 0 for none. Default: {DEFAULT_TIMEOUT:g}.",
    )
    group.addoption(
        "--tvm-probe",
        choices=("edges", "nonfinite"),
        help="Also run generated inputs: zeros, signs, ties, the model's constants, negative "
        "indices and extreme sizes (edges), and NaN and infinities too (nonfinite).",
    )
    group.addoption(
        "--tvm-run",
        choices=("always", "changed"),
        default="always",
        help="With changed, build and run only where the IR differs from its snapshot.",
    )
    group.addoption(
        "--tvm-no-speedups",
        action="store_true",
        help="Leave torch's decompositions and the garbage collector as they are during a check.",
    )
    parser.addini("tvm_snapshot_dir", "Snapshot folder, relative to rootdir.", default="snapshots")
    parser.addini(
        "tvm_base_release",
        "The oldest TVM release that writes the base snapshots; older ones write @X.Y variants.",
        default="",
    )


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < 1e9:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds")
    return seconds


class Options:
    """One run's settings. TVM is imported when `versions` or `settings` is first read."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self.require_device: bool = config.getoption("tvm_require_device")
        self.snapshot_folder = Path(config.rootpath, config.getini("tvm_snapshot_dir"))
        self.base_release = _release(config.getini("tvm_base_release"))
        self.runs_changed_only: bool = config.getoption("tvm_run") == "changed"
        # syrupy's flags. The second is missing from older versions.
        self.update_all: bool = config.getoption("update_snapshots", False)
        self.update_new: bool = config.getoption("update_new_snapshots_only", False)

    def check_early(self) -> None:
        """Reject bad options before any test starts."""
        option = self._config.getoption
        if self.runs_changed_only and (option("tvm_probe") or set(option("tvm_target")) - {"llvm"}):
            raise pytest.UsageError(
                "--tvm-run=changed goes with neither --tvm-probe nor a --tvm-target other than "
                "llvm: an unchanged snapshot does not show that those ever ran"
            )
        if self._config.getoption("tvm_target"):
            try:
                _ = self.settings
            except UsageError as error:
                raise pytest.UsageError(f"--tvm-target: {error}") from None

    @cached_property
    def versions(self) -> Versions:
        from pytest_tvmir.dialects.installation import load_tvm
        from pytest_tvmir.pipeline.quiet import tamed_warnings

        with tamed_warnings():
            return load_tvm()

    @cached_property
    def _targets(self) -> tuple[list[Target], list[str]]:
        _ = self.versions
        from pytest_tvmir.pipeline.targets import select_targets

        return select_targets(self._config.getoption("tvm_target"), self.require_device)

    @property
    def targets_left_out(self) -> list[str]:
        return self._targets[1]

    @cached_property
    def settings(self) -> Settings:
        option = self._config.getoption
        debugging = option("usepdb", False) or option("trace", False)
        return Settings(
            targets=tuple(self._targets[0]),
            isolate="none" if debugging else option("tvm_isolate"),
            timeout=None if debugging else option("tvm_timeout") or None,
            speedups=not option("tvm_no_speedups"),
            probe=option("tvm_probe"),
        )

    @cached_property
    def store(self) -> Store:
        from pytest_tvmir.store.slots import Store

        return Store(self.snapshot_folder, self.base_release)


def _release(text: str) -> tuple[int, int] | None:
    if not text:
        return None
    if match := re.fullmatch(r"(\d+)\.(\d+)(\.\w+)*", text.strip()):
        return int(match[1]), int(match[2])
    raise pytest.UsageError(f"tvm_base_release is {text!r}, not a release such as 0.27")


OPTIONS = pytest.StashKey[Options]()
