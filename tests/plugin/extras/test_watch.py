"""--tvm-watch, in a real process that sees real edits."""

import queue
import signal
import threading
from contextlib import contextmanager

import psutil
import pytest
from checkouts import Checkout

NEG = "def test_a(tvmir): tvmir.check(torch.neg, x, frontend='fx')"
SNAPSHOT = "snapshots/test_a/test_a.txt"
FX = "relax/frontend/torch/fx_translator.py"


class Watcher:
    def __init__(self, process):
        self.process, self._lines = process, queue.SimpleQueue()
        self.reader = threading.Thread(target=lambda: list(map(self._lines.put, process.stdout)))
        self.reader.start()

    def until(self, text):
        output = ""
        while text not in output:
            line = self._lines.get(timeout=240)
            print(line, end="")
            output += line
        return output

    def round(self):
        return self.until("waiting for a change")


@contextmanager
def watching(project, *arguments):
    with project.start("--tvm-watch", "-s", *arguments) as process:
        watcher = Watcher(process)
        try:
            yield watcher
        finally:
            process.kill()
            watcher.reader.join()


@pytest.mark.slow
def test_a_day_of_edits(project):
    checkout = Checkout(project, "checkout")
    project.test(NEG)
    project.bless("test_a.py").expect(passed=1, changed=[SNAPSHOT])
    with watching(project, "test_a.py", "--tvm-overlay=checkout") as watcher:
        assert "1 passed" in watcher.round()

        checkout.replace(FX, "self._unary_op(relax.op.negative)", "self._unary_op(relax.op.abs)")
        output = watcher.round()
        assert "fx_translator.py" in output.splitlines()[0]
        assert "NumericsError" in output

        checkout.replace(FX, "import ", "import import ")
        assert "SyntaxError" in watcher.round()

        checkout.git("checkout", "-q", ".")
        assert "1 passed" in watcher.round()


def test_a_crash_and_an_edit_during_a_round_do_not_end_it(project):
    project.write("test_a.py", "import os\ndef test_a(): os.abort()")
    with watching(project) as watcher:
        assert "the round died of SIGABRT" in watcher.round()

        waits = "while not open(__file__).read().startswith('def'): time.sleep(0.05)"
        project.write("test_a.py", f"import time\ndef test_a():\n print('started')\n {waits}")
        watcher.until("started")
        project.write("test_a.py", "def test_a(): assert not 'second'")
        assert "1 passed" in watcher.round()
        assert "1 failed" in watcher.round()

        project.write(SNAPSHOT, "edited")
        assert f"changed: {SNAPSHOT}" in watcher.round()

        project.write(
            "test_a.py",
            """
            import time
            def test_a():
                print("started")
                time.sleep(600)
            """,
        )
        watcher.until("started")
        children = psutil.Process(watcher.process.pid).children(recursive=True)
        watcher.process.send_signal(signal.SIGINT)
        assert watcher.process.wait(60) == pytest.ExitCode.INTERRUPTED
        assert children
        assert psutil.wait_procs(children, 30)[1] == []


@pytest.mark.slow
def test_it_judges_a_patch_after_each_edit(project):
    checkout = Checkout(project, "checkout")
    project.test(NEG)
    checkout.append(FX, "EDITED = True\n")
    with watching(project, "test_a.py", "--tvm-overlay=checkout", "--tvm-against=main") as watcher:
        assert "0 broken" in watcher.round()
        checkout.replace(FX, "self._unary_op(relax.op.negative)", "self._unary_op(relax.op.abs)")
        assert "1 broken" in watcher.round()


@pytest.mark.slow
def test_a_plugin_that_imports_tvm_makes_each_round_cold(project):
    project.write("own.py", "import tvm\nNUMBER = 1")
    project.write("test_a.py", "import own\ndef test_a(): assert own.NUMBER == 1")
    with watching(project, "-p", "own") as watcher:
        assert "1 passed" in watcher.round()
        project.write("own.py", "import tvm\nNUMBER = 2")
        assert "1 failed" in watcher.round()
