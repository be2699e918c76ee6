// Tensor cores, by value. CUDA does not say which lane holds which element of a fragment, so here
// the first lane of the warp holds them all, and does the work while the others wait.
#pragma once

#include "cuda_fp16.h"
#include "synchronization.h"

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major, mem_col_major };

template <class Use, int M, int N, int K, class T, class Layout = void>
struct fragment {
  static constexpr int kRows = __is_same(Use, matrix_b) ? K : M;
  static constexpr int kColumns = __is_same(Use, matrix_a) ? K : N;
  static constexpr layout_t kLayout = __is_same(Layout, col_major) ? mem_col_major : mem_row_major;
  T tile[kRows][kColumns];
};

// Calls `visit` with each element of the fragment, and its offset in memory.
template <class Fragment, class Visit>
void each_element(Fragment& fragment, unsigned stride, layout_t layout, Visit visit) {
  __syncwarp();
  for (int row = 0; emulator::lane() == 0 && row < Fragment::kRows; ++row) {
    for (int column = 0; column < Fragment::kColumns; ++column) {
      const size_t offset = layout == mem_row_major ? row * stride + column : column * stride + row;
      visit(fragment.tile[row][column], offset);
    }
  }
  __syncwarp();
}

template <class Fragment, class T>
void fill_fragment(Fragment& fragment, T value) {
  each_element(fragment, 0, mem_row_major, [&](auto& element, size_t) { element = value; });
}

// CUDA's manual asks for 32, but the loads that a GPU makes are of 16 bytes at most.
constexpr size_t kTileAlignment = 16;

template <class Fragment, class T>
void load_matrix_sync(Fragment& fragment, const T* memory, unsigned stride,
                      layout_t layout = Fragment::kLayout) {
  emulator::check_alignment(memory, kTileAlignment);
  each_element(fragment, stride, layout, [&](T& element, size_t at) { element = memory[at]; });
}

template <class Fragment, class T>
void store_matrix_sync(T* memory, Fragment& fragment, unsigned stride, layout_t layout) {
  emulator::check_alignment(memory, kTileAlignment);
  each_element(fragment, stride, layout, [&](T& element, size_t at) { memory[at] = element; });
}

// Reads a fragment once, so that the products need no checks.
template <class Fragment>
struct Values {
  double at[Fragment::kRows][Fragment::kColumns];
  explicit Values(const Fragment& fragment) {
    for (int row = 0; row < Fragment::kRows; ++row) {
      for (int column = 0; column < Fragment::kColumns; ++column) {
        at[row][column] = fragment.tile[row][column];
      }
    }
  }
};

template <class A, class B>
EMULATOR_UNCHECKED double dot(const Values<A>& a, int row, const Values<B>& b, int column) {
  double sum = 0;
  for (int k = 0; k < A::kColumns; ++k) sum += a.at[row][k] * b.at[k][column];
  return sum;
}

template <class D, class A, class B, class C>
void mma_sync(D& d, const A& a, const B& b, const C& c) {
  __syncwarp();
  if (emulator::lane() != 0) return;
  const Values<A> left(a);
  const Values<B> right(b);
  for (int row = 0; row < D::kRows; ++row) {
    for (int column = 0; column < D::kColumns; ++column) {
      d.tile[row][column] = double(c.tile[row][column]) + dot(left, row, right, column);
    }
  }
}

}  // namespace nvcuda::wmma
