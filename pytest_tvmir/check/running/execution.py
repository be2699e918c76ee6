"""Build a module for one target and run it: in a fork, in the worker, emulated or on a server."""

from __future__ import annotations

import functools
import math
import os
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import tvm

from pytest_tvmir.check.running import in_worker
from pytest_tvmir.check.running.supervisor import Supervisor, Where
from pytest_tvmir.core.case import Settings
from pytest_tvmir.core.errors import (
    CheckError,
    CrashError,
    ExecutionError,
    ServerError,
    Unavailable,
)
from pytest_tvmir.core.failure import (
    Attachment,
    BadKernel,
    CannotJudge,
    Death,
    Failed,
    Failure,
    Reason,
    Stage,
    Step,
    failure_of,
)
from pytest_tvmir.core.samples import FIRST, SampleId
from pytest_tvmir.core.targets import EMULATED_CUDA, Server, Target
from pytest_tvmir.core.tracebacks import Attempt, Raised
from pytest_tvmir.frontends.graph import Graph, Observed
from pytest_tvmir.ir import contents, releases
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.programs.relax import RelaxProgram
from pytest_tvmir.ir.targets import cuda_setup, devices, emulator, rpc, schedules
from pytest_tvmir.ir.targets.emulator.errors import FaultKind
from pytest_tvmir.ir.targets.junk_memory import JUNK, junk_in_new_memory
from pytest_tvmir.process import clock
from pytest_tvmir.tensors.signatures import leaves

Run = Callable[[SampleId, Sequence[Any]], list[Any]]
T = TypeVar("T")
_SECONDS_FOR_A_SILENT_SERVER = 5.0  # One that works again answers in a fraction of this.
_SILENT_SERVERS: set[Server | None] = set()
_is_held = threading.Event()  # TVM's lock would wait for its own holder.


@dataclass(frozen=True)
class Execution:
    """One target gives outputs, a failure, or the reason that nothing ran."""

    target: Target
    outputs: Mapping[SampleId, list[Any]] = field(default_factory=dict)
    failure: Failure | None = None
    not_run: str | None = None


Afterwards = Callable[[Run, Execution], None]
"""This is further work for the module. It runs in the process that has loaded it."""


def execute(
    program: Program,
    target: Target,
    arguments: Mapping[SampleId, Sequence[Any]],
    supervisor: Supervisor,
    afterwards: Afterwards | None = None,
    junk: int = JUNK,
) -> Execution:
    """Build the program and run it on each sample. A fault of TVM's is returned, and not raised."""
    job = _Job(program, target, arguments, supervisor, afterwards, junk)
    try:
        with cuda_setup.headers_for(target):
            if supervisor.needs_worker(target):
                return job.through_the_worker()
            return supervisor.run(job.in_one_process, supervisor.place_to_build(target))
    except Unavailable as limit:
        return Execution(target, not_run=f"{target.name}: not run: {limit}")
    except (Failed, CheckError) as error:
        failure = replace(failure_of(error), target=target)
    if too_slow := too_slow_to_emulate(failure, supervisor):
        return Execution(target, failure=too_slow)
    if target.server and _is_of_another_cpu(failure, target):
        reason = f"the CPU of the RPC server {target.server} lacks an instruction that it uses"
        return Execution(target, not_run=f"{target.name}: built; not run: {reason}")
    if program.other_gpu not in (None, target.kind) and _is_about_cudas_rules(program, failure):
        reason = f"it is scheduled for {program.other_gpu}, in a way that CUDA does not allow"
        return Execution(target, not_run=f"{target.name}: not run: {reason}")
    return Execution(target, failure=failure)


def too_slow_to_emulate(failure: Failure, supervisor: Supervisor) -> Failure | None:
    """Give the failure to report in place of one where the emulator has used up the time."""
    is_emulated = failure.target is not None and failure.target.is_emulated
    if not (is_emulated and failure.stage is Stage.RUN and supervisor.is_overdue):
        return None
    text = "the input is too large to emulate within the time limit (--tvm-timeout)"
    return CannotJudge(Reason.TOO_LARGE, text).failure


def _is_of_another_cpu(failure: Failure, target: Target) -> bool:
    """A server cannot be asked for the features of its CPU."""
    is_illegal = isinstance(failure.cause, Death) and failure.cause.exit_code == -signal.SIGILL
    return is_illegal and devices.chooses_instructions(releases.make_target(target.spec))


def _is_about_cudas_rules(program: Program, failure: Failure) -> bool:
    """Another GPU has other vector types, limits and warps. No GPU allows a wild access."""
    if schedules.stage_on_the_host(program.module):
        return False
    cause = failure.cause
    is_wild = isinstance(cause, BadKernel) and cause.kind == FaultKind.OUT_OF_BOUNDS.value
    return failure.target is not None and failure.target.kind == "cuda" and not is_wild


