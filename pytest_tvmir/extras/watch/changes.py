"""Wait for a change to a file that a run depends on."""

from __future__ import annotations

import importlib.util
import os
import queue
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from watchdog import events
from watchdog.observers import Observer

from pytest_tvmir.ir import overlay
from pytest_tvmir.snapshot.files import SUFFIX
from pytest_tvmir.snapshot.options import checkout_in_use, snapshot_folder

# An editor saves a file in several steps, and git changes many files in a row.
_QUIET_SECONDS = 0.1
_WRITES: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileModifiedEvent,
    events.FileMovedEvent,
    events.FileDeletedEvent,
]


class Changes(events.FileSystemEventHandler):
    """Collects the files that change. Those that change during a round wait for its end."""

    def __init__(self, config: pytest.Config) -> None:
        options, here = config.known_args_namespace, config.invocation_params.dir
        self._snapshots = snapshot_folder(config).resolve()
        self._settings = config.inipath and config.inipath.resolve()
        self._writes_snapshots = options.update_snapshots or options.tvm_prune
        self._folders = _outermost(_folders_to_watch(config))
        # A round writes repros and temporary files here, which must not start another round.
        self._scratch = [here / options.basetemp] if options.basetemp else []
        if config.pluginmanager.has_plugin("cacheprovider"):
            self._scratch.append(config.rootpath / config.getini("cache_dir"))
        self._scratch = [folder.resolve() for folder in self._scratch]
        self._changed = queue.SimpleQueue[tuple[Path, float]]()

    @contextmanager
    def watching(self) -> Iterator[None]:
        observer = Observer()
        try:
            for folder in self._folders:
                observer.schedule(self, str(folder), recursive=True, event_filter=_WRITES)
            observer.start()
        except OSError as error:
            raise pytest.UsageError(f"--tvm-watch cannot watch the files: {error}") from None
        try:
            yield
        finally:
            observer.stop()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        for name in filter(None, (event.src_path, event.dest_path)):
            path = Path(os.fsdecode(name))
            if self._matters(path):
                self._changed.put((path, time.monotonic()))

    def wait(self) -> list[Path]:
        """Call this when a round has ended. It returns once some files have changed."""
        own_writes_end = time.monotonic() + _QUIET_SECONDS
        paths: set[Path] = set()
        while True:
            try:
                path, changed_at = self._changed.get(timeout=_QUIET_SECONDS)
            except queue.Empty:
                if paths:
                    break
                continue
            may_be_own = self._writes_snapshots and changed_at < own_writes_end
            if not (may_be_own and self._is_a_snapshot(path)):
                paths.add(path)
        for path in paths:
            _forget_bytecode(path)
        return sorted(paths)

    def _matters(self, path: Path) -> bool:
        if path == self._settings or self._is_a_snapshot(path):
            return True
        if path.suffix != ".py" or any(map(path.is_relative_to, self._scratch)):
            return False
        # Editors and tools keep their own files under names that start with a dot.
        inside = (path.relative_to(top) for top in self._folders if path.is_relative_to(top))
        return not any(part.startswith(".") for name in inside for part in name.parts)

    def _is_a_snapshot(self, path: Path) -> bool:
        return path.suffix == SUFFIX and path.is_relative_to(self._snapshots)


def _folders_to_watch(config: pytest.Config) -> Iterator[Path]:
    yield config.rootpath
    yield snapshot_folder(config)
    for argument in config.known_args_namespace.file_or_dir:
        path = config.invocation_params.dir / argument.partition("::")[0]
        yield path.parent if path.is_file() else path
    installed = overlay.installed_package()
    for checkout in (checkout_in_use(config), installed and overlay.checkout_around(installed)):
        if checkout:
            yield checkout / overlay.PACKAGE_FOLDER


def _outermost(folders: Iterator[Path]) -> list[Path]:
    existing = {folder.resolve() for folder in folders if folder.is_dir()}
    return sorted(folder for folder in existing if existing.isdisjoint(folder.parents))


def _forget_bytecode(path: Path) -> None:
    """Python and pytest would miss a second edit that keeps the size, within one second."""
    if path.suffix != ".py":
        return
    cache = Path(importlib.util.cache_from_source(str(path))).parent
    for compiled in cache.glob("*.pyc"):
        if compiled.name.startswith(f"{path.stem}."):
            with suppress(OSError):
                compiled.unlink()
