"""Declare the flags and the ini settings. Each mode declares its own."""

from __future__ import annotations

import argparse
import math

import pytest

from pytest_tvmir.core.targets import Server

DEFAULT_TIMEOUT = 300.0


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
