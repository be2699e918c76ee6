"""Make a file of a test that a patch fixes or breaks, which TVM's repository can take as it is."""

from __future__ import annotations

import subprocess
import sys
import textwrap

from pytest_tvmir.core.case import Settings
from pytest_tvmir.core.effects import Pair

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
_WIDTH = 100
_TVMS_STYLE = ("--isolated", "--no-cache", f"--line-length={_WIDTH}", "--target-version=py310")
_TVMS_RULES = ("--select=E,F,I,UP,RUF", "--config=lint.isort.known-first-party=['tvm']")


def as_file(test: str, pair: Pair) -> str:
    about = (pair.call or "").encode("unicode_escape").decode()
    comment = "".join(f"# {line}\n" for line in textwrap.wrap(about, _WIDTH - 2))
    text = f"{_LICENCE}\n{comment}\n{test}{_END}"
    text = _ruff(text, "check", "--fix-only", "--unsafe-fixes", *_TVMS_RULES)
    text = _ruff(text, "format")
    if any(len(line) > _WIDTH for line in text.splitlines()):  # Such a line is TVMScript or data.
        return text.replace(_LICENCE, f"{_LICENCE}# ruff: noqa: E501\n", 1)
    return text


def passes_here(test: str, settings: Settings) -> bool:
    from pytest_tvmir.check.diagnosis.repro import passes
    from pytest_tvmir.check.running.quiet import tamed_warnings
    from pytest_tvmir.check.running.supervisor import Supervisor

    with tamed_warnings():
        return passes(test, Supervisor(settings))


def _ruff(text: str, *arguments: str) -> str:
    command = [sys.executable, "-m", "ruff", *arguments, *_TVMS_STYLE, "--quiet", "-"]
    return subprocess.run(
        command, input=text, stdout=subprocess.PIPE, encoding="utf-8", check=True
    ).stdout
