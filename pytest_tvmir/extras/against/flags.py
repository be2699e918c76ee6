"""The flag that names the base. Every pytest run imports this."""

from __future__ import annotations

import pytest

from pytest_tvmir.snapshot.options import blaming, early_option

BASE_PLUGIN = "tvmir-base"
"""The name of the plugin that makes a pytest process the base."""


def add_options(parser: pytest.Parser) -> None:
    parser.getgroup("tvmir").addoption(
        "--tvm-against",
        metavar="REV|FOLDER",
        help="Show what the working tree of a TVM checkout fixes, breaks and changes since its "
        "merge base with REV. Or compare with the TVM in FOLDER. Snapshots are not used.",
    )


def prepare(config: pytest.Config) -> bool:
    """Load the change before a conftest imports TVM. Say whether this mode has chosen the TVM."""
    argument = early_option(config, "tvm_against")
    if argument is not None and not config.pluginmanager.has_plugin(BASE_PLUGIN):
        from pytest_tvmir.extras.against.plugin import AGAINST, Against

        if AGAINST not in config.stash:
            with blaming("--tvm-against"):
                config.stash[AGAINST] = Against(config, argument)
    return argument is not None


def register(config: pytest.Config) -> None:
    if config.getoption("tvm_against") is None or config.pluginmanager.has_plugin(BASE_PLUGIN):
        return
    from pytest_tvmir.extras.against.plugin import AGAINST

    with blaming("--tvm-against"):
        config.stash[AGAINST].start()
