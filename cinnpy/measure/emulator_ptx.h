// The PTX instructions of tensor-core kernels, as functions that are named after their opcodes.
#pragma once

#include "emulator.h"
#include "emulator_cells.h"

inline unsigned long __cvta_generic_to_shared(const void* p) { return (const unsigned char*)p - *emulator_shared; }

// The runtime has these two, since it is compiled only once, and with optimisation.
void emulator_mma(const int factors[6], bool is_bfloat16, float sums[4]);
void emulator_ldmatrix(unsigned address, int tiles, bool transposed, int* registers);

#define MMA(TYPE, IS_BFLOAT16)                                                            \
  inline void ptx_mma_sync_aligned_m16n8k16_row_col_f32_##TYPE##_##TYPE##_f32(            \
      float& d0, float& d1, float& d2, float& d3, int a0, int a1, int a2, int a3, int b0, \
      int b1, float c0, float c1, float c2, float c3) {                                   \
    const int factors[] = {a0, a1, a2, a3, b0, b1};                                       \
    float sums[] = {c0, c1, c2, c3};                                                      \
    emulator_mma(factors, IS_BFLOAT16, sums);                                             \
    d0 = sums[0], d1 = sums[1], d2 = sums[2], d3 = sums[3];                               \
  }
MMA(f16, false)
MMA(bf16, true)

#define LDMATRIX(TRANS, TRANSPOSED)                                                       \
  inline void ptx_ldmatrix_sync_aligned_m8n8_x2##TRANS##_shared_b16(                      \
      int& r0, int& r1, unsigned address) {                                               \
    int r[2];                                                                             \
    emulator_ldmatrix(address, 2, TRANSPOSED, r);                                         \
    r0 = r[0], r1 = r[1];                                                                 \
  }                                                                                       \
  inline void ptx_ldmatrix_sync_aligned_m8n8_x4##TRANS##_shared_b16(                      \
      int& r0, int& r1, int& r2, int& r3, unsigned address) {                             \
    int r[4];                                                                             \
    emulator_ldmatrix(address, 4, TRANSPOSED, r);                                         \
    r0 = r[0], r1 = r[1], r2 = r[2], r3 = r[3];                                           \
  }
LDMATRIX(, false)
LDMATRIX(_trans, true)

inline void ptx_cp_async_ca_shared_global(unsigned to, const void* from, int bytes, int bytes_read) {
  emulator_copy_async(*emulator_shared + to, from, bytes, bytes_read);
}
inline void ptx_cp_async_cg_shared_global(unsigned to, const void* from, int bytes, int bytes_read) {
  if (bytes != 16) emulator_fail("cp.async.cg moves only 16 bytes");
  ptx_cp_async_ca_shared_global(to, from, bytes, bytes_read);
}
inline void ptx_cp_async_commit_group() { emulator_commit(); }
inline void ptx_cp_async_wait_group(int pending_groups) { emulator_wait(pending_groups); }
