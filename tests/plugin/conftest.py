import pytest

from pytest_tvmir.check.installation import load_tvm
from pytest_tvmir.check.quiet import tamed_warnings

pytest.register_assert_rewrite("projects")
with tamed_warnings():
    VERSIONS = load_tvm()


@pytest.fixture(scope="session")
def release():
    return VERSIONS.release


@pytest.fixture(scope="session")
def _warm_torch():
    """Projects run in forks, which would each load torch's exporter anew."""
    import torch
    from checks import check

    check(torch.relu, torch.ones(2))


@pytest.fixture
def project(tmp_path, _warm_torch):
    from projects import Project

    return Project(tmp_path)
