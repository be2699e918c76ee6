"""Read the frontends of a git revision. Neither the work tree nor the index is touched."""

from __future__ import annotations

import io
import subprocess
import zipfile
from pathlib import Path

from pytest_tvmir.core.errors import UsageError
from pytest_tvmir.ir.overlay import FOLDER


def extract(checkout: Path, revision: str, into: Path) -> str:
    """Gives the commit's short name."""
    # A folder that merely lies in another project's repository has no files there.
    _git(
        checkout, f"{checkout} is no git checkout", "ls-files", "--error-unmatch", FOLDER.as_posix()
    )
    unknown = f"{checkout} has no revision {revision!r}"
    names = "--short", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}"
    commit = _git(checkout, unknown, "rev-parse", *names).decode().strip()
    lacking = f"the revision {revision!r} has no {FOLDER.as_posix()}"
    archive = _git(checkout, lacking, "archive", "--format=zip", "-0", commit, FOLDER.as_posix())
    zipfile.ZipFile(io.BytesIO(archive)).extractall(into)
    return commit


def _git(checkout: Path, trouble: str, *arguments: str) -> bytes:
    try:
        done = subprocess.run(["git", *arguments], cwd=checkout, capture_output=True, check=False)
    except FileNotFoundError:
        raise UsageError("it needs git, which is not on PATH") from None
    if done.returncode:
        cause = done.stderr.decode(errors="replace").partition("\n")[0]
        raise UsageError(f"{trouble} ({cause})" if cause else trouble)
    return done.stdout
