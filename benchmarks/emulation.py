"""The golden suite on emulated-cuda, against the same on llvm."""

from pathlib import Path

from measuring import finish, report, run_pytest

ROOT = Path(__file__).parents[1]
# Those of test_kernels.py are emulated in either run.
GOLDEN = ["tests/golden", "--ignore=tests/golden/test_kernels.py"]

run_pytest(ROOT, "tests/golden/test_kernels.py", "-k", "by_hand")  # Compiles the runtime.
llvm, emulated = (run_pytest(ROOT, *GOLDEN, f"--tvm-target={t}") for t in ("llvm", "emulated-cuda"))
print(f"llvm: {llvm.seconds:.0f} s", f"emulated-cuda: {emulated.seconds:.0f} s", sep="\n")
print(emulated.output.splitlines()[-1])
report("emulated-cuda / llvm", emulated.seconds / llvm.seconds, 4)
finish()
