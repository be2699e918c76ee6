"""Work out which two TVMs are compared, which files differ, and how each side is to be loaded."""

from __future__ import annotations

import filecmp
import re
import runpy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pytest_tvmir.core.errors import UsageError
from pytest_tvmir.ir import overlay
from pytest_tvmir.ir.checkout import Repository
from pytest_tvmir.ir.overlay import FRONTENDS_FOLDER, PACKAGE_FOLDER, Overlay
from pytest_tvmir.report.words import plural

_CXX_FOLDERS = ("include", "src")
# TVM's instructions install other packages into python/.
_SOURCE_FOLDERS = (*_CXX_FOLDERS, "3rdparty", "CMakeLists.txt", "cmake", "jvm", "python/tvm", "web")
_NOT_SOURCE = (".md", ".pyi", ".rst", ".gitignore")  # These change nothing that TVM does.
# Of the files that git does not track, only these can be a part of the patch.
_NEW_SOURCE = (".c", ".cc", ".cmake", ".cpp", ".cu", ".cuh", ".h", ".mm", ".py")
# C++ makes a pass available to Python under a name such as "relax.transform.FuseOps".
_REGISTRATION = re.compile(rb'"(?:relax|tirx?|s_tir)\.transform\.(\w+)"')
_BUILD_BOTH = (
    "both sides run on the same libraries. Build the change, and pass a build of the base as "
    "--tvm-against=FOLDER"
)
_FETCH_MORE = (
    "This clone is shallow. For a pull request in GitHub Actions, check out with `fetch-depth: 2` "
    "and pass --tvm-against=HEAD^1. Elsewhere, run `git fetch --unshallow origin "
    "'+refs/heads/*:refs/remotes/origin/*'`"
)


@dataclass(frozen=True)
class Base:
    name: str
    folder: Path
    """The checkout that has `commit`, or else the base's own folder `tvm`."""
    commit: str | None = None
    built: Path | None = None
    """The folder `tvm` that has its libraries. If it is None, only the frontends are the base's."""


@dataclass(frozen=True)
class Patch:
    base: Base
    change_name: str
    change: Overlay | None
    """None if the change is the installed TVM as it is."""
    package: Path
    """The change's folder `tvm`."""
    files: Sequence[str]
    """Every file that differs, by its path in a checkout."""
    python: Mapping[str, tuple[bytes | None, bytes | None]]
    """The old and the new source of each module that differs, by its path in the package."""
    not_compared: Mapping[str, str]
    """The source files that differ and cannot take part, each with the reason."""
    has_other_libraries: bool = False


def find_patch(argument: str, checkout: Path | None, here: Path) -> Patch:
    """Resolve the argument of --tvm-against. A revision comes before a folder of the same name."""
    installed = overlay.installed_package()
    if checkout is None and installed and installed.match(PACKAGE_FOLDER.as_posix()):
        checkout = overlay.checkout_around(installed)
    repository = Repository(checkout) if checkout else None
    revision = argument
    if "..." in argument:  # main...HEAD is git's own way to name the merge base.
        revision = argument.removesuffix("HEAD").removesuffix("...")
    if repository and repository.exists() and repository.commit(revision):
        return _since_the_merge_base(repository, revision, installed)
    folder = (here / Path(argument).expanduser()).resolve()
    for package in (folder / PACKAGE_FOLDER, folder / "tvm", folder):
        if argument and package.name == "tvm" and (package / "__init__.py").is_file():
            return _between_folders(package, checkout, installed)
    if repository is None:
        raise UsageError(
            f"there is no TVM in the folder {folder}. For a revision, run pytest in a TVM "
            "checkout, or name one with --tvm-overlay"
        )
    if not repository.exists():
        repository.require_access()
        raise UsageError(f"{checkout} is no git checkout, and there is no TVM in {folder}")
    if remote := repository.nearest_remote_branch(revision):
        return _since_the_merge_base(repository, remote, installed)
    hint = ""
    if ".." in argument:
        hint = ". The change is always the working tree"
    elif repository.is_shallow():
        hint = f". {_FETCH_MORE}"
    raise UsageError(
        f"{checkout} has no revision {argument!r}, and there is no TVM in {folder}{hint}"
    )


def registered_passes(patch: Patch) -> set[str]:
    """Name the passes that the changed C++ files make available to Python."""
    root = Overlay(patch.package).checkout
    names: set[str] = set()
    for path in patch.files:
        if path.endswith(".cc"):
            source = _content(root / path) or b""
            names.update(name.decode() for name in _REGISTRATION.findall(source))
    return names


def is_frontend(path: str) -> bool:
    return PurePosixPath(path).is_relative_to(FRONTENDS_FOLDER.as_posix())


