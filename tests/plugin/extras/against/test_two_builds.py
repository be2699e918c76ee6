"""Which C++ files count as compared, given two builds. Only the files' bytes and dates matter."""

import os
import shutil

import pytest
from checkouts import Checkout

from pytest_tvmir.extras.against.patch import find_patch

PASS, LIBRARY = "src/relax/transform/a_pass.cc", "build/lib/libtvm_compiler.so"


def write(path, text, date):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    os.utime(path, (date, date))


@pytest.fixture
def checkout(project):
    checkout = Checkout(project, "tvm", part="relax/frontend/nn/llm")
    write(checkout.path / ".gitignore", "build\npython/tvm_ffi\n", date=1)
    write(checkout.path / "python/tvm/__init__.py", "", date=1)
    write(checkout.path / PASS, "int old;", date=1)
    write(checkout.path / LIBRARY, "old", date=2)
    checkout.commit()
    return checkout


@pytest.mark.parametrize("is_committed", [False, True])
@pytest.mark.parametrize("kept", [("python", "build"), ("python", "build", "src")])
def test_an_edit_counts_once_it_is_built(project, checkout, kept, is_committed):
    for folder in kept:
        shutil.copytree(checkout.path / folder, project.path / "base" / folder)

    def patch():
        return find_patch("base", checkout.path, project.path)

    write(checkout.path / "python/tvm_ffi/installed_later.py", "", date=3)
    assert (patch().files, patch().has_other_libraries) == ([], False)

    for date, why in (4, "the same libraries"), (6, "newer than the libraries"):
        write(checkout.path / PASS, f"int new_{date};", date)
        if is_committed:
            checkout.commit()
        assert why in patch().not_compared[PASS]

        write(checkout.path / LIBRARY, f"new {date}", date + 1)
        assert (patch().not_compared, patch().has_other_libraries) == ({}, True)
