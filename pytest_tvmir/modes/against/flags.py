"""The flag that names the base. Every pytest run imports this."""

from __future__ import annotations

import pytest

from pytest_tvmir.core.decision import Update
from pytest_tvmir.core.errors import UsageError
from pytest_tvmir.ir import overlay
from pytest_tvmir.session.options import OPTIONS, blaming


def add_options(parser: pytest.Parser) -> None:
    parser.getgroup("tvmir").addoption(
        "--tvm-against",
        metavar="REV",
        help="Show what the overlay's working tree fixes, breaks and changes, against its "
        "frontends at this git revision. Snapshots are neither read nor written.",
    )


def prepare(config: pytest.Config) -> None:
    """Before the overlay is first imported, so that its changed functions can be marked."""
    revision = getattr(config.option, "tvm_against", None) or getattr(
        config.known_args_namespace, "tvm_against", None
    )
    if revision is not None and overlay.checkout():
        from pytest_tvmir.modes.against.plugin import AGAINST, Against

        if AGAINST not in config.stash:
            with blaming("--tvm-against"):
                config.stash[AGAINST] = Against(config, revision)


def register(config: pytest.Config) -> None:
    if config.getoption("tvm_against") is None:
        return
    from pytest_tvmir.modes.against.plugin import AGAINST

    with blaming("--tvm-against"):
        if AGAINST not in config.stash:
            raise UsageError("it needs --tvm-overlay, whose checkout has the revision")
        if config.stash[OPTIONS].update is not Update.NONE or config.getoption("tvm_prune"):
            raise UsageError(
                "it uses no snapshots, so --snapshot-update and --tvm-prune have no use"
            )
        config.stash[AGAINST].start()
