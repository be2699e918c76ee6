"""What the plugin adds to pytest's start."""

import tempfile
from pathlib import Path

from measuring import finish, interleaved, report, run_pytest

with tempfile.TemporaryDirectory() as folder:
    Path(folder, "test_plain.py").write_text("def test_plain(): assert 1 + 1 == 2")
    times = interleaved(
        31, on=lambda: run_pytest(folder), off=lambda: run_pytest(folder, "-p", "no:tvmir")
    )
report("added to pytest's start", 1000 * (times["on"] - times["off"]), 50, " ms")
finish()
