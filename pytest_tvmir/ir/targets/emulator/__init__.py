"""Run the CUDA source that TVM generates on the CPU, and check every access that it makes.

Read `installation` first: it puts the emulator in the place of the last step of TVM's CUDA build.
`translation` turns the source into C++, which `compiler` builds against the headers in include/.
The C++ in runtime/ is TVM's cuda device, runs the threads, and stops a launch at a finding.
"""

from pytest_tvmir.ir.targets.emulator.compiler import missing_compiler
from pytest_tvmir.ir.targets.emulator.errors import CannotEmulate, FaultKind, KernelFault, OutOfTime
from pytest_tvmir.ir.targets.emulator.installation import install, reporting

__all__ = [
    "CannotEmulate",
    "FaultKind",
    "KernelFault",
    "OutOfTime",
    "install",
    "missing_compiler",
    "reporting",
]
