"""Which commit is the base, in checkouts as people really have them."""

import subprocess

import pytest
from checkouts import Checkout

from pytest_tvmir.core.errors import UsageError
from pytest_tvmir.extras.against.patch import find_patch

MODULE = "relax/frontend/nn/llm/__init__.py"
EDITED = [f"python/tvm/{MODULE}"]


@pytest.fixture
def checkout(project):
    return Checkout(project, "tvm", part="relax/frontend/nn/llm")


def files(argument, folder):
    return find_patch(argument, folder, folder).files


def commit_an_edit(checkout):
    checkout.append(MODULE, "edited = 1\n")
    checkout.commit()


def test_a_submodule_counts_only_if_the_patch_moves_it(project, checkout):
    inner = Checkout(project, "tvm/3rdparty/tvm-ffi", part="relax/frontend/nn/llm")
    checkout.commit()
    commit_an_edit(inner)
    checkout.append(MODULE, "edited = 1\n")
    assert files("main", checkout.path) == EDITED
    checkout.git("add", "3rdparty")
    assert files("main", checkout.path) == ["3rdparty/tvm-ffi", *EDITED]


def test_a_stale_main_is_told_from_the_branch_that_was_meant(checkout):
    checkout.git("checkout", "-qb", "topic")
    commit_an_edit(checkout)
    checkout.git("update-ref", "refs/remotes/upstream/main", "HEAD")
    checkout.append(MODULE, "mine = 1\n")
    with pytest.raises(UsageError, match=r"main is 1 commit behind .* --tvm-against=upstream/main"):
        files("main", checkout.path)
    assert files("upstream/main", checkout.path) == EDITED


def test_a_commit_on_main_itself_is_not_nothing(checkout):
    checkout.git("update-ref", "refs/remotes/origin/main", "HEAD")
    commit_an_edit(checkout)
    with pytest.raises(UsageError, match=r"1 commit ahead of origin/main.*against=origin/main"):
        files("main", checkout.path)
    assert files("HEAD", checkout.path) == []
    checkout.append(MODULE, "more = 1\n")
    assert (
        "Only what is not committed" in find_patch("main", checkout.path, checkout.path).base.name
    )


def test_the_checkout_that_github_actions_makes(project, checkout):
    checkout.git("checkout", "-qb", "topic")
    commit_an_edit(checkout)
    checkout.git("checkout", "-q", "--detach", "main")
    checkout.git("merge", "-q", "--no-ff", "-m", "merge", "topic")
    checkout.git("update-ref", "refs/pull/1/merge", "HEAD")
    clone = project.path / "clone"

    def fetch(depth, source, name):
        subprocess.run(["git", "init", "-q", clone], check=True)
        where = checkout.path.as_uri(), f"{source}:refs/remotes/{name}"
        subprocess.run(["git", "fetch", "-q", f"--depth={depth}", *where], cwd=clone, check=True)
        subprocess.run(["git", "checkout", "-q", "--detach", "pull/1/merge"], cwd=clone, check=True)

    fetch(1, "refs/pull/1/merge", "pull/1/merge")
    with pytest.raises(UsageError, match="fetch-depth: 2"):
        files("main", clone)
    fetch(1, "main", "origin/main")
    assert files("main", clone) == EDITED
    fetch(2, "refs/pull/1/merge", "pull/1/merge")
    assert files("HEAD^1", clone) == EDITED


def test_gits_refusal_is_passed_on(checkout, monkeypatch):
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    for level in ("GLOBAL", "SYSTEM"):
        monkeypatch.setenv(f"GIT_CONFIG_{level}", "/dev/null")
    with pytest.raises(UsageError, match=r"safe\.directory"):
        files("main", checkout.path)
