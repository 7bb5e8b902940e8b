// Prints, for each fragment, how many of its values the emulator places as CuTe does, of how many.
#include <cstdio>

#include <cute/tensor.hpp>

#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>

#include "emulator_cells.h"

using namespace cute;

// CuTe's layouts go from a lane and a value to a position in a column-major matrix.
template <typename Layout, typename Position>
void compare(const char* name, Layout layout, int values, Position position) {
  int same = 0;
  for (int lane = 0; lane < 32; ++lane)
    for (int i = 0; i < values; ++i) same += int(layout(lane, i)) == position(lane, i);
  std::printf("%s %d %d\n", name, same, 32 * values);
}

template <typename Operation>
void compare_mma() {
  using Traits = MMA_Traits<Operation>;
  compare("left", typename Traits::ALayout{}, 8, [](int lane, int i) {
    return left_cell(lane, i).row + 16 * left_cell(lane, i).column;
  });
  // CuTe has the right factor as n x k.
  compare("right", typename Traits::BLayout{}, 4, [](int lane, int i) {
    return right_cell(lane, i).column + 8 * right_cell(lane, i).row;
  });
  compare("sum", typename Traits::CLayout{}, 4, [](int lane, int i) {
    return sum_cell(lane, i).row + 16 * sum_cell(lane, i).column;
  });
}

// A copy's layouts count in bits: where each lane's row starts, and where each of its values is from.
template <typename Operation>
void compare_ldmatrix(const char* name, int tiles, bool transposed) {
  using Traits = Copy_Traits<Operation>;
  const auto destination = [](int lane, int i) { return typename Traits::DstLayout{}(lane, 16 * i); };
  compare(name, destination, 2 * tiles, [=](int lane, int i) {
    const Cell cell = loaded_cell(lane, i, transposed);
    return int(typename Traits::SrcLayout{}(cell.row, 16 * cell.column));
  });
}

int main() {
  compare_mma<SM80_16x8x16_F32F16F16F32_TN>();
  compare_mma<SM80_16x8x16_F32BF16BF16F32_TN>();
  compare_ldmatrix<SM75_U32x2_LDSM_N>("x2", 2, false);
  compare_ldmatrix<SM75_U32x4_LDSM_N>("x4", 4, false);
  compare_ldmatrix<SM75_U16x4_LDSM_T>("x2.trans", 2, true);
  compare_ldmatrix<SM75_U16x8_LDSM_T>("x4.trans", 4, true);
}
