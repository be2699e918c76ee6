"""Declare the plugin's flags and read them. Nothing heavy is imported until a setting needs it."""

from __future__ import annotations

import argparse
import math
import os
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pytest

from pytest_tvmir.core.case import Settings
from pytest_tvmir.core.errors import UsageError
from pytest_tvmir.core.outcome import Versions, is_before_a_release
from pytest_tvmir.core.targets import Server, Target
from pytest_tvmir.ir.overlay import Overlay, checkout_around, of_checkout
from pytest_tvmir.snapshot.decision import Update

DEFAULT_TIMEOUT = 300.0  # This leaves room for a real network, and still ends an endless loop.
SNAPSHOT_ADDRESS = "tvmir_snapshot_address"
"""Under this key, xdist's controller tells a worker where the project's snapshots are."""
_SECONDS_FOR_A_SERVER_TO_ANSWER = 20.0  # A slow board may have to link a library in this time.


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("tvmir", "TVM IR snapshots")
    group.addoption(
        "--tvm-target",
        action="append",
        default=[],
        metavar="TARGET",
        help="Build and run for this kind, tag or JSON target, or emulated-cuda; repeatable. "
        "Default: TVM_TEST_TARGETS, else llvm, plus cuda where there is a device.",
    )
    group.addoption(
        "--tvm-rpc",
        type=_server,
        metavar="HOST:PORT",
        help="Build here, and run on this TVM RPC server.",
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
        help="Leave torch's decompositions and the garbage collector as they are.",
    )
    group.addoption(
        "--tvm-overlay",
        metavar="CHECKOUT",
        help="Use the Python frontends of this TVM checkout over the installed TVM.",
    )
    group.addoption(
        "--tvm-report",
        action="append",
        default=[],
        metavar="PATH",
        help="Write a report that ends in .html, .md or .json; repeatable.",
    )
    group.addoption(
        "--tvm-prune",
        action="store_true",
        help="After a complete green run, delete the snapshots whose tests were removed.",
    )
    parser.addini("tvm_snapshot_dir", "Snapshot folder, relative to rootdir.", default="snapshots")
    parser.addini(
        "tvm_base_release",
        "The oldest TVM release that writes the base snapshots; older ones write @X.Y variants.",
        default="",
    )
    parser.addini(
        "tvm_release",
        "The release that this TVM counts as, such as 0.26, or 0.27.dev0 for a build after it.",
        default="",
    )


def _server(text: str) -> Server:
    host, _, port = text.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise argparse.ArgumentTypeError(f"{text!r} is not HOST:PORT, as in 192.168.1.7:9090")
    return Server(host.strip("[]"), int(port))


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < 1e9:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds")
    return seconds


