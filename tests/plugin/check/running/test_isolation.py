"""Crashes and hangs stay with their check, and no child is left behind."""

import errno
import os
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch
import tvm
from checks import plant
from tvm import relax

from pytest_tvmir import CrashError, ExecutionError, NumericsError
from pytest_tvmir.check.running.targets import select_targets
from pytest_tvmir.process import fork

x = torch.arange(4.0)
SPINNING = """
import os, pathlib, time, tvm
from tvm import relax
def spin(*arguments):
    pathlib.Path("pid.tmp").write_text(str(os.getpid()))
    os.rename("pid.tmp", "pid")
    time.sleep(600)
def test_a(tvmir, monkeypatch):
    monkeypatch.setattr(relax, "VirtualMachine", spin)
    tvmir.check(torch.neg, x, frontend="fx")
"""


@pytest.fixture
def at_run_time(monkeypatch):
    """Make relu's converter emit a call to a Python function."""

    def install(function):
        tvm.register_global_func("tvmir_test.hook", function, override=True)
        hook = relax.ExternFunc("tvmir_test.hook")
        plant(monkeypatch, "relu.default", lambda a: relax.call_pure_packed(hook, a, ty_args=a.ty))

    return install


def is_running(pid):
    stat = Path(f"/proc/{pid}/stat")
    try:
        return stat.read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("isolate", ["run", "all"])
def test_a_segfault_in_generated_code(check, isolate):
    arguments = {"reference": x[:1], "tvm_isolate": isolate}
    with pytest.raises(CrashError, match="died of SIGSEGV while running on llvm"):
        check(lambda a, i: a.index_select(0, i), x, torch.tensor([2**40]), **arguments)


def test_an_abort_comes_with_stderr(check, at_run_time):
    at_run_time(lambda a: (os.write(2, b"last words\n"), os.abort()))
    with pytest.raises(CrashError, match=r"(?s)SIGABRT while running on llvm.*last words"):
        check(torch.relu, x)


def test_an_exit(check, at_run_time):
    at_run_time(lambda a: os._exit(3))
    with pytest.raises(CrashError, match="exited with status 3 while running"):
        check(torch.relu, x)


def test_a_signal_with_no_name(check, at_run_time):
    number = signal.SIGRTMIN + 2
    at_run_time(lambda a: signal.raise_signal(number))
    with pytest.raises(CrashError, match=f"died of signal {number} while running"):
        check(torch.relu, x)


def test_an_error_at_run_time(check, at_run_time):
    at_run_time(lambda a: 1 / 0)
    with pytest.raises(ExecutionError, match=r"running on llvm failed: .*division by zero"):
        check(torch.relu, x)


@pytest.mark.parametrize("isolate", ["run", "none"])
@pytest.mark.parametrize("size", [3, 10_000_000])
def test_an_unwritten_output_does_not_pass_as_zeros(check, monkeypatch, isolate, size):
    def unwritten(a):
        return relax.op.builtin.alloc_tensor(a.ty.shape, "float32", 0)

    # This run leaves the right answer in the pool of this process.
    check(torch.relu, -torch.ones(size), frontend="fx", further_inputs=False, tvm_isolate="none")
    build = relax.build
    legalize = relax.transform.LegalizeOps(
        {"relax.nn.relu": lambda _, call: unwritten(call.args[0])}
    )
    monkeypatch.setattr(
        relax,
        "build",
        lambda m, *a, **k: build(legalize(relax.transform.ToNonDataflow()(m)), *a, **k),
    )
    with pytest.raises(
        NumericsError, match=rf"{size} of {size} values differ.*: 3.39\d*e\+38, exp"
    ):
        check(
            torch.relu, -torch.ones(size), frontend="fx", further_inputs=False, tvm_isolate=isolate
        )


def test_a_hang_is_killed_with_what_it_started(check, at_run_time, tmp_path):
    def hang(a):
        (tmp_path / "pid").write_text(str(os.spawnlp(os.P_NOWAIT, "sleep", "sleep", "600")))
        time.sleep(600)

    at_run_time(hang)
    with pytest.raises(CrashError, match="timed out while running on llvm"):
        check(torch.relu, x, tvm_timeout=4)
    wait_until(lambda: not is_running(int((tmp_path / "pid").read_text())))


def test_isolating_all_covers_the_importer(check, monkeypatch):
    plant(
        monkeypatch, "relu.default", lambda a: os.kill(os.getpid(), signal.SIGSEGV) or time.sleep(9)
    )
    with pytest.raises(CrashError, match="SIGSEGV while importing through the export frontend"):
        check(torch.relu, x, tvm_isolate="all")


@pytest.mark.parametrize("isolate", ["run", "all"])
@pytest.mark.slow
def test_a_large_output_comes_back(check, isolate):
    big = torch.arange(8_000_000)
    outcome = check(torch.neg, big, frontend="fx", tvm_isolate=isolate)
    assert np.array_equal(outcome.outputs[0], -big.numpy())


@pytest.mark.parametrize("isolate", ["run", "all"])
def test_the_child_sees_the_ambient_scopes(check, at_run_time, isolate):
    def only_in_scope(a):
        assert tvm.transform.PassContext.current().opt_level == 1
        assert tvm.target.Target.current().kind.name == "llvm"
        assert not torch.is_grad_enabled()
        return a

    at_run_time(only_in_scope)
    with tvm.transform.PassContext(opt_level=1), tvm.target.Target("llvm"), torch.no_grad():
        assert check.passes(torch.relu, x, tvm_isolate=isolate)


