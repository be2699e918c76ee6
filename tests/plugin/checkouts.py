"""A git checkout of the installed TVM's Python, to edit as a contributor would."""

import json
import shutil
import subprocess
from pathlib import Path

import tvm

_NOT_PYTHON = shutil.ignore_patterns("__pycache__", "_version.py", "3rdparty", "include", "lib*4", "lib", "src", "web")  # fmt: skip


class Checkout:
    def __init__(self, project, folder, part="relax/frontend"):
        """It holds `part` of the package, and lies in `folder` of the project."""
        self._project, self._package = project, Path(folder, "python/tvm")
        self.path = project.path / folder
        source = Path(tvm.__file__).parent / part
        shutil.copytree(source, project.path / self._package / part, ignore=_NOT_PYTHON)
        self.git("init", "-qb", "main")
        self.commit()

    def git(self, *arguments):
        identity = "-c", "user.name=test", "-c", "user.email=test@example.com"
        subprocess.run(["git", *identity, *arguments], cwd=self.path, check=True)

    def commit(self):
        self.git("add", ".")
        self.git("commit", "-qm", "a commit")

    def append(self, module, text):
        path = self._package / module
        self._project.write(path, self._project.read(path) + text)

    def replace(self, module, old, new):
        source = self._project.read(self._package / module)
        assert old in source
        self._project.write(self._package / module, source.replace(old, new).encode())


def checks_in(project):
    """Read the report r.json, by the name of each test and check."""
    checks = json.loads(project.read("r.json"))["checks"]
    return {"+".join(filter(None, [c["test"].partition("::")[2], c["name"]])): c for c in checks}


def effects_in(project):
    return {name: check["effect"] for name, check in checks_in(project).items()}
