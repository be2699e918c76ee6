"""Each mistake in a call gets an error that names it, and is never laid at TVM's door."""

import numpy as np
import pytest
import torch
from building import module_of, size
from torch import nn
from torch.export import Dim

from pytest_tvmir import CheckError, ConversionError, SourceError

x = torch.ones(3)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"frontend": "exprot"}, "unknown frontend 'exprot'; did you mean 'export'"),
        ({"options": {"keep_params": True}}, "did you mean 'keep_params_as_input'"),
        ({"options": {"run_ep_decomposition": False}, "frontend": "fx"}, "unknown option"),
        ({"options": ["a"]}, "options= takes a dict"),
        ({"frontend": "fx", "dynamic_shapes": ({0: Dim("n")},)}, "does not apply to the fx"),
        ({"rtol": -1}, "rtol= takes a finite number"),
        ({"atol": float("nan")}, "atol= takes a finite number"),
        ({"unverified": True}, "takes the reason"),
        ({"unverified": ""}, "takes the reason"),
        ({"unverified": "slow", "reference": x}, "nothing runs"),
        ({"more_inputs": x}, "takes a list of input tuples"),
        ({"more_inputs": [(x,)], "reference": x}, "must be a callable"),
        ({"function": 3}, "function= takes a function's name"),
        ({"function": "decode"}, "there is no function 'decode' among main"),
        ({"name": ""}, "name= takes a string"),
    ],
)
def test_misuse(tvmir, arguments, cause):
    with pytest.raises(ValueError, match=cause) as raised:
        tvmir.check(torch.relu, x, **arguments)
    assert not isinstance(raised.value, CheckError)


@pytest.mark.parametrize("frontend", ["export", "fx"])
@pytest.mark.parametrize(
    ("model", "inputs", "arguments", "cause"),
    [
        (lambda x, y: x, [x], {}, r"missing a required argument: 'y'. It takes \(x, y\)"),
        (nn.ReLU(), [x, x], {}, "too many positional arguments"),
        (nn.ReLU(), [x], {"kwargs": {"dim": 1}}, "unexpected keyword argument 'dim'"),
        (nn.ReLU(), [object()], {}, "input input has the type object"),
        (nn.ReLU(), [np.array(["a"])], {}, "dtype <U1"),
        (nn.ReLU(), ["text"], {}, "relu"),
        (nn.Linear(2, 2), [x], {}, "shapes cannot be multiplied|same reduction dim"),
        (nn.ReLU, [x], {}, "pass an instance"),
        (x, [x], {}, "cannot take a Tensor as the model"),
        (lambda x: x if x.sum() > 0 else -x, [x], {}, r"cannot (capture|trace) the model"),
        (nn.ReLU(), [x], {"more_inputs": [(x, x)]}, "too many positional"),
        (nn.ReLU(), [x], {"more_inputs": [(x[:2],)]}, r"more_inputs\[0\] has float32 \(2,\)"),
        (nn.ReLU(), [x], {"more_inputs": [(x.double(),)]}, r"more_inputs\[0\] has float64"),
        (torch.mul, [x, 2.0], {"more_inputs": [(x, 3.0)]}, "a scalar input is baked into"),
        (nn.ReLU(), [x], {"reference": lambda: x}, "the reference raised: TypeError"),
        (nn.ReLU(), [x], {"reference": object()}, "of type object cannot be compared"),
    ],
)
def test_the_tests_own_fault(check, frontend, model, inputs, arguments, cause):
    with pytest.raises(SourceError, match=cause):
        check(model, *inputs, frontend=frontend, **arguments)


def test_inputs_that_are_nested_too_deep(check):
    deep, endless = x, []
    endless.append(endless)
    for _ in range(32):
        deep = [deep]
    assert check.passes(lambda nest: -torch.utils._pytree.tree_leaves(nest)[0], deep)
    for arguments in (
        {"kwargs": {"a": [deep]}},
        {"more_inputs": [(endless,)]},
        {"reference": endless},
    ):
        with pytest.raises(SourceError, match="are nested more than 32 deep"):
            check(torch.neg, x, **arguments)


@pytest.mark.parametrize(
    "attrs",
    [
        {"tir_var_upper_bound": 16},
        {"tir_var_upper_bound": ["n", 16]},
        {"tir_var_upper_bound": {"n": "16"}},
        {"tir_var_upper_bound": {"n": -1}},
        {"tir_var_lower_bound": {"n": [1, 2]}},
        {"tir_var_lower_bound": {"n": 9}, "tir_var_upper_bound": {"n": 4}},
    ],
)
def test_malformed_size_bounds(check, attrs):
    module = module_of(lambda _, a: -a, [size()], attrs=attrs)
    with pytest.raises(SourceError, match=r"_bound is .*must map the names|above its upper bound"):
        check(module, reference=np.negative)


def test_a_size_outside_the_dynamic_range(check):
    with pytest.raises(SourceError, match="size 9 of input is outside the dynamic range 0 to 8"):
        check(nn.ReLU(), x, dynamic_shapes=({0: Dim("n", max=8)},), more_inputs=[(torch.ones(9),)])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [("a.pt2", None, "no model file"), ("a.pt2", b"junk", "cannot read"), ("a.h5", b"", "ends in")],
)
def test_a_bad_model_file(check, tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(SourceError, match=cause):
        check(tmp_path / name, x)


@pytest.mark.parametrize("frontend", ["export", "fx"])
def test_an_op_that_tvm_lacks_is_named(check, frontend):
    with pytest.raises(ConversionError, match="lgamma"):
        check(torch.lgamma, x, frontend=frontend)


@pytest.mark.parametrize(
    "names", [("", ""), (", name='a'", ", name='a'"), (", name='a'", ", name='A'")]
)
def test_two_checks_with_one_name(project, names):
    calls = "; ".join(f"tvmir.check(torch.neg, x, frontend='fx'{name})" for name in names)
    project.test(f"def test_a(tvmir): {calls}")
    project.bless().expect("this test has a check with", "name=", failed=1)


@pytest.mark.parametrize(
    ("package", "cause"),
    [
        (None, "TVM is not installed. Install the extra [tvm]"),
        ("__version__ = '0.8.0'", "TVM 0.8.0 at"),
        ("raise OSError('libtvm.so: no such file')", "cannot be imported: OSError: libtvm.so"),
    ],
    ids=["missing", "old", "broken"],
)
def test_without_a_usable_tvm(project, package, cause):
    project.test("def test_a(tvmir): tvmir.check(torch.neg, x)")
    if package:
        project.write("site/tvm/__init__.py", package)
    else:
        project.write(
            "conftest.py",
            """
            import sys
            sys.modules["tvm"] = None
            """,
        )
    project.bless(fresh=True, env={"PYTHONPATH": "site"}).expect(cause, failed=1)
