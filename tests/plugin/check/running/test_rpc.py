"""--tvm-rpc, with a real server on the loopback address."""

import json
import socket
import subprocess
import sys
import threading
from contextlib import suppress

import numpy as np
import psutil
import pytest
import torch
import tvm
from checks import plant
from tvm import relax, rpc, te
from tvm.script import ir as I
from tvm.script import relax as R

from pytest_tvmir.core.errors import ServerError
from pytest_tvmir.core.targets import Server
from pytest_tvmir.ir import releases

DOUBLE = """
@T.prim_func(private=True, s_tir=True)
def double(a: T.Buffer((4,), "float32")):
    for i in range(4):
        a[i] = a[i] * T.float32(2)
"""
x = torch.tensor([-2.0, -1.0, 0.5, 3.0])


def start_server():
    return rpc.Server("127.0.0.1", port=19100, port_end=19200, silent=True)


@pytest.fixture(scope="module")
def address():
    server = start_server()
    yield Server("127.0.0.1", server.port)
    server.terminate()


@pytest.fixture
def remote(check, address):
    return lambda *arguments, **keywords: check(*arguments, tvm_rpc=address, **keywords)


@pytest.fixture
def failure(check, address):
    return lambda *arguments, **keywords: check.failure(*arguments, tvm_rpc=address, **keywords)


@I.ir_module
class Nested:
    @R.function
    def main(pair: R.Tuple(R.Tensor((4,), "float32"), R.Tensor((4,), "float32"))):
        return (R.add(pair[0], pair[1]), (pair[0], R.shape_of(pair[1])))


def kernel(compute):
    source = te.placeholder((4,), "int32")
    return te.create_prim_func([source, te.compute((4,), lambda i: compute(source[i]))])


def test_tuples_shapes_and_buffers_cross_the_connection(remote):
    a = x.numpy()
    result = remote(Nested, (a, a), reference=lambda p: (p[0] + p[1], (p[0], torch.Size([4]))))
    np.testing.assert_array_equal(result.outputs[0], 2 * a)
    numbers = np.arange(4, dtype="int32")
    result = remote(kernel(lambda v: v * 3), numbers, reference=lambda v: v * 3)
    np.testing.assert_array_equal(result.outputs[0], 3 * numbers)


def test_further_inputs_and_blame_work_as_they_do_here(failure, address, monkeypatch):
    plant(monkeypatch, "abs.default", lambda v: v)
    record = failure(lambda v: torch.exp(torch.abs(v)), x.abs())
    assert f"on llvm at {address} for a generated input" in record.message
    assert record.first_wrong_op.startswith("aten.abs.default")
    assert record.repro


def test_a_write_to_an_input_is_seen_as_it_is_here(check, failure):
    builder, v = relax.BlockBuilder(), relax.Var("v", R.Tensor((4,), "float32"))
    with builder.function("main", [v]):
        double = builder.add_func(tvm.script.from_source(DOUBLE), "double")
        builder.emit_func_output(builder.emit(relax.op.call_tir_inplace(double, (v,), [0], [v.ty])))
    here = check.failure(builder.get(), x.numpy(), reference=lambda v: 2 * v)
    there = failure(builder.get(), x.numpy(), reference=lambda v: 2 * v)
    assert "TVM overwrites the input" in here.message
    assert "TVM overwrites the input" in there.message


def test_an_unwritten_output_does_not_match_zeros(failure):
    def nothing(source):
        return te.extern((4,), [source], lambda *_: releases.tir.Evaluate(0), dtype="float32")

    builder, source = relax.BlockBuilder(), relax.Var("x", R.Tensor((4,), "float32"))
    with builder.function("main", [source]):
        builder.emit_func_output(builder.emit_te(nothing, source))
    record = failure(builder.get(), x.numpy(), reference=np.zeros_like, further_inputs=False)
    assert record.error == "NumericsError"


