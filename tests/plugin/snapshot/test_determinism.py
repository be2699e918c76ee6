"""Seeding, portable values, and the same bytes wherever a test runs."""

import pytest
import torch
from torch import nn

from pytest_tvmir.tensors.portable import Portable

MODELS = """
import random, numpy as np
from torch import nn
@pytest.fixture
def offset():
    return random.random()
def test_seeded(offset, tvmir):
    constants = offset, random.random(), np.random.rand(), torch.randint(999, ()).item()
    tvmir.check(lambda x: [x + c for c in constants], x)
def test_baked_in(tvmir):
    tvmir.check(lambda x: x + torch.randn(4), x, unverified="random")
def test_random_weights(tvmir):
    tvmir.check(nn.Sequential(nn.Linear(4, 40), nn.LayerNorm(40)), x, frontend="fx")
def test_folded_weights(tvmir):
    folded = tvmir.portable(nn.Linear(4, 40)).weight.detach() * 3
    tvmir.check(lambda x: folded @ x, x)
def test_symbols(tvmir):
    n, m = torch.export.dims("n", "m", max=9)
    tvmir.check(torch.outer, x, x[:3], dynamic_shapes=({0: n}, {0: m}))
"""


@pytest.mark.slow
def test_the_same_bytes_on_another_cpu_hash_seed_order_and_worker(project):
    project.test(MODELS)
    assert len(project.bless().changed) == 5
    env = {"ATEN_CPU_CAPABILITY": "default", "PYTHONHASHSEED": "7"}
    project.run("-n", "2", "--randomly-seed=3", env=env).expect(passed=5)
    project.run("-k", "baked_in").expect(passed=1)


def test_other_tests_find_the_generators_as_they_were(project):
    project.test("""
        import random, numpy as np
        def state():
            return random.getstate(), *np.random.get_state()[1], *torch.get_rng_state().tolist()
        before = []
        def test_before():
            before.append(state())
        def test_check(tvmir):
            during = state()
            tvmir.check(lambda x: x + torch.randn(4), x, unverified="random")
            assert state() == during != before[0]
        def test_after():
            assert state() == before[0]
    """)
    project.bless().assert_outcomes(passed=3)


def test_portable_weights_are_exact_and_all_different():
    model = nn.Sequential(*(nn.BatchNorm1d(1) for _ in range(50)), nn.Conv2d(64, 2, 3))
    model.register_buffer("mask", torch.tensor([0, -torch.inf]))
    weights = [w for w in Portable()(model).state_dict().values() if w.is_floating_point()]
    assert len({tuple(w.flatten().tolist()) for w in weights}) == len(weights)
    assert all((w * 2**15).frac().nan_to_num().eq(0).all() for w in weights)
    assert all(layer.running_var > 0 for layer in model[:50])
    assert model.mask.tolist() == [0, -torch.inf]


def test_portable_inputs_never_change():
    portable = Portable()
    assert (portable(3) * 512).tolist() == [-339, -464, 630]
    assert not torch.equal(portable(2, 3), portable((2, 3)))
    assert portable().shape == ()


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64, torch.bfloat16])
def test_portable_dtypes(dtype):
    tensor = Portable()(50, dtype=dtype)
    assert (tensor.dtype, bool(tensor.ne(tensor[0]).any())) == (dtype, True)


def test_a_test_without_the_fixture_imports_nothing_heavy(project):
    project.write(
        "test_a.py",
        """
        import sys, pytest_tvmir
        def test_a():
            assert not {"torch", "tvm", "onnx", "numpy"} & set(sys.modules)
        """,
    )
    run = project.run("--tvm-timeout=9", fresh=True).expect(passed=1)
    assert "checks run" not in run.output


@pytest.mark.parametrize("scope", ["class", "module", "session"])
@pytest.mark.slow
def test_a_wide_fixture_is_the_same_whichever_test_asks_first(project, scope):
    project.test(f"""
        import random
        @pytest.fixture(scope="{scope}")
        def offset():
            return random.random() + torch.randint(999, ()).item()
        class TestA:
            def test_plain(self, offset): ...
            def test_a(self, tvmir, offset): tvmir.check(lambda x: x + offset, x, frontend="fx")
            def test_b(self, tvmir, offset): tvmir.check(lambda x: x - offset, x, frontend="fx")
    """)
    project.bless().assert_outcomes(passed=3)
    project.run("-k", "not plain").expect(passed=2)
    project.run("test_a.py::TestA::test_b").expect(passed=1)


def test_the_text_does_not_depend_on_where_a_weight_lies(check):
    def model(offset):
        norms = nn.Sequential(nn.LayerNorm(4), nn.LayerNorm(4))
        for norm in norms:
            norm.weight.data = torch.ones(4 + offset)[offset:]
        return norms

    aligned, unaligned = (check(model(offset), torch.eye(4)).ir for offset in (0, 1))
    assert aligned == unaligned
    assert 'weight("1.weight", ' in aligned
