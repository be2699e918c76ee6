"""Notice that a checkout's Python is edited, and that the TVM in use does not have the edits."""

from __future__ import annotations

import shlex
from pathlib import Path

from pytest_tvmir.core.errors import UnfitBuild
from pytest_tvmir.ir import overlay
from pytest_tvmir.ir.git import Repository
from pytest_tvmir.ir.overlay import FRONTENDS_FOLDER, PACKAGE_FOLDER

_MOST_NAMED = 10
_MAIN_BRANCH = "main"


def require_loaded(checkout: Path) -> None:
    """Raise if tests would pass or fail whatever the edits in this checkout do."""
    installed = overlay.installed_package()
    if installed is None or not (checkout / ".git").exists():
        return
    package = checkout / PACKAGE_FOLDER
    unloaded = [
        module
        for module in _edited_modules(Repository(checkout))
        if _lines(package / module) != _lines(_file_in_use(module, installed))
    ]
    if not unloaded:
        return
    lines = [f"the TVM in use, at {installed}, does not have the edits of {checkout}:"]
    lines += [f"  {(PACKAGE_FOLDER / module).as_posix()}" for module in unloaded[:_MOST_NAMED]]
    if len(unloaded) > _MOST_NAMED:
        lines.append(f"  and {len(unloaded) - _MOST_NAMED} more")
    if all(module.is_relative_to(FRONTENDS_FOLDER) for module in unloaded):
        lines.append(f"To test them, pass {shlex.quote(f'--tvm-overlay={checkout}')}")
    else:
        libraries = shlex.quote(str(overlay.library_folder(installed) or installed))
        python = shlex.quote(str(package.parent))
        lines.append(
            "--tvm-overlay loads only frontends. To test these edits, run pytest with "
            f"TVM_LIBRARY_PATH={libraries} PYTHONPATH={python}"
        )
    lines.append("To see what they fix and break, pass --tvm-against=main")
    raise UnfitBuild("\n".join(lines))


def _edited_modules(repository: Repository) -> list[Path]:
    """List the modules that differ from upstream, committed or not, by their paths in `tvm`."""
    if not repository.exists() or not repository.commit("HEAD"):
        return []
    upstream = repository.commit(repository.nearest_remote_branch(_MAIN_BRANCH) or _MAIN_BRANCH)
    base = upstream and repository.merge_base(upstream)
    changed = [*repository.files_changed_since(base or "HEAD"), *repository.untracked_files()]
    return sorted(
        path.relative_to(PACKAGE_FOLDER)
        for path in map(Path, changed)
        if path.is_relative_to(PACKAGE_FOLDER) and path.suffix == ".py"
    )


def _file_in_use(module: Path, installed: Path) -> Path:
    current = overlay.current()
    if current and (current.built or module.is_relative_to(FRONTENDS_FOLDER)):
        return current.package / module
    return installed / module


def _lines(path: Path) -> list[bytes] | None:
    """Git may have changed the line endings of a checkout."""
    return path.read_bytes().splitlines() if path.is_file() else None
