"""Apply passes one at a time, follow them, and legalize or build without them."""

from __future__ import annotations

import functools
import inspect
import traceback
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple
from unittest import mock

import tvm
from tvm import relax
from tvm.ir.transform import Pass, PassContext, Sequential

from pytest_tvmir.core.errors import UsageError
from pytest_tvmir.core.tracebacks import Attempt
from pytest_tvmir.ir import releases, traces

# Every pipeline has these passes, and they compute nothing.
_NEVER_UNDER_TEST = {"sequential", "InferType"}
# After these passes and primitives, a function may rightly give another result.
MEANT_TO_DIFFER = {"FirstOrderGradient", "LazySetOutput", "TransformLayout", "UnsafeSetDType"}
# These turn the operators of Relax into kernels.
LEGALIZING = ("DispatchSampling", "DispatchSortScan", "LegalizeOps")
# When one of these raises, it has done its job, and the fault is in the module that it got.
REJECTING = {"tir.VerifyMemory", "tir.VerifyVTCMLimit", "tir.VerifyGPUCode", "tir.MakePackedAPI"}

SCHEDULE = "the schedule"
_TRACE = "the trace"
UNNAMED_STEPS = (SCHEDULE, _TRACE, "<lambda>")


@dataclass(frozen=True)
class PassStep:
    name: str
    apply: Any
    skipped: str | None = None
    """Why the Sequential around it does not run it."""
    needs_types: bool = True
    """It is False inside a Sequential, which infers types only for passes that ask."""
    group: str | None = None
    """It names the Sequential around the pass. Some of TVM's own passes are Sequentials."""
    place: str = ""
    """Where it stands in the list that the user wrote."""
    is_a_dlight_rule: bool = False

    @property
    def title(self) -> str:
        return f"{self.name} in {self.group}" if self.group else self.name


@dataclass(frozen=True)
class Application:
    """One run of a pass."""

    name: str
    apply: Any
    before: Any
    after: Any
    """It is None if the pass failed."""


def numbered_steps(passes: Any) -> list[PassStep]:
    """Return the steps, each with the place of its pass in the list that the user wrote."""
    steps = steps_of(passes)
    if isinstance(passes, list | tuple):
        counts = [len(steps_of(item)) for item in passes]
    elif isinstance(passes, Sequential) and passes.info.name == "sequential":
        counts = [len(steps_of(item)) for item in passes.passes]
    else:
        return steps
    if len(counts) == 1:
        return steps
    places = []
    for number, count in enumerate(counts, 1):
        places += [f" (pass {number} of {len(counts)})"] * count
    return [replace(step, place=place) for step, place in zip(steps, places, strict=True)]


def steps_of(passes: Any) -> list[PassStep]:
    """Flatten whatever `passes=` takes into steps that can be applied one at a time."""
    if isinstance(passes, list | tuple):
        return [step for item in passes for step in steps_of(item)]
    if isinstance(passes, Sequential):
        return [
            replace(step, needs_types=index == 0) for index, step in enumerate(_members(passes))
        ]
    if isinstance(passes, Pass):
        return [PassStep(str(passes.info.name), passes)]
    if isinstance(passes, traces.Schedule):
        return [PassStep(SCHEDULE, lambda module: passes)]
    if isinstance(passes, traces.Trace):
        return [PassStep(_TRACE, functools.partial(traces.applied, passes))]
    if isinstance(passes, releases.dlight.ScheduleRule):
        rule = releases.dlight.ApplyDefaultSchedule(passes)
        return [PassStep(type(passes).__name__, rule, is_a_dlight_rule=True)]
    if not callable(passes):
        raise UsageError(
            "passes takes a pass, a schedule, a trace, a dlight rule, a callable or a list of "
            f"them, not a {type(passes).__name__}"
        )
    name = getattr(passes, "__name__", type(passes).__name__)
    if inspect.isclass(passes) or _is_pass_factory(passes):
        raise UsageError(f"{name} makes a pass; call it first: {name}()")
    return [PassStep(name, passes)]


def _is_pass_factory(function: Any) -> bool:
    module = getattr(function, "__module__", None) or ""
    return module.startswith("tvm.") and "transform" in module and function.__name__[0].isupper()


def _members(
    sequence: Any, skipped: str | None = None, group: str | None = None
) -> Iterator[PassStep]:
    if group is None and sequence.info.name != "sequential":
        group = str(sequence.info.name)
    for member in sequence.passes:
        reason = skipped or _why_skipped(member.info)
        if isinstance(member, Sequential):
            yield from _members(member, reason, group)
        else:
            yield PassStep(str(member.info.name), Sequential([member]), reason, group=group)


