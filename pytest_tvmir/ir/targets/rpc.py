"""Run a built module on a TVM RPC server.

A `RemoteModule` looks like a module on this machine: its functions take and give tensors of the
host, and write to their arguments. Every call here may block for ever, so only the worker process
makes them, and it is killed at a deadline.
"""

from __future__ import annotations

import functools
import itertools
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import resources
from pathlib import Path
from typing import Any

import tvm
from tvm import relax

from pytest_tvmir.core.errors import ServerError
from pytest_tvmir.core.targets import Server
from pytest_tvmir.core.tracebacks import Attempt
from pytest_tvmir.ir import arrays, releases
from pytest_tvmir.ir.targets import junk_memory
from pytest_tvmir.process.fork import ChildDied

# A VM refuses to be asked for a name that its own bytecode calls, such as vm.builtin.make_tuple.
_MAKE_TUPLE = "ffi.Array"


def library_in(folder: str, server: Server) -> tuple[str, dict[str, Any]]:
    """Give a path for a new library, and the further arguments of `export_library`."""
    library = Path(folder, f"tvmir-{uuid.uuid4().hex}{server.suffix}")
    notes = ", ".join(f'"{path}"' for path in _crash_notes(library))
    source = resources.files(__package__).joinpath("crash_guard.cc").read_text()
    guard = Path(folder, "crash_guard.cc")
    guard.write_text(f"#define TVMIR_CRASH_NOTES {notes}\n{source}")
    linking: dict[str, Any] = {"addons": [str(guard)]}
    if server.suffix == ".so" and sys.platform == "linux":
        # A missing symbol then fails the loading. In a call it would end the session with 127.
        linking["options"] = ["-Wl,-z,now"]
    return str(library), linking


def _crash_notes(library: Path) -> list[str]:
    """The Python server works in a folder that it then deletes, and the C++ server does not."""
    return [f"{folder}/{library.stem}.crash" for folder in ("..", ".")]


def connect(server: Server, seconds: float | None) -> Any:
    """The server ends the session after `seconds`, even if its code never returns."""
    from tvm import rpc

    with Attempt() as attempt:
        return rpc.connect(server.host, server.port, session_timeout=seconds or 0)
    raise ServerError(f"cannot connect to the RPC server {server}: {attempt.cause}")


def device_facts(server: Server, device_type: int) -> tuple[bool, str | None]:
    """Say whether the server has a device, and give the compute capability of a CUDA device."""
    device = connect(server, None).device(device_type, 0)
    with Attempt():  # A runtime that was built without the device raises.
        if device.exist:
            is_cuda = device_type == tvm.cuda().dlpack_device_type()
            return True, device.compute_version if is_cuda else None
    return False, None


