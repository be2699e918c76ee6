"""The compiler, the cache, and the health of the emulator's own C++."""

import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest
from emulating import emulated, needs_emulator

from pytest_tvmir.ir.targets.emulator import CannotEmulate, compiler, missing_compiler

pytestmark = needs_emulator

WARNINGS = ("-Wall", "-Wextra", "-Werror")

# A template is checked only once it is used.
USES_OF_THE_TEMPLATES = """
void use(int* i, unsigned* u, float4* v, half* h, nv_bfloat162* b) {
  using namespace nvcuda::wmma;
  atomicAdd(h, h[1] * hexp(h[2]));
  atomicInc(u, atomicCAS(i, 0, max(i[0], 1)));
  *emulator::aligned<float4>(v) = make_float4(1, 2, 3, __shfl_sync(~0u, b->x, 0));
  *i = *i / emulator::NoTrap() / i[1] / emulator::NoTrap() % i[2];
  fragment<matrix_a, 16, 16, 16, half, row_major> left;
  fragment<matrix_b, 16, 16, 16, half, col_major> right;
  fragment<accumulator, 16, 16, 16, half> sum;
  fill_fragment(sum, 0.0f);
  load_matrix_sync(left, h, 16);
  load_matrix_sync(right, h, 16);
  mma_sync(sum, left, right, sum);
  store_matrix_sync(h, sum, 16, mem_row_major);
}
"""


def test_the_runtime_compiles_without_warnings(tmp_path):
    compiler.compile_runtime(tmp_path / "runtime.so", None, *WARNINGS)
    assert (tmp_path / "runtime.so").stat().st_size


def test_the_headers_compile_without_warnings(tmp_path):
    includes = "".join(f"#include <{path.name}>\n" for path in sorted(compiler.HEADERS.iterdir()))
    output = tmp_path / "headers.so"
    compiler.compile_library(includes + USES_OF_THE_TEMPLATES, [*WARNINGS, f"-o{output}"], None)
    assert output.stat().st_size


def test_callers_that_race_compile_the_runtime_once(tmp_path, monkeypatch):
    calls, wrapper = tmp_path / "calls", tmp_path / "counting-g++"
    wrapper.write_text(f'echo "$@" >> {shlex.quote(str(calls))}\nexec g++ "$@" -O0\n')
    monkeypatch.setenv("CXX", shlex.join(["sh", str(wrapper)]))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with ThreadPoolExecutor() as pool:
        (path,) = set(pool.map(compiler.cached_runtime, [None] * 3))
    assert compiler.cached_runtime(None) == path
    assert calls.read_text().count("-shared") == 1
    assert sorted(file.suffix for file in path.parent.iterdir()) == [".lock", ".so"]


def test_a_cached_runtime_that_is_cut_short_is_built_again(tmp_path, monkeypatch):
    whole = compiler.cached_runtime(None)
    cut = tmp_path / "pytest-tvmir" / whole.name
    cut.parent.mkdir()
    cut.write_bytes(whole.read_bytes()[:4096])
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert emulated(lambda: "loaded") == "loaded"
    assert cut.stat().st_size > 4096


def test_a_cache_that_cannot_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    with pytest.raises(CannotEmulate, match=r"cannot be cached in .*file.*set XDG_CACHE_HOME"):
        emulated(lambda: None)


def test_with_no_compiler_it_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "apt install g++" in missing_compiler()
    with pytest.raises(CannotEmulate, match=r"apt install g\+\+"):
        emulated(lambda: None)


def test_a_chosen_compiler_that_is_not_gcc_is_named(monkeypatch):
    monkeypatch.setenv("CXX", "true")
    assert "needs g++, which CXX=true is not" in missing_compiler()
