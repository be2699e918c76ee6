"""Choosing targets, and CUDA on a machine with or without a device."""

import json
import re
import shutil
import time
from dataclasses import replace

import pytest
import torch
import tvm
from projects import release_folder
from torch import nn
from tvm import relax
from tvm.testing import locking

from pytest_tvmir import BuildError, NumericsError
from pytest_tvmir.check.running import targets
from pytest_tvmir.check.running.targets import select_targets
from pytest_tvmir.core.errors import CrashError, ExecutionError
from pytest_tvmir.core.targets import LLVM
from pytest_tvmir.ir.targets import cuda_setup, devices

A = "snapshots/test_a/test_a.txt"
EXP = "def test_a(tvmir): tvmir.check(torch.exp, x, frontend='fx'); print('reached', 'the end')"
OTHER_CPU = json.dumps({"kind": "llvm", "opt-level": 1})
(CUDA,), _ = select_targets(["cuda"], keep_all=True)
x = torch.arange(4.0)

on_device = pytest.mark.skipif(bool(CUDA.missing_device), reason=str(CUDA.missing_device))
no_device = pytest.mark.skipif(not CUDA.missing_device, reason="there is a CUDA device")
with_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")


def wrong_on(monkeypatch, is_wrong):
    """Make the build for some targets legalize exp as sin."""
    build = relax.build
    as_sin = {"relax.exp": lambda builder, call: builder.call_te(tvm.topi.sin, call.args[0])}

    def faulty_build(module, target, **arguments):
        if is_wrong(target):
            module = relax.transform.LegalizeOps(as_sin)(module)
        return build(module, target, **arguments)

    monkeypatch.setattr(relax, "build", faulty_build)


def test_a_failure_names_its_target_and_the_one_that_is_right(check, monkeypatch):
    wrong_on(monkeypatch, lambda target: "opt-level" in target.attrs)
    with pytest.raises(NumericsError, match=r'(?s)on {"kind".* differs.*llvm is right'):
        check(torch.exp, x, tvm_target=["llvm", OTHER_CPU])


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("cdua", "unknown target 'cdua'; did you mean 'cuda'?"),
        ("nvidia/nvidia-a10O", "did you mean 'nvidia/nvidia-a10"),
        ('{"kind": "llvm", "nope": 1}', "nope"),
        ("", "unknown target ''"),
    ],
)
def test_an_unknown_target_is_a_usage_error(project, target, cause):
    project.test(EXP)
    assert project.run(f"--tvm-target={target}").expect(cause).ret == pytest.ExitCode.USAGE_ERROR


def test_targets_from_the_environment(project):
    project.test(EXP)
    env = {"TVM_TEST_TARGETS": f"vulkan; {OTHER_CPU};"}
    left_out = "vulkan of TVM_TEST_TARGETS left out: TVM finds no vulkan device"
    project.bless(env=env).expect(left_out, passed=1, changed=[A])
    project.run(env={"TVM_TEST_TARGETS": "vulkan"}).expect(left_out, "no target is left", skipped=1)
    project.run("--tvm-target=llvm", env={"TVM_TEST_TARGETS": "vulkan"}).expect(passed=1)
    project.run("--tvm-require-device", env=env).expect("--tvm-require-device: vulkan", failed=1)
    project.run(env={"TVM_TEST_TARGETS": "lvm"}).expect(
        "TVM_TEST_TARGETS: unknown target", failed=1
    )


def test_code_for_another_machine_is_built_and_not_run(project):
    project.test(EXP)
    target = json.dumps({"kind": "llvm", "mtriple": "riscv64-linux-gnu"})
    project.bless(f"--tvm-target={target}").expect(
        "built; not run: its code is for riscv64", skipped=1
    )


def test_a_cuda_runtime_that_does_not_load_gives_its_cause(tmp_path):
    (tmp_path / "libtvm_runtime_cuda.so").write_bytes(b"not a library")
    assert "libtvm_runtime_cuda.so: file too short" in cuda_setup.load_runtime(tmp_path)


