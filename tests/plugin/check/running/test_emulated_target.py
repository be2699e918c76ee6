"""emulated-cuda as a target, schedules as passes, and kernels="cuda"."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
import tvm
from building import module_of, parse
from projects import release_folder
from tvm import relax, te
from tvm.s_tir import dlight

from pytest_tvmir import ExecutionError, NumericsError
from pytest_tvmir.check.running.targets import gpu_target

pytestmark = pytest.mark.skipif(not gpu_target([]).is_emulated, reason="there is a CUDA device")

A, KERNELS = "snapshots/test_a/test_a.txt", "snapshots/test_a/test_a+cuda-kernels.txt"
EMULATED = "--tvm-target=emulated-cuda"
EXP = "def test_a(tvmir): tvmir.check(torch.exp, x, frontend='fx')"
GEMV = "def test_a(tvmir): tvmir.check(torch.matmul, tvmir.portable(33, 257), tvmir.portable(257))"


def run_script(project, output, release=None):
    env = {**os.environ, "PYTHONPATH": str(release_folder(release))} if release else None
    path = re.search(r"repro: (.*)", output)[1]
    return subprocess.run(
        [sys.executable, path], cwd=project.path, env=env, capture_output=True, text=True
    )


def test_it_blesses_and_everything_says_emulated(project):
    project.test(EXP)
    reports = ["r.json", "r.md"]
    run = project.bless(EMULATED, "--tvm-isolate=none", *(f"--tvm-report={r}" for r in reports))
    run.expect("CUDA kernels were emulated on the CPU", passed=1, changed=[A, *reports])
    assert json.loads(project.read("r.json"))["checks"][0]["targets"] == {"emulated-cuda": "right"}
    assert "emulated-cuda" in project.read("r.md")
    project.run().expect(passed=1)
    project.run("--tvm-target=cuda").expect(f"{EMULATED} runs the kernels on the CPU", skipped=1)
    project.run('--tvm-target={"kind": "emulated-cuda", "arch": "sm_90"}').expect(passed=1)


@pytest.mark.slow
def test_without_a_compiler_it_has_no_device(project):
    project.test(EXP + "\ndef test_b(tvmir): tvmir.check(torch.exp, x, kernels='cuda')")
    run = project.bless(EMULATED, env={"CXX": "no-such-compiler"}, fresh=True)
    run.expect("g++", "not blessed", skipped=2)


@pytest.mark.slow
def test_a_real_write_past_the_output_with_right_values(project):
    project.test(GEMV)
    run = project.bless(EMULATED, "--tvm-target=llvm").expect(
        "ExecutionError: running on emulated-cuda failed: access out of bounds in kernel",
        "llvm is right",
        failed=1,
    )
    line, text = re.search(
        r"thread \(.*\) of block \(.*\) at line (\d+): (.{20})", run.output
    ).groups()
    source = project.read(re.search(r"CUDA source: (.*)", run.output)[1])
    assert text in source.split("\n")[int(line) - 1]
    assert "KernelFault: access out of bounds" in run_script(project, run.output).stderr


@pytest.mark.parametrize("target", ["cuda", "emulated-cuda"])
def test_a_known_bug(project, target):
    project.test(
        f"@pytest.mark.tvm_known_bug('a', raises=ExecutionError, target={target!r})\n{GEMV}"
    )
    project.bless().expect(passed=1, changed=[A])
    project.run(EMULATED).expect(xfailed=1)
    project.bless(EMULATED).expect(xfailed=1, changed=[A])
    assert "# shows as: ExecutionError from a kernel's access out of bounds\n" in project.read(A)
    project.bless().expect(passed=1)


def test_fast_math_is_mentioned(check):
    with pytest.raises(NumericsError, match=r"(?s)on emulated-cuda differs.*nan.*fast math"):
        check(torch.square, torch.tensor([-2.0, 3.0]), tvm_target=["emulated-cuda"])


def test_an_input_that_is_too_large_fails_at_the_time_limit(project):
    project.test("def test_a(tvmir): tvmir.check(torch.matmul, *torch.ones(2, 900, 900))")
    run = project.bless(EMULATED, "--tvm-timeout=12")
    run.expect("too large to emulate within the time limit", failed=1)


def test_and_so_is_what_it_cannot_run(project):
    project.test("""
        import tvm
        def test_a(tvmir):
            with_ptx = lambda code, _: code.rpartition("}")[0] + 'asm volatile("exit;");}'
            tvm.register_global_func("tvm_callback_cuda_postproc", with_ptx, override=True)
            tvmir.check(torch.exp, x, frontend="fx")
    """)
    project.bless(EMULATED).expect("emulated-cuda: not run: ", "PTX", "not blessed", skipped=1)


def test_the_op_with_the_bad_kernel_is_named(check):
    failure = check.failure(
        lambda x: x.sin().cumprod(0), torch.ones(3, 4), tvm_target=["emulated-cuda"]
    )
    assert (failure.error, failure.first_wrong_op[:12]) == ("ExecutionError", "aten.cumprod")
    assert "aten.sin" not in check.repro


@pytest.mark.slow
def test_a_cuda_repro_needs_no_device_to_show_a_build_error(project):
    project.test(
        "def test_a(tvmir): tvmir.check(torch.conv2d, torch.ones(2, 1, 4, 20), torch.ones(1, 1, 3, 1))"
    )
    run = project.run("--tvm-target=cuda", release="0.26").expect("BuildError", failed=1)
    error = re.search(r"building for cuda failed: (\w+)", run.output)[1]
    assert error in run_script(project, run.output, "0.26").stderr
    assert run_script(project, run.output, "0.27").returncode == 0


def doubling(size=64):
    a = te.placeholder((size,), name="a")
    return te.create_prim_func([a, te.compute((size,), lambda i: a[i] * 2, "b")])


def binding(thread):
    def bind(module):
        schedule = tvm.s_tir.Schedule(module)
        (loop,) = schedule.get_loops("b")
        schedule.bind(loop, thread)
        return schedule.mod

    return bind


def fallback(module):
    with tvm.target.Target("nvidia/nvidia-a100"):
        return dlight.ApplyDefaultSchedule(dlight.gpu.Fallback())(module)


def default_schedule(module):
    with tvm.target.Target("nvidia/nvidia-a100"):
        return tvm.s_tir.transform.DefaultGPUSchedule()(module)


@pytest.mark.parametrize("schedule", [binding("threadIdx.x"), fallback, default_schedule])
def test_a_gpu_schedule_runs_where_it_can(check, schedule):
    assert check.passes(doubling(), passes=schedule)
    assert check.record.targets == {"emulated-cuda": "right"}


def test_so_does_relax_that_calls_one_and_a_module_before_that_has_one(check):
    legalized = relax.transform.LegalizeOps()(module_of(lambda _, x: relax.op.exp(x), [4]))
    assert check.passes(legalized, passes=default_schedule)
    bound = binding("blockIdx.x")(tvm.IRModule({"main": doubling()}))
    assert check.passes(
        bound, passes=tvm.s_tir.transform.ConvertBlocksToOpaque(), reference=lambda a: a * 2
    )
    assert check.passes(
        bound, passes=lambda module: binding("threadIdx.x")(tvm.IRModule({"main": doubling()}))
    )


def test_a_block_of_too_many_threads_is_blamed_on_its_schedule(check):
    with pytest.raises(ExecutionError, match=r"(?s)past CUDA's limits.*first wrong pass: bind"):
        check(doubling(4096), passes=[tvm.tirx.transform.RemoveNoOp(), binding("threadIdx.x")])


def test_hand_built_kernels_with_a_race(check):
    racy = parse("""
        @T.prim_func(s_tir=True)
        def main(A: T.Buffer((64,), "float32"), B: T.Buffer((1,), "float32")):
            for i in T.thread_binding(64, thread="blockIdx.x"):
                B[0] = T.max(B[0], A[i])
    """)
    with pytest.raises(ExecutionError, match=r"race in kernel main_kernel, buffer B"):
        check(racy, np.arange(64, dtype="float32"), reference=lambda a: a.max(keepdims=True))


class TestKernels:
    TEST = """
        def test_a(tvmir):
            rows = torch.export.Dim("rows", max=9)
            tvmir.check(lambda x: x.softmax(-1), x.expand(3, 4), dynamic_shapes=({0: rows},), kernels="cuda")
    """

    def test_the_second_snapshot_has_each_launch(self, project):
        project.test(self.TEST)
        project.bless().expect("2 checks run, 2 written", passed=1, changed=[A, KERNELS])
        lines = project.read(KERNELS).splitlines()
        assert lines[1] == "# kernels for cuda sm_80"
        assert re.fullmatch(
            r"# softmax_kernel: grid \(s0, 1, 1\), block \(256, 1, 1\), shared memory \d+ bytes",
            lines[3],
        )
        project.run(
            "--tvm-prune", '--tvm-target={"kind": "emulated-cuda", "arch": "sm_90"}'
        ).expect(passed=1)
        project.write(KERNELS, project.read(KERNELS).replace("(256, 1, 1)", "(128, 1, 1)").encode())
        project.run().expect(f"the IR differs from {KERNELS}", failed=1)

    @pytest.mark.slow
    def test_kernels_that_are_wrong_bless_nothing(self, project):
        project.test(GEMV.replace("(257))", "(257), kernels='cuda')"))
        project.bless().expect("ExecutionError: running on emulated-cuda", failed=1)

    def test_another_target(self, check):
        with pytest.raises(ValueError, match="kernels= takes \"cuda\", not 'llvm'"):
            check(torch.exp, torch.ones(2), kernels="llvm")
