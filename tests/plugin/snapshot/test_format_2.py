"""Snapshots from before format 3 still compare, and an update rewrites those that differ."""

import pytest

from pytest_tvmir.snapshot.old_formats import ir_as_format_2_had_it

A = "snapshots/test_a/test_a.txt"
TRANSPOSED = ".transpose(1, 2, 3, 0)"


@pytest.mark.parametrize(
    ("new", "old"),
    [
        (f'weight("w{TRANSPOSED}", f32[2])', 'weight("w", f32[2])'),
        (f'weight("w#1" | "w{TRANSPOSED}", f32[2])', 'weight("w" | "w#1", f32[2])'),
        (f'f("w{TRANSPOSED}")', f'f("w{TRANSPOSED}")'),
        ('    return x\n\nsupplied(a=weight("a", f32[2]))\nsupplied(b=1)\n', "    return x\n"),
    ],
)
def test_what_format_2_left_out(new, old):
    assert ir_as_format_2_had_it(new) == old


@pytest.mark.parametrize("format", [1, 2])
def test_an_old_file_passes_and_an_update_rewrites_it(project, format):
    pytest.importorskip("ai_edge_litert")
    project.test("""
        from tflite_models import Model, conv
        def test_a(tvmir):
            m = Model()
            operands = m.input("x", (1, 5, 5, 2)), m.weight("w", (3, 3, 3, 2)), m.weight("b", (3,))
            tvmir.check(m.done(conv(m, *operands)))
    """)
    project.bless().expect(passed=1, changed=[A])
    new = project.read(A)
    plain = new.replace(TRANSPOSED, "")
    project.write(A, plain.encode())
    project.run().expect("SnapshotError", failed=1)
    old = plain.replace("format 3", f"format {format}")
    project.write(A, old.replace('"w"', '"v"').encode())
    project.run().expect("SnapshotError", failed=1)
    project.write(A, old.encode())
    project.run().expect(passed=1)
    project.bless().expect(passed=1, changed=[A])
    assert project.read(A) == new
