// Portable vectors, which the compiler maps to the registers of each kernel's instruction set.
#pragma once
#include <math.h>
#include <stdint.h>
#include <string.h>

// Inlined and unrolled, a loop over a small array of vectors keeps them all in registers.
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 32")
// Keeps the compiler from loading early what follows, when there is no register to spare for it.
#define LOAD_IN_ORDER() __asm__ volatile("" ::: "memory")

// These may point into any array, at any alignment.
#define VECTOR(bytes) __attribute__((vector_size(bytes), aligned(1), may_alias))
typedef float floats VECTOR(LANES * 4);
typedef int32_t ints VECTOR(LANES * 4);
typedef uint32_t uints VECTOR(LANES * 4);
typedef float f32x8 VECTOR(32);
typedef int32_t i32x8 VECTOR(32);

#define SHUFFLE(v, ...) __builtin_shufflevector(v, v, __VA_ARGS__)

enum { CACHE_LINE = 64 };

INLINE void *cache_aligned(void *address) { return (char *)address + -(uintptr_t)address % CACHE_LINE; }

INLINE int32_t load_int32(const void *address) {
    int32_t value;
    memcpy(&value, address, sizeof value);
    return value;
}

INLINE float float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

INLINE floats splat(float value) { return value - (floats){0}; }

INLINE floats choose(ints mask, floats a, floats b) { return (floats)((mask & (ints)a) | (~mask & (ints)b)); }

INLINE floats larger(floats a, floats b) { return choose(a > b, a, b); }

// Added to a small float, this rounds it to an integer and leaves that in the low bits.
static const float ROUNDER = 0x1.8p23f;
static const float LOG2_E = 1.44269504f;

// 2^x, to 3 parts in a million. It is exactly 0 below 2^-64, so that no denormal slows a later sum.
INLINE floats power_of_two(floats x) {
    floats capped = choose(x > 126, splat(126), x), rounded = capped + ROUNDER, f = capped - (rounded - ROUNDER);
    floats series = 0.00133336f * f + 0.00961813f; // Taylor's, for the fraction f
    series = (((series * f + 0.05550411f) * f + 0.24022651f) * f + 0.69314718f) * f + 1;
    return choose(x < -64, splat(0), series * (floats)(((uints)rounded + 127) << 23));
}

// The factor of RMSNorm for `count` values. Zeros follow them, up to a multiple of 8.
INLINE float inverse_rms(const float *x, int64_t count, float epsilon) {
    f32x8 sums = {0};
    for (int64_t i = 0; i < count; i += 8) sums += *(f32x8 *)(x + i) * *(f32x8 *)(x + i);
    float sum = 0;
    for (int lane = 0; lane < 8; lane++) sum += sums[lane];
    return 1 / sqrtf(sum / count + epsilon);
}