def test_a_crash_on_the_server_fails_one_check(failure, remote, address):
    zeros = np.zeros(4, "int32")
    record = failure(kernel(lambda v: 7 // v), zeros, reference=lambda v: v, further_inputs=False)
    assert record.error == "CrashError"
    assert f"TVM died of SIGFPE while running on llvm at {address}" in record.message
    assert remote(torch.neg, x).outputs[0].tolist() == (-x).tolist()


def test_a_missing_symbol_fails_one_check(failure, remote):
    calling = kernel(lambda v: releases.tir.call_extern("int32", "no_such_function", v))
    assert "no_such_function" in failure(calling, reference=lambda v: v).message
    assert remote(torch.neg, x).outputs[0].tolist() == (-x).tolist()


@pytest.mark.slow
def test_a_fault_of_the_server_alone_gets_a_repro_that_connects(check, address, tmp_path):
    """Fused multiply-add rounds once, so only a CPU with it shows a difference from plain llvm."""
    features = tvm.get_global_func("tvm.codegen.llvm.GetHostCPUFeatures")()
    if not int(features.get("fma", 0)):
        pytest.skip("needs a CPU with FMA")
    source = te.placeholder((4,), "float32")
    fused = te.create_prim_func([source, te.compute((4,), lambda i: source[i] * source[i] - 1.0)])
    record = check.failure(
        fused,
        np.full(4, 1 + 2**-13, "float32"),
        reference=np.full(4, 2**-12, "float32"),
        rtol=0,
        atol=0,
        tvm_rpc=address,
        tvm_target=[json.dumps({"kind": "llvm", "mattr": ["+fma"]})],
    )
    assert f"tvm.rpc.connect('127.0.0.1', {address.port})" in check.repro
    run = subprocess.run([sys.executable, record.repro], capture_output=True, text=True)
    assert "AssertionError" in run.stderr


def test_another_architecture_is_named(remote, address):
    target = json.dumps({"kind": "llvm", "mtriple": "riscv64-linux-gnu"})
    with pytest.raises(ServerError, match=f"{address} cannot load .* another architecture"):
        remote(torch.neg, x, tvm_target=[target])


@pytest.mark.slow
def test_a_dead_server_stops_the_run_at_once(project):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        project.test("def test_a(tvmir): tvmir.check(torch.neg, x)")
        run = project.bless(f"--tvm-rpc={address}", fresh=True)
    run.expect(f"cannot connect to the RPC server {address}")
    assert run.ret == pytest.ExitCode.USAGE_ERROR


def test_a_server_that_drops_the_connection_is_named(check):
    def drop(listener):
        with suppress(OSError):
            listener.accept()[0].close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=drop, args=[listener], daemon=True).start()
        address = Server("127.0.0.1", listener.getsockname()[1])
        with pytest.raises(ServerError, match=f"RPC server {address}"):
            check(torch.neg, x, tvm_rpc=address)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("action", "words"), [("suspend", "has not answered"), ("kill", "connect")]
)
def test_no_known_bug_excuses_a_server_that_fails_during_the_run(project, action, words):
    server = start_server()
    project.test(f"""
        import psutil
        def test_a(tvmir): tvmir.check(torch.neg, x)
        @pytest.mark.tvm_known_bug("planted", raises=(CrashError, ExecutionError))
        def test_b(tvmir):
            psutil.Process({server.proc._proc.pid}).{action}()
            tvmir.check(torch.neg, x)
    """)
    try:
        run = project.bless(f"--tvm-rpc=127.0.0.1:{server.port}", "--tvm-timeout=10", fresh=True)
    finally:
        with suppress(psutil.NoSuchProcess):
            psutil.Process(server.proc._proc.pid).resume()
        server.terminate()
    run.expect(
        f"127.0.0.1:{server.port}",
        words,
        passed=1,
        failed=1,
        changed=["snapshots/test_a/test_a.txt"],
    )
    assert "Fix TVM" not in run.output


@pytest.mark.parametrize("text", ["board", "board:", ":9090", "board:port", "board:70000"])
def test_a_bad_address_is_a_usage_error(project, text):
    project.run(f"--tvm-rpc={text}").expect("is not HOST:PORT")
