// Portable vectors, which the compiler maps to the registers of each kernel's instruction set.
#pragma once
#include <math.h>
#include <stdint.h>
#include <string.h>

// Inlined and unrolled, a loop over a small array of vectors keeps them all in registers.
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 32")
// Unrolled first, a short loop over floats would stay scalar.
#define VECTORIZE _Pragma("clang loop vectorize(assume_safety) unroll(disable)")

// These may point into any array, at any alignment.
#define VECTOR(bytes) __attribute__((vector_size(bytes), aligned(1), may_alias))
typedef float floats VECTOR(LANES * 4);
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

INLINE float larger(float a, float b) { return a > b ? a : b; }

// Added to a small float, this rounds it to an integer and leaves that in the low bits.
static const float ROUNDER = 0x1.8p23f;
static const float LOG2_E = 1.44269504f;

// 2^x, to 3 parts in a million. It is exactly 0 below 2^-64, so that no denormal slows a later sum.
// It has no branch or call, so loops over it are vectorized.
INLINE float power_of_two(float x) {
    float capped = 126 < x ? 126 : x, rounded = capped + ROUNDER, f = capped - (rounded - ROUNDER);
    float series = 1 + f * (0.69314718f + f * (0.24022651f + f * (0.05550411f + f * (0.00961813f + f * 0.00133336f))));
    float power = series * float_from_bits(((uint32_t)load_int32(&rounded) + 127) << 23);
    return x < -64 ? 0 : power;
}

// The factor of RMSNorm for `count` values. Zeros follow them, up to a multiple of 8.
INLINE float inverse_rms(const float *x, int64_t count, float epsilon) {
    f32x8 sums = {0};
    for (int64_t i = 0; i < count; i += 8) sums += *(f32x8 *)(x + i) * *(f32x8 *)(x + i);
    float sum = 0;
    for (int lane = 0; lane < 8; lane++) sum += sums[lane];
    return 1 / sqrtf(sum / count + epsilon);
}