def test_the_cuda_runtime_comes_from_where_tvm_has_its_libraries(project, tmp_path):
    """An editable install has a second copy of them under the first entry of tvm.__path__."""
    project.write("site/tvm/lib/libtvm_runtime_cuda.so", b"not a library")
    project.test(f"""
        import ctypes, tvm
        from pytest_tvmir.check.running.installation import load_tvm
        from pytest_tvmir.ir.targets import cuda_setup
        def test_a(monkeypatch):
            monkeypatch.setattr(tvm, "__path__", [{str(tmp_path / "site/tvm")!r}, *tvm.__path__])
            loaded = []
            monkeypatch.setattr(ctypes, "CDLL", loaded.append)
            load_tvm.cache_clear(), cuda_setup.load_runtime.cache_clear()
            load_tvm()
            runtime = tvm.base._LOADED_LIBS["tvm_runtime"]._name
            assert loaded[-1] == runtime.replace("runtime.so", "runtime_cuda.so")
    """)
    project.run().expect(passed=1)


def host_features():
    features = tvm.get_global_func("tvm.codegen.llvm.GetHostCPUFeatures")()
    return {str(name): bool(int(is_there)) for name, is_there in features.items()}


@pytest.mark.skipif(host_features().get("xop", True), reason="needs an x86 CPU without XOP")
@pytest.mark.parametrize("choice", [{"mcpu": "bdver2"}, {"mattr": ["+xop"]}], ids=str)
def test_code_for_another_cpu_is_built_and_not_run(project, choice):
    project.test("def test_a(tvmir): tvmir.check(lambda x: x * x + x, x)")
    run = project.bless(f"--tvm-target={json.dumps({'kind': 'llvm', **choice})}")
    run.expect("built; not run: this CPU lacks", "xop", skipped=1)


def test_a_misspelt_cpu_is_a_usage_error(project):
    target = json.dumps({"kind": "llvm", "mcpu": "skylake-avx521"})
    project.run(f"--tvm-target={target}").expect("knows no CPU 'skylake-avx521'")