def test_a_crash_is_seen_while_a_fork_of_the_child_lives_on(check, at_run_time, tmp_path):
    def fork_and_abort(a):
        if (pid := os.fork()) == 0:
            time.sleep(600)
        (tmp_path / "pid").write_text(str(pid))
        os.abort()

    at_run_time(fork_and_abort)
    with pytest.raises(CrashError, match="SIGABRT"):
        check(torch.relu, x)
    wait_until(lambda: not is_running(int((tmp_path / "pid").read_text())))


def test_checks_leave_no_child_and_no_open_file(check, at_run_time):
    def held():
        children = Path(f"/proc/self/task/{threading.get_native_id()}/children")
        return len(os.listdir("/proc/self/fd")), children.exists() and children.read_text()

    check(torch.neg, x)
    before = held()
    check(torch.neg, x)
    at_run_time(lambda a: os.abort())
    with pytest.raises(CrashError):
        check(torch.relu, x)
    assert held() == before


@pytest.mark.parametrize("isolate", ["run", "all"])
def test_when_the_system_refuses_a_fork_it_says_so(check, monkeypatch, isolate):
    def refuse():
        raise OSError(errno.ENOMEM, "Cannot allocate memory")

    monkeypatch.setattr(os, "fork", refuse)
    assert check.passes(torch.relu, x, tvm_isolate=isolate)
    assert check.record.notes == [
        "isolation is off where no child process could start: Cannot allocate memory",
    ]
    assert select_targets(["cuda"], keep_all=True)[0][0].kind == "cuda"


def test_a_child_that_gets_no_thread_is_no_crash_of_tvms(check, monkeypatch):
    monkeypatch.setattr(fork, "_STACK_BYTES", 2**60)
    assert check.passes(torch.relu, x)
    assert "could start: can't start new thread" in check.record.notes[0]


def test_with_sigchld_ignored(check, at_run_time):
    at_run_time(lambda a: os.abort())
    earlier = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        assert check.passes(torch.neg, x)
        with pytest.raises(CrashError, match=r"(?s)ended while running on llvm.*Aborted"):
            check(torch.relu, x)
    finally:
        signal.signal(signal.SIGCHLD, earlier)


@pytest.mark.slow
def test_after_thread_pools_and_under_xdist(project):
    project.test("""
        import tvm
        from tvm import relax, te
        def parallel(x):
            source = te.placeholder(x.shape)
            schedule = tvm.s_tir.Schedule(te.create_prim_func([source, tvm.topi.negative(source)]))
            schedule.parallel(schedule.get_loops(schedule.get_child_blocks(schedule.get_sblock("root"))[0])[0])
            tensors = [tvm.runtime.tensor(x.numpy()) for _ in range(2)]
            tvm.compile(schedule.mod, "llvm")(*tensors)
            return torch.ones(900, 900) @ torch.ones(900, 900)
        @pytest.mark.parametrize("n", range(2))
        def test_crash(tvmir, n):
            tvmir.check(torch.div, x.long(), x.long())
        @pytest.mark.parametrize("n", range(2))
        def test_pools(tvmir, monkeypatch, n):
            parallel(x)
            build = relax.build
            monkeypatch.setattr(relax, "build", lambda *a, **k: (parallel(x), build(*a, **k))[1])
            tvmir.check(torch.neg, x)
    """)
    run = project.bless("-n", "2", "-W", "error", "--tvm-timeout=60", env={"TVM_NUM_THREADS": "2"})
    run.assert_outcomes(passed=2, failed=2)
    assert "CrashError: TVM died of SIGFPE" in run.output
    assert "crashed while running" not in run.output


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
@pytest.mark.slow
def test_no_child_outlives_pytest(project, number):
    project.test(SPINNING)
    with project.start("--tvm-isolate=all") as process:
        wait_until((project.path / "pid").exists)
        process.send_signal(number)
        process.communicate(timeout=60)
    assert process.returncode in (pytest.ExitCode.INTERRUPTED, -signal.SIGKILL)
    wait_until(lambda: not is_running(int(project.read("pid"))))


def test_pdb_turns_isolation_off(project):
    project.test("""
        from tvm import relax
        def test_a(tvmir, monkeypatch):
            builds, build = [], relax.build
            monkeypatch.setattr(relax, "build", lambda *a, **k: builds.append(1) or build(*a, **k))
            tvmir.check(torch.neg, x, frontend="fx")
            print("builds here:", len(builds))
    """)
    assert "builds here: 0" in project.bless("-s").output
    assert "builds here: 1" in project.bless("-s", "--pdb").output


def test_the_time_limit_leaves_pytest_timeouts_alarm_in_place(project):
    project.test("""
        import time
        def test_a(tvmir):
            tvmir.check(torch.neg, x, frontend="fx")
            time.sleep(600)
    """)
    project.bless("--timeout=4", "--tvm-timeout=3").expect("Timeout", failed=1)


@pytest.mark.parametrize("isolate", ["run", "all"])
def test_what_a_child_prints_reaches_capsys(check, at_run_time, capsys, isolate):
    at_run_time(
        lambda a: (print("größe"), os.write(1, b"raw\n"), print("oh", file=sys.stderr), a)[3]
    )
    assert check.passes(torch.relu, x, further_inputs=False, tvm_isolate=isolate)
    assert capsys.readouterr() == ("größe\nraw\n" * 2, "oh\n" * 2)  # It is called twice.
