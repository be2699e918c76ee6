"""Run TIR and legalized Relax with numpy, and with none of TVM's passes or code generators.

`reading` copies a PrimFunc into plain objects. `expressions` and `statements` then have one
function for each kind of node.

A loop in Python would be too slow, so the iterations of a loop run side by side, as the lanes of
numpy arrays (`lanes`). That is right only if no iteration depends on another, so every access to
memory is checked (`dependences`). At the first dependence the function starts again, with that
loop in order. The same check finds the races of parallel loops and of GPU threads.

Several sets of inputs are lanes too, so that many cost little more than one (`running`).
"""

from pytest_tvmir.interpreter.errors import CannotInterpret, TooLarge
from pytest_tvmir.interpreter.operators import OPERATORS
from pytest_tvmir.interpreter.running import Interpreter, Result

__all__ = ["OPERATORS", "CannotInterpret", "Interpreter", "Result", "TooLarge"]
