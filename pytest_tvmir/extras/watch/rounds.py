"""Run one round after another, each in a process of its own."""

from __future__ import annotations

import atexit
import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

import pytest

from pytest_tvmir.core.tracebacks import short_path
from pytest_tvmir.extras.watch.changes import Changes
from pytest_tvmir.ir.targets import cuda_setup
from pytest_tvmir.process.fork import CAN_FORK, end_with_parent, flush_streams

# Ctrl-C in a terminal reaches the round too, which needs a moment to print its summary.
_SECONDS_TO_END = 3
_MOST_NAMED = 3


def watch(config: pytest.Config) -> int:
    """Run rounds until Ctrl-C, and give the exit status."""
    arguments = list(map(str, config.invocation_params.args))
    changes = Changes(config)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with changes.watching():
            is_warm = _warm_up()
            while True:
                status = _run_in_a_fork(arguments) if is_warm else _run_cold(arguments)
                if status < 0:
                    _say(f"the round died of {signal.Signals(-status).name}")
                _say("waiting for a change; Ctrl-C ends this")
                changed = changes.wait()
                _say(f"changed: {_listed(changed)}")
                # A fork would have the old version of a plugin.
                is_warm = is_warm and not _has_imported(changed)
    except KeyboardInterrupt:
        return pytest.ExitCode.INTERRUPTED


def _warm_up() -> bool:
    """Load what is the same in every round. Say whether forks of this process can be rounds."""
    if not CAN_FORK or "tvm" in sys.modules:
        return False
    from pytest_tvmir.process.quiet import one_collection, tamed_warnings

    with tamed_warnings(), one_collection():
        from pytest_tvmir.frontends.torch.internals import warm_up_without_cuda

        warm_up_without_cuda()
    gc.freeze()  # A collection in a fork would touch, and so copy, all of torch's objects.
    return not cuda_setup.has_started()


def _run_in_a_fork(arguments: Sequence[str]) -> int:
    terminal = os.dup(0)  # multiprocessing would close stdin, which --pdb needs.
    process = multiprocessing.get_context("fork").Process(
        target=_be_a_round, args=(list(arguments), terminal)
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The round uses none of the threads that watch files.
        process.start()
    os.close(terminal)
    try:
        process.join()
    except KeyboardInterrupt:
        process.join(_SECONDS_TO_END)
        raise
    finally:
        process.kill()
        process.join()
    return process.exitcode or 0


def _be_a_round(arguments: list[str], terminal: int) -> None:
    end_with_parent()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    sys.stdin = open(terminal)  # noqa: SIM115
    # The plugins are imported already.
    status = pytest.main(["-Wignore::pytest.PytestAssertRewriteWarning", *arguments])
    atexit._run_exitfuncs()  # pytest unlocks its temporary folders there, and we stop the worker.
    flush_streams()
    os._exit(status)


def _run_cold(arguments: Sequence[str]) -> int:
    process = subprocess.Popen([sys.executable, "-m", "pytest", *arguments])
    try:
        return process.wait()
    except KeyboardInterrupt:
        try:
            process.wait(_SECONDS_TO_END)
        except subprocess.TimeoutExpired:
            process.kill()
        raise


def _has_imported(paths: Sequence[Path]) -> bool:
    files = (getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()])
    names = {path.name for path in paths}
    candidates = (Path(file) for file in files if file and os.path.basename(file) in names)
    return any(file.resolve() in paths for file in candidates)


def _listed(paths: Sequence[Path]) -> str:
    text = ", ".join(map(short_path, paths[:_MOST_NAMED]))
    if len(paths) > _MOST_NAMED:
        text += f" and {len(paths) - _MOST_NAMED} more"
    return text


def _say(text: str) -> None:
    print(f"tvmir: {text}", flush=True)
