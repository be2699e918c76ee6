"""Run TIR and legalized Relax with numpy, and with none of TVM's passes or code generators.

Read `statements` first. It and `expressions` have one function for each kind of TIR node, and work
on the plain copy of a PrimFunc that `reading` makes. To add an intrinsic, add a row to
`intrinsics`. `relax` runs the functions that call PrimFuncs.

A loop in Python would be too slow, so the iterations of a loop run side by side, as the lanes of
numpy arrays (`lanes`). That is right only if no iteration depends on another, so every access is
checked (`memory`). At the first dependence the function starts again, with that loop in order.
The same check finds the races of parallel loops and of GPU threads.

Several sets of inputs are lanes too, so that many cost little more than one (`running`).
"""

from pytest_tvmir.interpreter.errors import CannotInterpret, TooLarge
from pytest_tvmir.interpreter.operators import OPERATORS
from pytest_tvmir.interpreter.running import Interpreter, Result

__all__ = ["OPERATORS", "CannotInterpret", "Interpreter", "Result", "TooLarge"]