def test_code_for_this_very_cpu_runs(check):
    target = {"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()}
    assert check.passes(torch.neg, torch.ones(64), tvm_target=[json.dumps(target)])


@with_nvcc
@pytest.mark.parametrize(("mode", "compiler"), [("", "nvrtc"), ("nvcc", "nvcc")])
def test_the_compiler_is_the_one_that_tvm_would_use(monkeypatch, mode, compiler):
    monkeypatch.setattr(cuda_setup, "_has_nvrtc", lambda: True)
    monkeypatch.delenv("TVM_CUDA_COMPILE_MODE", raising=False)
    if mode:
        monkeypatch.setenv("TVM_CUDA_COMPILE_MODE", mode)
    assert cuda_setup.compiler() == compiler


@pytest.mark.parametrize("isolate", ["run", "all", "none"])
def test_a_module_loads_inside_the_gpu_lock_and_the_wait_takes_no_time(
    check, monkeypatch, tmp_path, isolate
):
    """llvm stands in for a GPU, and the lock is TVM's own."""
    monkeypatch.setenv("TVM_TEST_LOCK_DIR", str(tmp_path))
    monkeypatch.setattr(targets, "LLVM", replace(LLVM, is_gpu=True))
    run_with_lock, machine, held = locking.run_with_gpu_lock, relax.VirtualMachine, []

    def after_a_wait(work):
        time.sleep(4)
        held.append(True)
        return run_with_lock(work)

    monkeypatch.setattr(locking, "run_with_gpu_lock", after_a_wait)
    monkeypatch.setattr(relax, "VirtualMachine", lambda *args: held.pop() and machine(*args))
    assert check.passes(torch.exp, x, frontend="fx", tvm_timeout=3, tvm_isolate=isolate)


def test_a_computation_with_no_kernels_is_a_build_error(check, monkeypatch):
    monkeypatch.setattr(relax, "get_default_pipeline", lambda _: relax.get_pipeline("default"))
    with pytest.raises(BuildError, match=r"building for cuda failed.*no cuda kernels: tir_exp"):
        check(torch.exp, x, tvm_target=["cuda"])


def test_a_reshape_needs_no_kernels(project):
    project.test("def test_a(tvmir): tvmir.check(lambda a: a.reshape(2, 2), x)")
    assert project.bless("--tvm-target=cuda", fresh=True).ret == pytest.ExitCode.OK


@no_device
class TestWithoutADevice:
    @with_nvcc
    def test_it_compiles_and_then_skips(self, project):
        project.test(EXP)
        project.run("--tvm-target=cuda").expect("is missing", failed=1)
        project.bless("--tvm-target=cuda").expect("not blessed, as no target ran", skipped=1)
        both = project.bless("--tvm-target=cuda", "--tvm-target=llvm", "-s")
        both.expect("reached the end", "matched on llvm", skipped=1, changed=[A])
        project.run("--tvm-target=cuda").expect(
            "test_a.py:4: IR compared with its snapshot. "
            "cuda: kernels compiled by nvcc for sm_80; not run: ",
            skipped=1,
        )

    @pytest.mark.slow
    def test_with_the_extra_and_no_toolkit_nvrtc_compiles(self, project):
        project.test("""
            import os, tvm
            from pytest_tvmir.ir.targets import cuda_setup
            @pytest.fixture(autouse=True)
            def no_toolkit(monkeypatch):
                exists = os.path.exists
                monkeypatch.setattr(os.path, "exists", lambda p: "bin/nvcc" not in str(p) and exists(p))
                monkeypatch.setenv("PATH", "")
                monkeypatch.delenv("CUDA_PATH", raising=False)
                yield
                assert "CUDA_PATH" not in os.environ
            def test_valid(tvmir):
                tvmir.check(torch.exp, x.half(), frontend="fx")
            def test_invalid(tvmir, monkeypatch):
                compile_cuda = tvm.support.nvcc.compile_cuda
                monkeypatch.setattr(tvm.support.nvcc, "compile_cuda", lambda s, **k: compile_cuda(s + "int a = nope;", **k))
                tvmir.check(torch.exp, x, frontend="fx")
            def test_no_headers(tvmir, monkeypatch):
                monkeypatch.setattr(cuda_setup, "_wheels_include", lambda: None)
                tvmir.check(torch.exp, x, frontend="fx")
        """)
        # Outside site-packages, the bindings do not find NVRTC by themselves.
        env = {"LD_LIBRARY_PATH": str(release_folder("0.27-cuda") / "nvidia/cu13/lib")}
        run = project.bless("--tvm-target=cuda", "--tb=short", env=env, release="0.27-cuda")
        run.expect(
            "kernels compiled by nvrtc for sm_80",
            "nvrtc rejects the generated CUDA",
            'identifier "nope" is undefined',
            "not compiled: that needs nvcc, or the extra [cuda]",
            skipped=2,
            failed=1,
        )
        assert "\0" not in run.output

    def test_requiring_a_device_fails_and_blesses_nothing(self, project):
        project.test(EXP)
        run = project.bless("--tvm-target=cuda", "--tvm-target=llvm", "--tvm-require-device")
        run.expect("--tvm-require-device: cuda", failed=1)

    def test_a_known_bug_is_neither_seen_nor_gone(self, project):
        project.test("@pytest.mark.tvm_known_bug('a')\n" + EXP.replace("x, f", "x, reference=x, f"))
        project.bless().expect(xfailed=1, changed=[A])
        project.bless("--tvm-target=cuda").expect(skipped=1)

    @with_nvcc
    def test_invalid_cuda_is_a_build_error(self, check, monkeypatch):
        def undeclared(builder, call):
            def compute(a):
                return tvm.te.compute(
                    a.shape, lambda i: tvm.tirx.call_pure_extern("float32", "nope", a[i])
                )

            return builder.call_te(compute, call.args[0])

        build, legalize = relax.build, relax.transform.LegalizeOps({"relax.exp": undeclared})
        monkeypatch.setattr(relax, "build", lambda m, *a, **k: build(legalize(m), *a, **k))
        with pytest.raises(BuildError, match=r'(?s)nvcc rejects.*identifier "nope" is undefined'):
            check(torch.exp, x, tvm_target=["cuda"])


@on_device
class TestOnADevice:
    def test_cuda_is_a_default_target(self, monkeypatch):
        monkeypatch.delenv("TVM_TEST_TARGETS", raising=False)
        assert select_targets([], keep_all=False) == ([LLVM, CUDA], [])

    @pytest.mark.parametrize("as_parameters", [False, True])
    def test_inputs_and_weights_are_copied_over(self, check, as_parameters):
        model = nn.Sequential(nn.Conv2d(2, 3, 3), nn.Flatten(), nn.Linear(12, 5), nn.Softmax(1))
        options = {"keep_params_as_input": as_parameters}
        assert check.passes(model, torch.rand(2, 2, 4, 4), options=options, tvm_target=["cuda"])

    def test_a_wrong_kernel(self, check, monkeypatch):
        wrong_on(monkeypatch, lambda target: target.kind.name == "cuda")
        with pytest.raises(NumericsError, match=r"(?s)on cuda differs.*llvm is right"):
            check(torch.exp, x, tvm_target=["llvm", "cuda"])

    def test_one_snapshot_serves_both_targets(self, project):
        project.test(EXP)
        project.bless("--tvm-target=cuda", fresh=True).expect(passed=1, changed=[A])
        project.run("--tvm-target=llvm").expect(passed=1)

    def test_an_illegal_address_does_not_fail_the_next_check(self, check):
        far = torch.tensor([2**40])
        with pytest.raises((ExecutionError, CrashError)):
            check(torch.index_select, x, 0, far, reference=x[:1], tvm_target=["cuda"])
        assert check.passes(torch.exp, x, tvm_target=["cuda"])
        assert check.record.notes == []


@pytest.mark.parametrize(
    ("arguments", "selected"),
    [(["--tvm-target=cuda"], 1), (["--tvm-target=llvm"], 0), (["--tvm-target=emulated-cuda"], 0)],
)
def test_checks_for_a_gpu_carry_tvms_marker(project, arguments, selected):
    project.test(EXP + "\ndef test_plain(): ...")
    run = project.run("-m", "gpu", "--collect-only", *["--strict-markers"] * selected, *arguments)
    run.expect("1/2 tests collected" if selected else "no tests collected (2 deselected)")


class TestWithADeviceThatNothingCompilesFor:
    @pytest.fixture(autouse=True)
    def _device_without_headers(self, monkeypatch):
        def compile_as_it_builds(*arguments, **keywords):
            raise RuntimeError("Cannot find CUDA path")

        monkeypatch.delenv("TVM_TEST_TARGETS", raising=False)
        monkeypatch.setattr(cuda_setup, "has_driver", lambda: True)
        monkeypatch.setattr(devices, "_why_not_runnable", lambda target: None)
        monkeypatch.setattr(tvm.tirx, "build", compile_as_it_builds)

    def test_cuda_is_no_default_target(self):
        targets, (note,) = select_targets([], keep_all=False)
        assert targets == [LLVM]
        assert re.match(r"cuda left out: .*Cannot find CUDA path.*Install the extra \[cuda\]", note)

    def test_asking_for_it_is_an_error_of_the_set_up(self):
        with pytest.raises(ValueError, match="no kernel compiles: Cannot find CUDA path"):
            select_targets(["cuda"], keep_all=False)