def frontend_of(path: str) -> str | None:
    """Name the frontend whose own folder has a file, if there is one."""
    parts = PurePosixPath(path).parts[len(FRONTENDS_FOLDER.parts) :]
    return parts[0] if is_frontend(path) and len(parts) > 1 else None


def _since_the_merge_base(repository: Repository, revision: str, installed: Path | None) -> Patch:
    checkout = repository.checkout
    package = checkout / PACKAGE_FOLDER
    base, name = _base_for(repository, revision)
    files = _differing_files(repository, base)
    if ahead := _unpushed_commits(repository, revision):
        if not files:
            raise UsageError(ahead)
        name += f". Only what is not committed is compared: {ahead}"
    python = {}
    for path in files:
        if module := _module_path(path):
            python[module] = repository.read(base, path), _content(checkout / path)
    not_compared = {path: _BUILD_BOTH for path in files if _needs_a_build(path)}
    built = None
    if not (installed and all(map(is_frontend, python))):
        built = _require_libraries(installed or package, package)
    return Patch(
        Base(name, checkout, base, built),
        f"the working tree of {checkout}, at {repository.commit('HEAD')}",
        Overlay(package, built),
        package,
        files,
        python,
        not_compared,
    )


def _base_for(repository: Repository, revision: str) -> tuple[str, str]:
    """Give the merge base of a revision and HEAD, and words for it."""
    commit = repository.commit(revision)
    assert commit is not None
    base = repository.merge_base(commit)
    if base is None:
        hint = f". {_FETCH_MORE}" if repository.is_shallow() else ""
        raise UsageError(f"{revision} and HEAD have no common ancestor{hint}")
    _require_up_to_date(repository, revision, base)
    if base != commit:
        return base, f"{base}, the merge base of {revision} ({commit})"
    if commit.startswith(revision[:7]):  # The revision is a hash itself.
        return base, base
    return base, f"{revision} ({base})"


def _unpushed_commits(repository: Repository, revision: str) -> str | None:
    """Say what to pass if the patch is committed on the very branch that is named as its base."""
    branch = repository.branch(revision)
    if not (branch and repository.is_on(branch)):
        return None
    remote = repository.nearest_remote_branch(branch.removeprefix("refs/heads/"))
    count = repository.count_between(remote, "HEAD") if remote else 0
    if not count:
        return None
    return (
        f"HEAD is {revision} itself, which is {plural(count, 'commit')} ahead of {remote}. "
        f"To judge those too, pass --tvm-against={remote}"
    )


def _require_up_to_date(repository: Repository, revision: str, base: str) -> None:
    """Refuse a branch that is behind its remote, since others' commits would count as the patch."""
    kind, _, name = repository.branch(revision).removeprefix("refs/").partition("/")
    if kind not in ("heads", "remotes"):
        return
    if kind == "remotes":
        name = name.partition("/")[2]
    for remote in repository.remote_branches(name):
        start = repository.merge_base(repository.commit(remote) or remote)
        # The remote has the patch itself if it was pushed there, or has been merged.
        is_the_patch = start == repository.commit("HEAD") and not repository.has_local_changes()
        if is_the_patch or not start:
            continue
        if count := repository.count_between(base, start):
            raise UsageError(
                f"HEAD starts from {remote}, and {revision} is {plural(count, 'commit')} behind "
                f"that point, so those would count as your patch. Pass --tvm-against={remote}, or "
                f"--tvm-against={base} if that is what you want"
            )


def _between_folders(base: Path, checkout: Path | None, installed: Path | None) -> Patch:
    package = checkout / PACKAGE_FOLDER if checkout else installed
    if package is None:
        raise UsageError("TVM is not installed, and this is no checkout, so there is no change")
    built = _require_libraries(_own_or_installed(package, installed), package)
    base_built = _require_libraries(_own_or_installed(base, installed), base)
    old, new = _libraries(base_built), _libraries(built)
    has_other_libraries = old.keys() != new.keys() or not all(
        filecmp.cmp(old[name], new[name], shallow=False) for name in old
    )
    python = _differing_modules(base, package)
    others = _other_sources(checkout, base, built) if checkout else []
    not_compared = {}
    for path in others:
        if not has_other_libraries:
            not_compared[path] = "both sides have the same libraries. Build each side"
        elif why := _why_not_built(path, package, built) or _why_not_built(path, base, base_built):
            not_compared[path] = why
    libraries = "" if built == package else f", on the libraries of {built}"
    return Patch(
        Base(_describe(base), base, built=base_built),
        _describe(package) + libraries,
        Overlay(package, built) if checkout else None,
        package,
        sorted([*(f"{PACKAGE_FOLDER.as_posix()}/{name}" for name in python), *others]),
        python,
        not_compared,
        has_other_libraries,
    )


