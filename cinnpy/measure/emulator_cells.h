// Which cell of a matrix is a lane's value number `i`, as the PTX manual has it for m16n8k16.
// A register holds two 16-bit values, the first in its lower half.
#pragma once

struct Cell { int row, column; };
inline Cell left_cell(int lane, int i) { return {lane / 4 + i / 2 % 2 * 8, lane % 4 * 2 + i % 2 + i / 4 * 8}; }
inline Cell right_cell(int lane, int i) { return {lane % 4 * 2 + i % 2 + i / 2 * 8, lane / 4}; }
inline Cell sum_cell(int lane, int i) { return {lane / 4 + i / 2 * 8, lane % 4 * 2 + i % 2}; }
// For ldmatrix, a row is what the lane of that number points at.
inline Cell loaded_cell(int lane, int i, bool transposed) {
  const int tile = i / 2, across = lane / 4, along = lane % 4 * 2 + i % 2;
  return transposed ? Cell{tile * 8 + along, across} : Cell{tile * 8 + across, along};
}
