// Just enough of CUDA and HIP to compile a generated kernel as C++ for the CPU.
// It includes no standard header, which keeps each compilation short.
#pragma once

#define __global__
#define __host__
#define __device__
#define __shared__
#define __launch_bounds__(...)
#define __align__(bytes)
#define __builtin_assume(condition) ((condition) ? (void)0 : emulator_fail("a false assumption"))
#define dyn_shared_buffer (*emulator_shared)

struct Dim3 { unsigned x, y, z; };
struct Launch { void (*kernel)(char** arrays); Dim3 grid, block; unsigned long shared_bytes; };

extern "C" {
extern Dim3 threadIdx, blockIdx, blockDim;
extern unsigned char (*emulator_shared)[];
[[noreturn]] void emulator_fail(const char* cause);
void __syncthreads();
void emulator_shuffle(void* value, int bytes, int lane_mask);
void emulator_aligned(const void* address, int bytes);
void emulator_copy_async(void* to, const void* from, int bytes, int bytes_read);
void emulator_commit();
void emulator_wait(int pending_groups);
// A kernel's file defines these.
extern const Launch launches[];
extern const int launch_count, warp_size;
}

template <typename T> T __shfl_xor(T value, int lane_mask) {
  emulator_shuffle(&value, sizeof value, lane_mask);
  return value;
}
template <typename T> T __shfl_xor_sync(unsigned, T value, int lane_mask) {
  return __shfl_xor(value, lane_mask);
}

inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
inline long long min(long long a, long long b) { return a < b ? a : b; }
inline long long max(long long a, long long b) { return a > b ? a : b; }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }

extern "C" {
float expf(float), logf(float), sqrtf(float), tanhf(float), erff(float), fabsf(float);
double exp(double), log(double), sqrt(double), tanh(double), erf(double), fabs(double);
float sinf(float), cosf(float), floorf(float);
double sin(double), cos(double), floor(double);
float fmaxf(float, float), fminf(float, float);
double fmax(double, double), fmin(double, double);
float powf(float, float), fmodf(float, float), rintf(float);
double pow(double, double), fmod(double, double), rint(double);
}
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }

struct __half { _Float16 value; };
inline float __half2float(__half x) { return x.value; }
inline __half __float2half(float x) { return {(_Float16)x}; }

struct __nv_bfloat16 {
  unsigned short bits;
  __nv_bfloat16() = default;
  explicit __nv_bfloat16(float x) {
    const unsigned wide = __builtin_bit_cast(unsigned, x);
    bits = x != x ? 0x7fc0 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  }
  explicit operator float() const { return __int_as_float((unsigned)bits << 16); }
};
using hip_bfloat16 = __nv_bfloat16;
inline float __bfloat162float(__nv_bfloat16 x) { return float(x); }
inline __nv_bfloat16 __float2bfloat16(float x) { return __nv_bfloat16(x); }

// A GPU faults on a vector that is not aligned to its own size.
#define VECTOR(NAME, T, ...)                                        \
  struct NAME {                                                     \
    T __VA_ARGS__;                                                  \
    NAME() = default;                                               \
    NAME(const NAME& other) { *this = other; }                      \
    void operator=(const NAME& other) {                             \
      emulator_aligned(this, sizeof other);                         \
      emulator_aligned(&other, sizeof other);                       \
      __builtin_memcpy((void*)this, &other, sizeof other);          \
    }                                                               \
  };
VECTOR(float2, float, x, y)
VECTOR(float4, float, x, y, z, w)
VECTOR(int2, int, x, y)
VECTOR(int4, int, x, y, z, w)
VECTOR(double2, double, x, y)
VECTOR(longlong2, long long, x, y)