def _why_skipped(info: Any) -> str | None:
    context = PassContext.current()
    if info.name in list(context.disabled_pass):
        return "the PassContext disables it"
    if info.opt_level > context.opt_level and info.name not in list(context.required_pass):
        return f"its opt level is {info.opt_level}, and the PassContext's {context.opt_level}"
    return None


@contextmanager
def intercepting(around: Callable[[Any, Any, Callable[[], Any]], Any]) -> Iterator[None]:
    """Send each call that Python code makes of a pass to `around(the_pass, module, go_on)`."""
    call = Pass.__call__

    def intercepted(self: Any, module: Any) -> Any:
        __tracebackhide__ = True
        if _is_in_a_build():  # Constant folding makes such calls.
            return call(self, module)
        return around(self, module, lambda: call(self, module))

    with mock.patch.object(Pass, "__call__", intercepted):
        yield


class Recorder:
    """Notes what the calls that `intercepting` sends it do."""

    def __init__(self) -> None:
        self.beforehand: Callable[[Any, Any], None] = lambda the_pass, module: None
        self.applications: list[Application] = []
        """The outermost calls."""
        self.names: set[str] = set()
        """These are the names of the passes that did any work, less those that only call others."""
        self.failed_in: list[str] = []
        """The passes that were under way when the last call failed, the outermost first."""
        self.schedules: list[traces.Scheduling] = []
        self.target: Any = tvm.target.Target.current(allow_none=True)
        """The target that the last call ran under."""
        self._depth = 0
        self._calls = 0

    def __call__(self, the_pass: Any, module: Any, go_on: Callable[[], Any]) -> Any:
        __tracebackhide__ = True
        before = module.clone() if isinstance(module, tvm.IRModule) else module
        self.target = tvm.target.Target.current(allow_none=True) or self.target
        steps = steps_of(the_pass)
        name = str(the_pass.info.name)
        if len(steps) == 1 and is_wrapper(name):
            name = steps[0].name
        self._depth += 1
        self._calls += 1
        try:
            if self._depth == 1:
                self.applications.append(Application(name, the_pass, before, None))
                self.beforehand(the_pass, before)
            calls_before = self._calls
            result = go_on()
        finally:
            self._depth -= 1
        if isinstance(the_pass, Sequential) or self._calls == calls_before:
            self.names |= {s.name for s in steps if not s.skipped} - _NEVER_UNDER_TEST
        if not self._depth:
            self.applications[-1] = replace(self.applications[-1], after=result.clone())
        return result


@contextmanager
def following(
    on_move: Callable[[list[str]], None] = lambda path: None,
) -> Iterator[list[tuple[list[str], Any]]]:
    """Gather each change that a pass makes to the module, with the path of that pass.

    `on_move` gets the names of the passes under way, the outermost first. It enters the ambient
    instruments again, so it is for a child process.
    """
    found: list[tuple[list[str], Any]] = []
    stack: list[str] = []
    latest: Any = None

    def path() -> list[str]:
        return [name for name in stack if not is_wrapper(name)]

    def note(module: Any) -> None:
        """Credit the passes under way with what has changed since the last call."""
        nonlocal latest
        if path() and latest is not None and not releases.structural_equal(latest, module):
            found.append((path(), module.clone()))
        latest = module.clone()

    @tvm.instrument.pass_instrument
    class Follow:
        def run_before_pass(self, module: Any, info: Any) -> None:
            if not _is_in_a_build():
                note(module)
                stack.append(str(info.name))
                on_move(path())

        def run_after_pass(self, module: Any, info: Any) -> None:
            if not _is_in_a_build():
                note(module)
                stack.pop()
                on_move(path())

    with _context_with(Follow()):
        yield found


@dataclass
class BuildLog:
    changes: list[tuple[str, Any]] = field(default_factory=list)
    """The name and the result of each pass of the pipelines that changed its module."""
    results: list[tuple[str, Any]] = field(default_factory=list)
    """The modules that no later pass took as its input. They are what code is generated from."""
    under_way: str | None = None


