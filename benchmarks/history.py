"""How many of TVM's real fixes get a witness from `pytest --tvm-against`.

Each commit is reverted on v0.26.0 in a clone, so the patch brings the bug back. Run this on the
0.26 wheel. Every third fix was set aside while the variants were designed.

usage: history.py TVM_CHECKOUT [--only=COMMIT,...] [--keep=FOLDER] [PYTEST_ARGUMENT...]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import tvm
from measuring import finish, report, run_pytest

TAG, SINCE = "v0.26.0", "2026-03-01"
FOLDERS = (
    *("relax/frontend/onnx", "relax/frontend/torch"),
    *("relax/transform/legalize_ops", "topi", "s_tir/dlight"),
)
# These change no behaviour, so nothing may be broken. The empty name stands for no patch.
REFACTORS = (
    *("", "15f62fe020", "08af2cd3b4", "7dcdb56273", "2345e6ea26", "eb531188f2"),
    *("e229bda76f", "7b771ce623", "1a22b62a59", "6f3f691a05", "2fd72ab29f"),
)

parser = argparse.ArgumentParser()
parser.add_argument("checkout")
parser.add_argument("--only", type=lambda text: text.split(","))
parser.add_argument("--keep", help="the clone goes here, and keeps its cache for the next run")
options, arguments = parser.parse_known_args()


def git(*words, **how):
    return subprocess.run(["git", *words], cwd=clone, capture_output=True, text=True, **how)


def revert(commit):
    git("checkout", "--", ".", check=True)
    git("clean", "-fdq", "python", check=True)
    patch = git("show", "--format=", commit, "--", "python").stdout if commit else ""
    return not commit or git("apply", "-R", input=patch).returncode == 0


def fixes():
    paths = [f"python/tvm/{folder}" for folder in FOLDERS]
    for commit in git("log", f"--since={SINCE}", "--format=%H", TAG, "--", *paths).stdout.split():
        files = git("show", "--format=", "--name-only", commit).stdout.split()
        if not any(file.startswith(("src/", "include/")) for file in files) and revert(commit):
            yield commit[:10]


def passes_without_the_plugin(test):
    libraries = Path(tvm.__file__).parent / "lib"
    paths = os.pathsep.join([str(clone / "python"), os.environ.get("PYTHONPATH", "")])
    environment = {**os.environ, "PYTHONPATH": paths, "TVM_LIBRARY_PATH": str(libraries)}
    command = [sys.executable, "-m", "pytest", "-p", "no:tvmir", test]
    return not subprocess.run(command, cwd=clone, env=environment, capture_output=True).returncode


def judge(commit):
    """Give the effects that were found, whether a witness holds, and the seconds."""
    revert(commit)
    results = clone / f".pytest_cache/{commit or 'empty'}.json"
    flags = "--tvm-against=HEAD", f"--tvm-report={results}"
    run = run_pytest(clone, *flags, *arguments, may_fail=True)
    results.with_suffix(".txt").write_text(run.output)
    checks = json.loads(results.read_text())["checks"]
    effects = {check["effect"] for check in checks} & {"fixed", "broken"}
    holds = False
    if witnessed := next((check for check in checks if check["witness"]), None):
        test = f"{witnessed['witness']}::{witnessed['witness_test']}"
        on_the_change = passes_without_the_plugin(test)
        revert("")
        on_the_base = passes_without_the_plugin(test)
        holds = on_the_change != on_the_base and on_the_base == (witnessed["effect"] == "broken")
    subject = git("show", "-s", "--format=%s", commit).stdout.strip() if commit else "no patch"
    found = f"{', '.join(sorted(effects)) or 'nothing'}, {'a' if holds else 'no'} witness"
    print(f"{commit} {run.seconds:4.0f} s, {found}: {subject}", flush=True)
    return effects, holds, run.seconds


def chosen(commits):
    return [commit for commit in commits if options.only is None or commit in options.only]


with tempfile.TemporaryDirectory() as scratch:
    clone = Path(options.keep or scratch, "tvm").resolve()
    if not clone.exists():
        subprocess.run(["git", "clone", "-q", "--no-checkout", options.checkout, clone], check=True)
        git("checkout", "-q", TAG, check=True)
    commits = list(fixes())
    groups = {"set aside": commits[2::3], "seen": [c for c in commits if c not in commits[2::3]]}
    results = {commit: judge(commit) for commit in chosen(commits)}
    for name, group in groups.items():
        if group := chosen(group):
            misses = sum(not results[commit][1] for commit in group)
            report(f"of {len(group)} fixes {name}, no witness", 100 * misses / len(group), 20, "%")
    alarms = sum("broken" in judge(commit)[0] for commit in chosen(REFACTORS))
    report("refactors that are called broken", alarms, 0)
finish()
