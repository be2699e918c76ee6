"""Find the commit that a patch starts from, and notice when another was probably meant."""

from __future__ import annotations

from pytest_tvmir.core.errors import UsageError
from pytest_tvmir.ir.git import Repository
from pytest_tvmir.reporting.words import plural

FETCH_MORE = (
    "This clone is shallow. For a pull request in GitHub Actions, check out with `fetch-depth: 2` "
    "and pass --tvm-against=HEAD^1. Elsewhere, run `git fetch --unshallow origin "
    "'+refs/heads/*:refs/remotes/origin/*'`"
)


def base_for(repository: Repository, revision: str) -> tuple[str, str]:
    """Give the merge base of a revision and HEAD, and words for it."""
    commit = repository.commit(revision)
    assert commit is not None
    base = repository.merge_base(commit)
    if base is None:
        hint = f". {FETCH_MORE}" if repository.is_shallow() else ""
        raise UsageError(f"{revision} and HEAD have no common ancestor{hint}")
    _require_up_to_date(repository, revision, base)
    if base != commit:
        return base, f"{base}, the merge base of {revision} ({commit})"
    return base, base if commit.startswith(revision[:7]) else f"{revision} ({base})"


def unpushed_commits(repository: Repository, revision: str) -> str | None:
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
    """A fork's main is often far behind, and then others' commits would count as the patch."""
    kind, _, name = repository.branch(revision).removeprefix("refs/").partition("/")
    if kind not in ("heads", "remotes"):
        return
    if kind == "remotes":
        name = name.partition("/")[2]
    for remote in repository.remote_branches(name):
        start = repository.merge_base(repository.commit(remote) or remote)
        # The remote has the patch itself if it was pushed there, or has been merged.
        is_the_patch = start == repository.commit("HEAD") and not repository.has_local_changes()
        count = repository.count_between(base, start) if start and not is_the_patch else 0
        if count:
            raise UsageError(
                f"HEAD starts from {remote}, and {revision} is {plural(count, 'commit')} behind "
                f"that point, so those would count as your patch. Pass --tvm-against={remote}, or "
                f"--tvm-against={base} if that is what you want"
            )