@contextmanager
def watching_a_build(
    each_pass: bool, on_move: Callable[[str | None], None] = lambda name: None
) -> Iterator[BuildLog]:
    """Log the passes of a build. As for `following`, call this in a child process.

    `changes` is filled only with `each_pass`. `on_move` gets each new value of `under_way`.
    """
    log = BuildLog()
    stack: list[tuple[str, Any]] = []

    def is_in_a_pass() -> bool:
        return not all(is_wrapper(name) for name, _ in stack)

    @tvm.instrument.pass_instrument
    class Watch:
        def run_before_pass(self, module: Any, info: Any) -> None:
            name = str(info.name)
            is_member = not is_in_a_pass() and not is_wrapper(name)
            if not stack:
                log.results[:] = (each for each in log.results if not each[1].same_as(module))
            if is_member:
                log.under_way = name
            on_move(log.under_way)
            stack.append((name, module.clone() if each_pass and is_member else None))

        def run_after_pass(self, module: Any, info: Any) -> None:
            name, before = stack.pop()
            if before is not None and not releases.structural_equal(before, module):
                log.changes.append((name, module.clone()))
            if not stack:
                log.results.append((name, module))
            if not is_in_a_pass():
                log.under_way = None
            on_move(log.under_way)

    with _context_with(Watch()):
        yield log


def member(application: Application, name: str) -> Application:
    """Find the first pass of that name inside a pipeline, and the module that it gets."""
    found = []

    @tvm.instrument.pass_instrument
    class Stop:
        def should_run(self, module: Any, info: Any) -> bool:
            if info.name == name:
                found.append(module.clone())
            return not found

    with _context_with(Stop()), Attempt():
        application.apply(application.before.clone())
    return Application(name, None, found[0], None) if found else application


def is_wrapper(name: str) -> bool:
    """Say whether a pass is only a list of other passes."""
    return name == "sequential" or name.endswith("_pipeline")


def _is_in_a_build() -> bool:
    return any(
        frame.f_code.co_name in ("build", "lower", "compile")
        and frame.f_globals.get("__name__", "").startswith("tvm.")
        for frame, _ in traceback.walk_stack(None)
    )


def legalized(module: Any, without: Collection[str], skipped_ops: Collection[str]) -> Any:
    """Turn the operators of Relax into kernels for the CPU, but not by the passes in `without`."""
    known = set(map(str, tvm.ir.Op.list_op_names()))
    skipped = [f"relax.{name}" for name in skipped_ops if f"relax.{name}" in known]
    legalizers = (
        relax.backend.DispatchSampling(),
        relax.backend.DispatchSortScan(),
        relax.transform.LegalizeOps(skip_ops=skipped or None),
    )
    with PassContext(), releases.make_target("llvm"):
        for name, legalizer in zip(LEGALIZING, legalizers, strict=True):
            if name not in without:
                module = legalizer(module)
    return module


def context_without(names: Collection[str]) -> Any:
    """Make a PassContext that leaves out some passes, even where a build calls one directly."""

    @tvm.instrument.pass_instrument
    class Veto:
        def should_run(self, module: Any, info: Any) -> bool:
            return str(info.name) not in names

    return _context_with(Veto(), names)


def _context_with(instrument: Any, left_out: Collection[str] = ()) -> Any:
    ambient = PassContext.current()
    return PassContext(
        opt_level=ambient.opt_level,
        required_pass=[name for name in ambient.required_pass if str(name) not in left_out],
        disabled_pass=list(ambient.disabled_pass),
        instruments=[*ambient.instruments, instrument],
        config=dict(ambient.config.items()),
    )


class _Pipeline(NamedTuple):
    """Some passes by which a lowering pipeline is known."""

    last: set[str]
    earlier: set[str]


_RELAX_PIPELINE = _Pipeline(
    last={"VMShapeLower", "AttachGlobalSymbol"},
    earlier={"CallTIRRewrite", "LowerAllocTensor", "LowerRuntimeBuiltin", "VMBuiltinLower"},
)
_TIR_PIPELINE = _Pipeline(
    last={"tirx.MakePackedAPI"},
    earlier={"tirx.FlattenBuffer", "tirx.SplitHostDevice", "tirx.VerifyMemory"},
)
# With fewer, a test of single passes would count. With more, a pipeline with a gap would not.
_FEWEST_PIPELINE_PASSES = 3


def is_a_whole_pipeline(names: Collection[str]) -> bool:
    """Say whether passes lower a module to its end. A few steps may be missing by mistake."""
    for pipeline in (_RELAX_PIPELINE, _TIR_PIPELINE):
        present = (pipeline.last | pipeline.earlier) & set(names)
        if present & pipeline.last and len(present) >= _FEWEST_PIPELINE_PASSES:
            return True
    return False