@dataclass(frozen=True)
class _Job:
    program: Program
    target: Target
    arguments: Mapping[SampleId, Sequence[Any]]
    supervisor: Supervisor
    afterwards: Afterwards | None
    junk: int

    def in_one_process(self) -> Execution:
        target = self.target
        if target.missing_device and not devices.has_code_generator(target.kind):
            return self._not_run(f"not built, as this TVM generates no {target.kind} code")
        with self._doing(Stage.BUILD):
            built, tvm_target = self._build()
            if target.missing_device:
                return self._not_run(schedules.compile_kernels(built, tvm_target))

        def load_and_run() -> Execution:
            with self._doing(Stage.LOAD):
                function = self.program.loader()(built, releases.device_of(tvm_target))

            def run(sample: SampleId, values: Sequence[Any]) -> list[Any]:
                with self._doing(Stage.RUN, sample), junk_in_new_memory(self.junk):
                    return function(values)

            return self._run_samples(run)

        return holding_the_gpu(target, load_and_run)

    def through_the_worker(self) -> Execution:
        """Build a library here or in a fork, which have the test's patches. Run it there."""
        supervisor, target = self.supervisor, self.target
        with tempfile.TemporaryDirectory(prefix="tvmir-", ignore_cleanup_errors=True) as folder:
            library = os.path.join(folder, "module.dll" if os.name == "nt" else "module.so")
            linking: dict[str, Any] = {}
            if target.server:
                library, linking = rpc.library_in(folder, target.server)
            export = functools.partial(self._export, library, linking)
            obstacle = supervisor.run(export, supervisor.place_to_build())
            result = obstacle or holding_the_gpu(target, lambda: self._run_library(library))
        if isinstance(result, Execution):
            return result
        if target.server:
            raise Unavailable(result)
        supervisor.note(f"isolation is off on {target.name} where {result}")
        return supervisor.run(self.in_one_process, Where.HERE)

    def _run_library(self, library: str) -> Execution | str:
        """Give the reason instead, if the worker cannot load it."""
        supervisor, target = self.supervisor, self.target

        def ask(stage: Stage, sample: SampleId, function: Any, *arguments: Any) -> Any:
            with self._doing(stage, sample):
                return supervisor.run_in_worker(functools.partial(function, *arguments), target)

        def load() -> None:
            loader = self.program.loader()
            ask(Stage.LOAD, FIRST, in_worker.load, library, loader, target, supervisor.seconds_left)

        def run(sample: SampleId, values: Sequence[Any]) -> list[Any]:
            if not ask(Stage.RUN, sample, in_worker.is_loaded, library):
                load()  # A probe has ignored an error, which ended the worker or its session.
            return ask(Stage.RUN, sample, in_worker.run, library, values)

        if target.server in _SILENT_SERVERS:
            _require_an_answer(target, supervisor)
        try:
            return _why_it_does_not_load(load) or self._run_samples(run)
        except ServerError as error:
            if supervisor.is_overdue:
                _SILENT_SERVERS.add(target.server)
            # No runtime could load a module that calls a function which even this TVM lacks.
            if contents.missing_functions(self.program.module):
                step = Step(Stage.LOAD, target=target)
                raise Failed(Failure.at(step, cause=Raised.of(error))) from None
            raise
        finally:
            in_worker.release()

    def _build(self) -> tuple[Any, Any]:
        if self.target.kind == "cuda":
            schedules.require_cuda_schedules(self.program.module)
        tvm_target = releases.make_target(self.target.spec)
        program = self.program.for_inputs(list(self.arguments.values()))
        program = program.in_mode(self.target.exec_mode)
        # TVM's CUDA compiler takes the architecture from the current target.
        with tvm_target:
            return program.build(tvm_target), tvm_target

    def _export(self, library: str, linking: Mapping[str, Any]) -> str | None:
        with self._doing(Stage.BUILD):
            built, _ = self._build()
        with Attempt() as export:
            self.program.export(built, library, linking)
        if export.error:
            return f"no library could be exported: {export.cause}"
        return None

    def _run_samples(self, run: Run) -> Execution:
        outputs = {key: run(key, arguments) for key, arguments in self.arguments.items()}
        execution = Execution(self.target, outputs)
        if self.afterwards:
            self.afterwards(run, execution)
        return execution

    def _doing(self, stage: Stage, sample: SampleId = FIRST) -> AbstractContextManager[None]:
        return doing(self.supervisor, Step(stage, target=self.target, sample=sample))

    def _not_run(self, done: str) -> Execution:
        target = self.target
        reason = f"{target.name}: {done}; not run: {target.missing_device}"
        if target.kind == "cuda" and not target.is_emulated:
            reason += f". --tvm-target={EMULATED_CUDA} runs the kernels on the CPU"
        return Execution(target, not_run=reason)


