"""Small modules, and faults planted in TVM's real passes."""

import subprocess
import sys

import tvm
from building import Tensor
from tvm import relax


def graph(body, attrs=None, **types):
    """main is `body(builder, *parameters)`. A type may be given as the sizes of a float32 tensor."""
    types = {
        name: Tensor(ty, "float32") if isinstance(ty, list) else ty for name, ty in types.items()
    }
    variables, builder = [relax.Var(*pair) for pair in types.items()], relax.BlockBuilder()
    with builder.function("main", variables, attrs):
        with builder.dataflow():
            out = builder.emit_output(body(builder, *variables))
        builder.emit_func_output(out)
    return builder.get()


def replacing(old, new, function=None):
    """A callable that edits the text of a module, or of one function in it."""

    def edit(module):
        text = module.script()
        start = text.index(f"def {function}(") if function else 0
        assert old in text[start:]
        return tvm.script.from_source(text[:start] + text[start:].replace(old, new, 1))

    return edit


def as_pass(function, name):
    return tvm.transform.module_pass(lambda module, _: function(module), opt_level=0, name=name)


def run_script(path):
    return subprocess.run([sys.executable, path], capture_output=True, text=True, check=False)
