import pytest

from pytest_tvmir.check.running.installation import load_tvm
from pytest_tvmir.process.quiet import tamed_warnings

pytest.register_assert_rewrite("projects")
with tamed_warnings():
    VERSIONS = load_tvm()


@pytest.fixture(scope="session")
def release():
    return VERSIONS.release


@pytest.fixture
def check(tvmir, request, tmp_path_factory):
    from checks import Check

    check = Check(tvmir, request.node, tmp_path_factory.mktemp("snapshots"))
    yield check
    check.forget()


@pytest.fixture(scope="session")
def _warm_torch():
    """Projects run in forks, which would each load torch's exporter and TVM's importers anew."""
    with tamed_warnings():
        import tvm.relax.frontend.torch  # noqa: F401

        from pytest_tvmir.frontends.torch.internals import warm_up_decompositions

        warm_up_decompositions()


@pytest.fixture
def project(tmp_path, _warm_torch):
    from projects import Project

    return Project(tmp_path)
