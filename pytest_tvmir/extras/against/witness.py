"""Make one file of tests for what a patch fixes and breaks, which TVM can take as they are."""

from __future__ import annotations

import ast
import re
import subprocess
import sys
from collections.abc import Callable, Collection, Sequence

from pytest_tvmir.core.case import Settings
from pytest_tvmir.core.tracebacks import TEST_FUNCTION
from pytest_tvmir.report.records import CheckRecord

# The Apache Software Foundation prescribes these words for each source file.
_LICENCE = """\
# Licensed to the Apache Software Foundation (ASF) under one
# or more contributor license agreements.  See the NOTICE file
# distributed with this work for additional information
# regarding copyright ownership.  The ASF licenses this file
# to you under the Apache License, Version 2.0 (the
# "License"); you may not use this file except in compliance
# with the License.  You may obtain a copy of the License at
#
#   http://www.apache.org/licenses/LICENSE-2.0
#
# Unless required by applicable law or agreed to in writing,
# software distributed under the License is distributed on an
# "AS IS" BASIS, WITHOUT WARRANTIES OR CONDITIONS OF ANY
# KIND, either express or implied.  See the License for the
# specific language governing permissions and limitations
# under the License.
"""
_END = '\n\nif __name__ == "__main__":\n    tvm.testing.main()\n'
_WIDTH = 100  # This is TVM's line length.
_NAME_LENGTH = 70  # A test's `def` then fits on one line.
_TVMS_STYLE = ("--isolated", "--no-cache", f"--line-length={_WIDTH}", "--target-version=py310")
_TVMS_RULES = ("--select=E,F,I,UP,RUF", "--config=lint.isort.known-first-party=['tvm']")


def with_witnesses(
    checks: Sequence[CheckRecord], save: Callable[[str], str | None]
) -> list[CheckRecord]:
    """Put the shortest test of each effect into one file, and point each check at its test."""
    shortest: dict[str | None, CheckRecord] = {}
    for check in sorted(checks, key=lambda check: len(check.witness_source or "")):
        if check.witness_source:
            shortest.setdefault(check.group, check)
    if not shortest:
        return list(checks)
    imports = []
    functions: dict[str, str] = {}
    names = {}
    for check in sorted(shortest.values(), key=lambda check: (check.effect, check.label)):
        head, function = _split(check.witness_source or "")
        name = names[check.group] = _unused(_name_for(check), functions)
        imports.append(head)
        functions[name] = function.replace(f"def {TEST_FUNCTION}(", f"def {name}(", 1)
    text = in_tvms_style("\n".join([_LICENCE, *imports, *functions.values(), _END]))
    if any(len(line) > _WIDTH for line in text.splitlines()):  # Such a line is TVMScript or data.
        text = text.replace(_LICENCE, f"{_LICENCE}# ruff: noqa: E501\n", 1)
    path = save(text)
    result = []
    for check in checks:
        if check.group in names:
            name = names[check.group]
            source = functions[name] if check is shortest[check.group] else None
            check = check.but(witness=path, witness_test=name, witness_source=source)
        result.append(check)
    return result


def in_tvms_style(text: str) -> str:
    text = _ruff(text, "check", "--fix-only", "--unsafe-fixes", *_TVMS_RULES)
    return _ruff(text, "format")


def passes_here(test: str, settings: Settings) -> bool:
    from pytest_tvmir.check.diagnose.repro import passes
    from pytest_tvmir.check.running.supervisor import Supervisor
    from pytest_tvmir.process.quiet import tamed_warnings

    with tamed_warnings():
        return passes(test, Supervisor(settings))


def _split(test: str) -> tuple[str, str]:
    """Give the imports of a test, and its function."""
    function = ast.parse(test).body[-1]
    start = min(node.lineno for node in (function, *getattr(function, "decorator_list", ())))
    lines = test.splitlines(keepends=True)
    return "".join(lines[: start - 1]), "".join(lines[start - 1 :])


def _name_for(check: CheckRecord) -> str:
    """Name a test. TVM has one under most operators' plain names, which this must not shadow."""
    subject = check.test.rpartition("::")[2].removeprefix("test_")
    variations = (check.name or "").partition("; ")[2] if check.sweep else check.name
    words = re.findall(r"[a-z0-9]+", f"{subject} {variations or 'matches reference'}".lower())
    return "_".join(["test", *words])[:_NAME_LENGTH].rstrip("_")


def _unused(name: str, taken: Collection[str]) -> str:
    unused = name
    number = 2
    while unused in taken:
        unused = f"{name}_{number}"
        number += 1
    return unused


def _ruff(text: str, *arguments: str) -> str:
    command = [sys.executable, "-m", "ruff", *arguments, *_TVMS_STYLE, "--quiet", "-"]
    return subprocess.run(
        command, input=text, stdout=subprocess.PIPE, encoding="utf-8", check=True
    ).stdout
