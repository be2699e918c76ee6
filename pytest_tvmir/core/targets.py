"""Where generated code runs."""

from __future__ import annotations

from dataclasses import dataclass, field

# These are the two ways in which the Relax VM can run a module.
BYTECODE = "bytecode"
COMPILED = "compiled"


@dataclass(frozen=True)
class Server:
    """A TVM RPC server."""

    host: str
    port: int
    suffix: str = ".so"
    """That of the libraries that it gets. It links a ".tar" of object files itself."""

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}"


@dataclass(frozen=True)
class Target:
    """A compilation target, and whether this machine can run its code."""

    name: str
    kind: str
    spec: str
    """What TVM builds the target from: a kind, a tag or JSON."""
    missing_device: str | None = None
    """Why nothing can run on it here."""
    is_emulated: bool = False
    """Whether its CUDA kernels run on the CPU."""
    is_gpu: bool = False
    """Whether it needs a real one."""
    exec_mode: str = field(default=BYTECODE, compare=False)
    """How the Relax VM runs the module."""
    server: Server | None = None
    """Where its code runs, if not on this machine."""


EMULATED_CUDA = "emulated-cuda"
LLVM = Target("llvm", "llvm", "llvm")
INTERPRETER = Target("interpreter", "interpreter", "llvm")
"""It stands in the reports for a module that was interpreted, and that no target ran."""
