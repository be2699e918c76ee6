"""The entry point. Every pytest run imports this, so it imports nothing heavy."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from pytest_tvmir.extras.against import flags as against
from pytest_tvmir.extras.audit import flags as audit
from pytest_tvmir.extras.sweep import flags as sweep
from pytest_tvmir.extras.watch import flags as watch
from pytest_tvmir.ir import overlay
from pytest_tvmir.snapshot import lifecycle, options
from pytest_tvmir.snapshot.files import SUFFIX
from pytest_tvmir.snapshot.options import OPTIONS, Options, overlay_flag
from pytest_tvmir.snapshot.run_end import RunEnd

if TYPE_CHECKING:
    from pytest_tvmir.frontends.interface import Frontend
    from pytest_tvmir.snapshot.fixture import Checker


_MODES = (against, sweep, audit)


class HookSpecifications:
    @pytest.hookspec
    def pytest_tvmir_frontends(self) -> Iterable[type[Frontend]]:
        """Give subclasses of `pytest_tvmir.Frontend`. They are asked before the built-in ones."""
        raise NotImplementedError


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(HookSpecifications)


def pytest_addoption(parser: pytest.Parser) -> None:
    for owner in (options, watch, *_MODES):
        owner.add_options(parser)


@pytest.hookimpl(trylast=True)
def pytest_tvmir_frontends() -> Iterable[type[Frontend]]:
    from pytest_tvmir.frontends.choosing import HandBuilt
    from pytest_tvmir.frontends.nn.frontend import Nn
    from pytest_tvmir.frontends.onnx.frontends import Onnx, RelayOnnx
    from pytest_tvmir.frontends.tflite.frontend import Tflite
    from pytest_tvmir.frontends.torch.export import TorchExport
    from pytest_tvmir.frontends.torch.fx import TorchFx
    from pytest_tvmir.frontends.torch.relay import RelayTorch

    return HandBuilt, Nn, Tflite, Onnx, RelayOnnx, RelayTorch, TorchFx, TorchExport


# The outermost wrapper runs before pytest captures the output, and before a conftest imports TVM.
@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    watch.watch_if_asked(early_config)
    return (yield)


@pytest.hookimpl(specname="pytest_load_initial_conftests", tryfirst=True)
def pytest_choose_tvm_before_conftests(early_config: pytest.Config) -> None:
    _choose_tvm(early_config)


def _choose_tvm(config: pytest.Config) -> None:
    if not against.prepare(config) and (frontends := overlay_flag(config)):
        overlay.install(frontends)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "tvm_known_bug(reason, raises=NumericsError, release=None, target=None): TVM gets this "
        "test wrong. It xfails and stores the wrong IR while that lasts, and fails afterwards.",
    )
    config.addinivalue_line("markers", "tvmir: the test uses the tvmir fixture, or is a sweep's.")
    _choose_tvm(config)  # An xdist worker may have come here another way.
    config.stash[OPTIONS] = Options(config)
    config.pluginmanager.register(lifecycle, "tvmir-lifecycle")
    config.pluginmanager.register(RunEnd(config), "tvmir-run-end")
    if not config.getoption("help", False):
        config.stash[OPTIONS].check_early()
        sweep.take_ids(config)
        for mode in _MODES:
            mode.register(config)


def pytest_report_header(config: pytest.Config) -> list[str]:
    versions = config.stash[OPTIONS].versions if config.getoption("tvm_overlay") else None
    return [f"tvmir: overlay of {versions.overlay} over TVM {versions.tvm}"] if versions else []


def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    """pytest takes any test*.txt for a doctest, and stops at a folder that it cannot read."""
    if collection_path.is_relative_to(config.stash[OPTIONS].snapshot_folder) and (
        collection_path.suffix == SUFFIX or not os.access(collection_path, os.R_OK)
    ):
        return True
    return None


@pytest.fixture
def tvmir(request: pytest.FixtureRequest) -> Checker:
    """Check a model's TVM IR against its snapshot, and its results against the source framework."""
    from pytest_tvmir.snapshot.fixture import Checker

    return Checker(lifecycle.pending_test(request.node))