@contextmanager
def blaming(option: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise pytest.UsageError(f"{option}: {error}") from None


def early_option(config: pytest.Config, name: str) -> Any:
    """Read an option, even before the command line has been fully parsed."""
    value = getattr(config.option, name, None)
    return getattr(config.known_args_namespace, name, None) if value is None else value


def overlay_flag(config: pytest.Config) -> Overlay | None:
    if (checkout := early_option(config, "tvm_overlay")) is None:
        return None
    with blaming("--tvm-overlay"):
        folder = Path(config.invocation_params.dir, Path(checkout).expanduser())
        return of_checkout(folder.resolve())


def checkout_in_use(config: pytest.Config) -> Path | None:
    """Give the TVM checkout that the user names, or else the one in which pytest runs."""
    if named := overlay_flag(config):
        return named.checkout
    return checkout_around(config.invocation_params.dir) or checkout_around(config.rootpath)


def snapshot_folder(config: pytest.Config) -> Path:
    return Path(config.rootpath, config.getini("tvm_snapshot_dir"))


class Options:
    """One run's settings. TVM is imported when `versions` or `settings` is first read."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self.require_device: bool = config.getoption("tvm_require_device")
        self.snapshot_folder = snapshot_folder(config)
        self.snapshot_address = f"{socket.gethostname()}:{os.path.realpath(self.snapshot_folder)}"
        self.base_release = _release(config, "tvm_base_release")
        self._stated_release = _release(config, "tvm_release")
        self.runs_changed_only: bool = config.getoption("tvm_run") == "changed"
        here = config.invocation_params.dir
        self.reports = [here / Path(path).expanduser() for path in config.getoption("tvm_report")]
        self.update = _update(config)
        self.timeout: float | None = config.getoption("tvm_timeout")
        """It is None if the flag is not given."""

    def check_early(self) -> None:
        """Reject bad options before any test starts."""
        option = self._config.getoption
        if self.runs_changed_only and (option("tvm_probe") or set(option("tvm_target")) - {"llvm"}):
            raise pytest.UsageError(
                "--tvm-run=changed goes with neither --tvm-probe nor a --tvm-target other than "
                "llvm: an unchanged snapshot does not show that those ever ran"
            )
        if self.runs_changed_only and option("tvm_rpc"):
            raise pytest.UsageError(
                "--tvm-run=changed does not go with --tvm-rpc: an unchanged snapshot does not show "
                "that the code ever ran on that server"
            )
        if self.reports and not hasattr(self._config, "workerinput"):
            from pytest_tvmir.report.files import require_writable

            with blaming("--tvm-report"):
                for path in self.reports:
                    require_writable(path)
        if option("tvm_overlay"):
            with blaming("--tvm-overlay"):
                _ = self.versions
        if option("tvm_rpc") or option("tvm_target"):
            with blaming("--tvm-rpc" if option("tvm_rpc") else "--tvm-target"):
                _ = self.settings

    @property
    def has_a_copy_of_the_snapshots(self) -> bool:
        """Say whether this is an xdist worker that may not see the project's own folder."""
        workerinput = getattr(self._config, "workerinput", None)
        if workerinput is None:
            return False
        return bool(workerinput.get(SNAPSHOT_ADDRESS) != self.snapshot_address)

    @property
    def versions(self) -> Versions:
        if isinstance(self.loaded_tvm, UsageError):
            raise self.loaded_tvm
        return self.loaded_tvm

    @cached_property
    def loaded_tvm(self) -> Versions | UsageError:
        """The error is kept, since a second import of TVM would fail for another reason."""
        from pytest_tvmir.check.running.installation import load_tvm
        from pytest_tvmir.ir.checkout import require_loaded
        from pytest_tvmir.process.quiet import one_collection, tamed_warnings

        quickly = nullcontext() if self._config.getoption("tvm_no_speedups") else one_collection()
        try:
            with tamed_warnings(), quickly:
                versions = load_tvm()
            checkout = checkout_in_use(self._config)
            if checkout and self._config.getoption("tvm_against") is None:
                require_loaded(checkout)
        except UsageError as error:
            return error
        if self._stated_release is None:
            return versions
        is_main = is_before_a_release(self._config.getini("tvm_release").strip())
        return replace(versions, release=self._stated_release, is_main=is_main, is_stated=True)

    @cached_property
    def _targets(self) -> tuple[list[Target], list[str]]:
        _ = self.versions
        from pytest_tvmir.check.running.targets import select_targets

        option = self._config.getoption
        if option("tvm_rpc") is None:
            return select_targets(option("tvm_target"), self.require_device)
        from pytest_tvmir.check.running.targets import resolve_on

        seconds = self.timeout or DEFAULT_TIMEOUT
        # A server takes one client at a time, so a worker of xdist may have to wait for another.
        if not hasattr(self._config, "workerinput"):
            seconds = min(seconds, _SECONDS_FOR_A_SERVER_TO_ANSWER)
        resolve = partial(resolve_on, option("tvm_rpc"), seconds)
        return select_targets(option("tvm_target"), self.require_device, resolve)

    @cached_property
    def asks_for_a_gpu(self) -> bool:
        if not (self._config.getoption("tvm_target") or os.environ.get("TVM_TEST_TARGETS")):
            return False
        try:
            has_gpu = any(target.is_gpu for target in self.settings.targets)
        except UsageError:  # The first check says what is wrong.
            return False
        if has_gpu:
            self._config.addinivalue_line("markers", "gpu: it runs on a GPU target")
        return has_gpu

    @property
    def targets_left_out(self) -> list[str]:
        return self._targets[1]

    @cached_property
    def settings(self) -> Settings:
        option = self._config.getoption
        timeout = DEFAULT_TIMEOUT if self.timeout is None else self.timeout
        settings = Settings(
            targets=tuple(self._targets[0]),
            isolate=option("tvm_isolate"),
            timeout=timeout or None,
            speedups=not option("tvm_no_speedups"),
            probe=option("tvm_probe"),
        )
        if option("usepdb", False) or option("trace", False):  # A debugger needs this process.
            return replace(settings, isolate="none", timeout=None)
        return settings

    def for_automatic_cases(self, timeout: float) -> Settings:
        """Nobody has tried these cases, so importers run in a fork too, with a shorter limit."""
        settings = self.settings
        if settings.isolate == "run":
            settings = replace(settings, isolate="all")
        if settings.timeout and self.timeout is None:
            settings = replace(settings, timeout=timeout)
        return settings


def _update(config: pytest.Config) -> Update:
    """Read syrupy's flags. Its older versions lack the first."""
    if config.getoption("update_new_snapshots_only", False):
        return Update.NEW
    return Update.ALL if config.getoption("update_snapshots", False) else Update.NONE


def _release(config: pytest.Config, key: str) -> tuple[int, int] | None:
    if not (text := config.getini(key)):
        return None
    if match := re.fullmatch(r"(\d+)\.(\d+)(\.\w+)*", text.strip()):
        return int(match[1]), int(match[2])
    raise pytest.UsageError(f"{key} is {text!r}, not a release such as 0.27")


OPTIONS = pytest.StashKey[Options]()