class RemoteModule:
    def __init__(self, server: Server, library: str, target: Any, seconds: float | None) -> None:
        self._server, self._library = server, Path(library)
        # The server's own clock starts later, so ours has always expired when it ends the session.
        self._expires_at = seconds and time.monotonic() + seconds
        self._session = connect(server, seconds)
        self._output_sizes: list[int] = []
        self._machine: Any = None
        with self._loading():
            self._device = self._session.device(target.get_target_device_type(), 0)
            self._session.upload(library)
            self._module = self._session.load_module(self._library.name)
            self._session.remove(self._library.name)

    def __getitem__(self, name: str) -> Callable[..., Any]:
        if self._machine is not None:
            return functools.partial(self._call_relax, name)
        with self._loading():
            function = self._module[name]

        def call(*arguments: Any) -> None:
            with self._loading():
                sent = list(map(self._send, arguments))
            with self._running():
                function(*sent)
                _copy_back(arguments, list(map(self._receive, sent)))

        return call

    def relax_machine(self) -> RemoteModule:
        """Start a VM, whose Relax functions this then gives in place of PrimFuncs."""
        with self._loading():
            self._machine = relax.VirtualMachine(self._module, self._device)
        return self

    def _call_relax(self, name: str, *arguments: Any) -> Any:
        leaves = list(_leaves(arguments))
        with self._loading():
            sizes = [*_sizes(leaves), *self._output_sizes]
            junk_memory.soil(sizes, self._machine_for, self._send_array)
            caller = self._machine_for(
                _caller_of(name, arguments, len(leaves)), self._machine.module
            )
            caller.module["set_input"]("call", *map(self._send, leaves))
        with self._running():
            caller.invoke_stateful("call")
            result, *afterwards = self._receive(caller.get_outputs("call"))
        _copy_back(leaves, afterwards)
        self._output_sizes = _sizes(list(_leaves([result])))
        return result

    def _machine_for(self, executable: Any, callee: Any = None) -> Any:
        """Load bytecode that has no kernels, and so needs no linker."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "bytecode")
            executable.mod.write_to_file(str(path), "bin")
            bytecode = path.read_bytes()
        load = self._session.get_function("ffi.Module.load_from_bytes.relax.VMExecutable")
        module = load(bytecode)
        if callee is not None:
            tvm.get_global_func("rpc.ImportRemoteModule")(module, callee)
        return relax.VirtualMachine(module, self._device)

    def _send_array(self, array: Any) -> Any:
        return self._send(arrays.to_runtime(array, tvm.cpu()))

    def _send(self, value: Any) -> Any:
        if isinstance(value, releases.Shape):
            return self._session.get_function("ffi.Shape")(*value)
        if isinstance(value, releases.Tensor):
            return value.copyto(self._device)
        return value

    def _receive(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self._receive, value))
        if isinstance(value, releases.Tensor):
            return value.copyto(tvm.cpu())
        if releases.is_node(value):
            return self._shape_behind(value)
        return value

    def _shape_behind(self, handle: Any) -> Any:
        """Any object but a tensor comes as a handle. One that is no shape stays a handle."""
        rank_of = self._session.get_function("rpc.testing.GetShapeSize")
        size_of = self._session.get_function("rpc.testing.GetShapeElem")
        with Attempt():
            return releases.Shape([size_of(handle, axis) for axis in range(rank_of(handle))])
        return handle

    @contextmanager
    def _loading(self) -> Iterator[None]:
        """Nothing that goes wrong before the module's code runs is the fault of that code."""
        with Attempt() as attempt:
            yield
        if attempt.error is None:
            return
        if self._has_expired:
            raise ServerError(
                f"the time limit (--tvm-timeout) ran out while the RPC server {self._server} "
                "was loading the module or its inputs"
            )
        if not self._is_connected():
            raise self._lost_connection()
        raise ServerError(
            f"the RPC server {self._server} cannot load the module: {attempt.last_line}"
        )

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Let an error of the module's own through, and else find out what has happened."""
        with Attempt() as attempt:
            yield
        if attempt.error is None:
            return
        if self._has_expired:
            raise ChildDied(None, "")
        if self._is_connected():
            raise attempt.error
        if signal_number := self._signal_of_the_crash():
            raise ChildDied(-signal_number, "")
        raise self._lost_connection()

    @property
    def _has_expired(self) -> bool:
        return bool(self._expires_at and time.monotonic() >= self._expires_at)

    def _is_connected(self) -> bool:
        with Attempt() as attempt:
            self._session.cpu().sync()
        return attempt.error is None

    def _lost_connection(self) -> ServerError:
        return ServerError(f"the RPC server {self._server} has dropped the connection")

    def _signal_of_the_crash(self) -> int | None:
        number = None
        with Attempt():
            session = connect(self._server, None)
            for path in _crash_notes(self._library):
                with Attempt():
                    (number,) = bytes(session.download(path))
                    session.remove(path)
        return number


def _caller_of(name: str, arguments: Sequence[Any], count: int) -> Any:
    """Write the bytecode of `call`, which takes the `count` leaves of some arguments.

    RPC cannot pass a tuple, and `set_input` copies each tensor. So `call` makes the tuples on the
    server, and returns the copies after the result, to show what the function has written to them.
    """
    builder = relax.ExecBuilder()
    leaves = [builder.r(number) for number in range(count)]
    unused, registers = iter(leaves), map(builder.r, itertools.count(count))

    def emit(function: str, operands: Sequence[Any]) -> Any:
        result = next(registers)
        builder.emit_call(function, args=list(operands), dst=result)
        return result

    def rebuilt(value: Any) -> Any:
        if _is_tuple(value):
            return emit(_MAKE_TUPLE, [rebuilt(field) for field in value])
        return next(unused)

    with builder.function("call", num_inputs=count):
        result = emit(name, [rebuilt(argument) for argument in arguments])
        builder.emit_ret(emit(_MAKE_TUPLE, [result, *leaves]))
    return builder.get()


def _is_tuple(value: Any) -> bool:
    return isinstance(value, tuple | list) and not isinstance(value, releases.Shape)


def _leaves(values: Sequence[Any]) -> Iterator[Any]:
    for value in values:
        if _is_tuple(value):
            yield from _leaves(value)
        else:
            yield value


def _sizes(values: Sequence[Any]) -> list[int]:
    return [arrays.host_view(v).nbytes for v in values if isinstance(v, releases.Tensor)]


def _copy_back(arguments: Sequence[Any], afterwards: Sequence[Any]) -> None:
    for argument, value in zip(arguments, afterwards, strict=True):
        if isinstance(argument, releases.Tensor):
            value.copyto(argument)