def _require_an_answer(target: Target, supervisor: Supervisor) -> None:
    """A server that has hung must not cost each later check its whole time limit."""
    assert target.server is not None
    seconds = min(supervisor.settings.timeout or math.inf, _SECONDS_FOR_A_SILENT_SERVER)
    ask = functools.partial(rpc.device_facts, target.server, tvm.cpu().dlpack_device_type())
    Supervisor(Settings(timeout=seconds)).run_in_worker(ask, target)
    _SILENT_SERVERS.remove(target.server)


def _why_it_does_not_load(load: Callable[[], None]) -> str | None:
    try:
        load()
    except Unavailable as refusal:
        return str(refusal)
    except Failed as failed:
        if failed.failure.kind is CrashError:
            raise
        return "a module does not load in another process, as when it calls a test's own function"
    return None


def require_well_formed(program: Program, supervisor: Supervisor) -> None:
    with supervisor.doing(Step(Stage.WELL_FORMED)):
        program.check()


@contextmanager
def doing(supervisor: Supervisor, step: Step) -> Iterator[None]:
    """Do as `Supervisor.doing` does, and turn the emulator's findings into failures."""
    is_emulated = step.target and step.target.is_emulated and not step.target.missing_device
    with (
        supervisor.doing(step),
        _emulating(supervisor, step) if is_emulated else nullcontext(),
    ):
        yield


@contextmanager
def _emulating(supervisor: Supervisor, step: Step) -> Iterator[None]:
    supervisor.note("CUDA kernels were emulated on the CPU, and did not run on a device")
    try:
        if step.stage is Stage.BUILD:
            deadline = supervisor.deadline
            emulator.install(deadline and time.monotonic() + deadline - clock.now())
        with emulator.reporting():
            yield
    except emulator.OutOfTime as limit:
        # A skip would bless on a slow machine what fails on a quick one.
        raise CannotJudge(Reason.TOO_LARGE, str(limit)) from None
    except emulator.CannotEmulate as limit:
        raise Unavailable(str(limit)) from None
    except emulator.KernelFault as fault:
        cause = BadKernel(fault.kind.value, str(fault), Attachment(fault.source))
        raise Failed(Failure.at(step, ExecutionError, cause=cause)) from None


def holding_the_gpu(target: Target, work: Callable[[], T]) -> T:
    """Work under the lock of TVM's GPU tests. The wait does not count against the time limit."""
    if not target.is_gpu or target.missing_device or _is_held.is_set():
        return work()

    def with_the_lock() -> T:
        clock.resume()
        _is_held.set()
        return work()

    clock.stop()
    try:
        return releases.with_gpu_lock(with_the_lock)
    finally:
        _is_held.clear()
        clock.resume()


def limit_that_explains(failure: Failure, program: Program) -> Failure | None:
    """Recognise a failure that is due to what this machine lacks, and not to TVM."""
    if failure.stage not in (Stage.BUILD, Stage.LOAD, Stage.RUN) or failure.target is None:
        return None
    if devices := contents.other_devices(program.module, failure.target.kind):
        return CannotJudge(
            Reason.OTHER_DEVICE,
            f"the module is for {', '.join(devices)}, so it cannot run on {failure.target.name}",
            'Choose its target with --tvm-target, or pass unverified="reason".',
        ).failure
    if missing := contents.missing_functions(program.module):
        return CannotJudge(
            Reason.MISSING_FUNCTION,
            f"the module calls {', '.join(missing)}, which this TVM lacks",
            'Register it with tvm.register_global_func, or pass unverified="reason".',
        ).failure
    return None


def observe(
    graph: Graph,
    count: int,
    arguments: Sequence[Any] | None,
    target: Target,
    supervisor: Supervisor,
) -> Observed | None:
    """See what TVM computes for each value of a graph, by making all of them outputs.

    This runs the first `count` ops, or only builds them if there are no arguments. The result is
    None if that fails.
    """
    try:
        with supervisor.doing(Step(Stage.IMPORT, "same")):
            module, names = graph.convert(count)
    except (Failed, CheckError):
        return None
    program = RelaxProgram(module)
    samples = {} if arguments is None else {FIRST: arguments}
    execution = execute(program, target, samples, supervisor)
    if not execution.outputs:
        return None if execution.failure else {}
    results, outputs = program.results(), iter(execution.outputs[FIRST])
    fields = results.fields if len(results.fields) == len(names) else [results]
    return {
        name: [next(outputs) for _ in leaves([field])]
        for name, field in zip(names, fields, strict=False)
    }