def _own_or_installed(package: Path, installed: Path | None) -> Path:
    """Choose the folder `tvm` whose libraries a package runs on."""
    if overlay.library_folder(package):
        return package
    return installed or package


def _differing_modules(base: Path, package: Path) -> dict[str, tuple[bytes | None, bytes | None]]:
    names: set[str] = set()
    for folder in (base, package):
        names.update(path.relative_to(folder).as_posix() for path in folder.rglob("*.py"))
    names.discard("_version.py")  # It only names the build.
    sources = {name: (_content(base / name), _content(package / name)) for name in sorted(names)}
    return {name: (old, new) for name, (old, new) in sources.items() if old != new}


def _other_sources(checkout: Path, base: Path, built: Path) -> list[str]:
    """Find the source files, other than Python, that differ from the base's as far as is known."""
    repository = Repository(checkout)
    if base.match(PACKAGE_FOLDER.as_posix()) and (base.parents[1] / "src").is_dir():
        other = base.parents[1]
        paths = {*_source_files(checkout), *_source_files(other)}
        differing = (p for p in sorted(paths) if _content(checkout / p) != _content(other / p))
        return list(filter(_needs_a_build, differing))
    paths = set()
    is_built = built.is_relative_to(checkout / PACKAGE_FOLDER)
    if is_built:  # An edit that is committed already shows only by being newer than the build.
        cxx = _source_files(checkout, _CXX_FOLDERS)
        paths.update(_newer_than_the_libraries(cxx, checkout, built))
    if repository.exists():
        # A wheel has no such sources, but it names the commit that it was built from.
        origin = _version_field(base if is_built else built, "commit_id")
        commit = repository.commit(origin.removeprefix("g")) or "HEAD"
        paths.update(_differing_files(repository, commit))
    return sorted(filter(_needs_a_build, paths))


def _why_not_built(path: str, package: Path, built: Path) -> str | None:
    """Say why one side's libraries were not made from its own version of a file."""
    if not package.match(PACKAGE_FOLDER.as_posix()):
        return None
    root = package.parents[1]
    if built != package:
        return f"{root} is not built, and runs on the installed libraries. Build it"
    if _newer_than_the_libraries([path], root, built):
        return f"it is newer than the libraries of {root}. Build that again"
    return None


def _newer_than_the_libraries(paths: Iterable[str], root: Path, built: Path) -> list[str]:
    built_at = max(library.stat().st_mtime for library in _libraries(built).values())
    return [p for p in paths if (root / p).is_file() and (root / p).stat().st_mtime > built_at]


def _require_libraries(built: Path, package: Path) -> Path:
    if not (package / "__init__.py").is_file():
        raise UsageError(f"all of TVM's Python is needed, and {package} has only a part of it")
    if overlay.library_folder(built) is None:
        raise UsageError(
            f"there are no TVM libraries for {package}. Build it, or pip install the release of "
            "apache-tvm that is nearest to it"
        )
    return built


def _libraries(built: Path) -> dict[str, Path]:
    folder = overlay.library_folder(built)
    return {path.name: path for path in overlay.libraries_in(folder)} if folder else {}


def _differing_files(repository: Repository, commit: str) -> list[str]:
    new = (p for p in repository.untracked_files() if _is_source(p) and p.endswith(_NEW_SOURCE))
    return sorted({*repository.files_changed_since(commit), *new})


def _source_files(root: Path, folders: Sequence[str] = _SOURCE_FOLDERS) -> Iterable[str]:
    for name in folders:
        for path in (root / name, *(root / name).rglob("*")):
            if path.name.endswith((*_NEW_SOURCE, "CMakeLists.txt")):
                yield path.relative_to(root).as_posix()


def _needs_a_build(path: str) -> bool:
    return _is_source(path) and not _module_path(path)


def _is_source(path: str) -> bool:
    is_inside = any(map(PurePosixPath(path).is_relative_to, _SOURCE_FOLDERS))
    return is_inside and not path.endswith(_NOT_SOURCE)


def _module_path(path: str) -> str | None:
    """Return the path inside the package of a file that is one of TVM's modules."""
    prefix = f"{PACKAGE_FOLDER.as_posix()}/"
    return path.removeprefix(prefix) if path.startswith(prefix) and path.endswith(".py") else None


def _content(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None


def _version_field(package: Path, name: str) -> str:
    file = package / "_version.py"
    return str(runpy.run_path(str(file)).get(name) or "") if file.is_file() else ""


def _describe(package: Path) -> str:
    root = Overlay(package).checkout
    commit = Repository(root).commit("HEAD") if (root / ".git").exists() else None
    version = commit or _version_field(package, "version")
    return f"{root} ({version})" if version else str(root)
