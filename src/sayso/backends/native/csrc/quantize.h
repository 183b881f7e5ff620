// Rounds activations to int8, with one scale for each row. pack.h does the same for weights.
//
// A few channels of an activation are far larger than the rest, and would take the whole range. So each is
// scaled to be as large in x as in W (SmoothQuant, Xiao et al., 2023), and then both go through the same
// Hadamard rotation (QuaRot, Ashkboos et al., 2024), which spreads what is left and keeps their product.
//
// The scales also let AVX2 sum in 16 bits, whatever the input:
//  - It multiplies unsigned weights by pairs of activations, and saturates. Each pair adds up to 128 at
//    most, and 255 * 128 fits.
//  - It adds the first pairs of 8 quads in one sum, and the second pairs in another. Those 16 activations
//    have a norm of at most ACTIVATION_NORM, and their weights of WEIGHT_NORM, so by Cauchy-Schwarz it fits.
//
// For 4-bit weights each group of a row has its own scale, so a large channel blunts only its group even unrotated.
#pragma once
#include "model.h"
#include "vectors.h"

enum { QUADS = 8, GROUP = 4 * QUADS, ACTIVATION_NORM = 170, WEIGHT_NORM = 192 };
_Static_assert(ACTIVATION_NORM * WEIGHT_NORM <= INT16_MAX, "a group's sums must fit in 16 bits");

// GROUP inputs of TILE_ROWS rows, in the order in which a kernel reads them. Weights are stored plus 128, so a
// sum that starts at an offset, -128 times its activations' total, ends at the true value even if it wraps.
typedef struct {
    int16_t offsets[TILE_ROWS][2];
    int8_t quads[QUADS][TILE_ROWS][4];
} Group;

typedef struct {
    float scales[TILE_ROWS];
    int32_t offsets[TILE_ROWS]; // for a sum over the whole row
    Group groups[];
} Tile;

// For 4-bit weights, a tile is an array of these.
typedef struct {
    float scales[TILE_ROWS];
    float totals[TILE_ROWS]; // 8 times the sum of the activations, which the weights' minimum multiplies
    int8_t quads[QUADS][TILE_ROWS][4];
} ScaledGroup;

static inline int64_t tile_bytes(const Linear *linear) {
    const int64_t groups = linear->inputs / GROUP;
    return linear->group_scales ? groups * sizeof(ScaledGroup) : sizeof(Tile) + groups * sizeof(Group);
}

static const float MIN_SCALE = 1e-15f; // below that, squares underflow

// The rotation mixes runs of this many channels: the largest power of two that divides their number, up to 1,024.
static inline int64_t rotation_size(int64_t inputs) { return min(inputs & -inputs, 1024); }

// The fast Walsh-Hadamard transform, in place. It multiplies a norm by the root of rotation_size.
static void rotate(float *x, int64_t inputs) {
    for (f32x8 *run = (f32x8 *)x; run < (f32x8 *)(x + inputs); run += 8) {
        f32x8 v[8];
        UNROLL for (int i = 0; i < 8; i++) {
            f32x8 a = run[i];
            a = a * (f32x8){1, -1, 1, -1, 1, -1, 1, -1} + SHUFFLE(a, 1, 0, 3, 2, 5, 4, 7, 6);
            a = a * (f32x8){1, 1, -1, -1, 1, 1, -1, -1} + SHUFFLE(a, 2, 3, 0, 1, 6, 7, 4, 5);
            v[i] = a * (f32x8){1, 1, 1, 1, -1, -1, -1, -1} + SHUFFLE(a, 4, 5, 6, 7, 0, 1, 2, 3);
        }
        UNROLL for (int step = 1; step < 8; step *= 2)
            UNROLL for (int i = 0; i < 8; i++)
                if (!(i & step)) {
                    f32x8 a = v[i], b = v[i + step];
                    v[i] = a + b, v[i + step] = a - b;
                }
        UNROLL for (int i = 0; i < 8; i++) run[i] = v[i];
    }
    for (int64_t step = 64; step < rotation_size(inputs); step *= 2)
        for (float *run = x; run < x + inputs; run += 2 * step)
            for (int64_t i = 0; i < step; i += 8) {
                f32x8 *low = (f32x8 *)(run + i), *high = (f32x8 *)(run + i + step), a = *low, b = *high;
                *low = a + b, *high = a - b;
            }
}

#pragma STDC FP_CONTRACT OFF // so that a CPU with no fused multiply-add rounds to the same integers

// Magnitudes are compared by their bits, where a NaN is the largest. So it reaches the scale, and the result.
INLINE void keep_largest(i32x8 *largest, const f32x8 *values) {
    i32x8 bits = (i32x8)*values & INT32_MAX, wins = bits > *largest;
    *largest = (bits & wins) | (*largest & ~wins);
}

INLINE float largest_lane(const i32x8 *magnitudes) {
    int32_t largest = 0;
    for (int lane = 0; lane < 8; lane++) largest = (*magnitudes)[lane] > largest ? (*magnitudes)[lane] : largest;
    return float_from_bits(largest);
}

// The smallest scale that keeps x within these bounds before it is rounded.
INLINE float choose_scale(const float *x, int64_t inputs, float max_peak, float max_norm, bool bound_pairs) {
    i32x8 peaks = {0}, squared_norms = {0};
    for (const float *group = x; group < x + inputs; group += GROUP) {
        f32x8 squares = {0};
        UNROLL for (int i = 0; i < GROUP; i += 8) {
            f32x8 v = *(f32x8 *)(group + i), pairs = v + SHUFFLE(v, 1, 0, 3, 2, 5, 4, 7, 6);
            keep_largest(&peaks, &v);
            if (bound_pairs) keep_largest(&peaks, &pairs);
            squares += v * v;
        }
        squares += SHUFFLE(squares, 1, 0, 3, 2, 5, 4, 7, 6);
        squares += SHUFFLE(squares, 4, 5, 6, 7, 0, 1, 2, 3);
        keep_largest(&squared_norms, &squares);
    }
    float by_norm = sqrtf(largest_lane(&squared_norms)) / max_norm;
    float by_peak = largest_lane(&peaks) / max_peak, scale = by_norm > by_peak ? by_norm : by_peak;
    return scale < MIN_SCALE ? MIN_SCALE : scale;
}

// Rounds one group of x into a row of `quads`, and gives the totals of its quads' first pairs and second pairs.
// With `keep_remainder`, x becomes what the rounding left over.
INLINE void round_group(float *x, float scale, float inverse, bool keep_remainder, int8_t quads[QUADS][TILE_ROWS][4],
                        int row, int16_t pairs[2]) {
    typedef uint8_t u8x32 VECTOR(32);
    typedef uint32_t u32x8 VECTOR(32);
    u32x8 sums = {0};
    UNROLL for (int quad = 0; quad < QUADS; quad += 2) {
        f32x8 *v = (f32x8 *)(x + 4 * quad), rounded = *v * inverse + ROUNDER;
        if (keep_remainder) *v -= (rounded - ROUNDER) * scale;
        sums += (u32x8)rounded;
        // This gathers each float's low byte at the start of its half of the vector.
        u8x32 bytes = SHUFFLE((u8x32)rounded, 0, 4, 8, 12, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, //
                              16, 20, 24, 28, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31);
        uint32_t first = ((u32x8)bytes)[0], second = ((u32x8)bytes)[4];
        memcpy(quads[quad][row], &first, 4);
        memcpy(quads[quad + 1][row], &second, 4);
    }
    sums += SHUFFLE(sums, 1, 0, 3, 2, 5, 4, 7, 6);
    sums += SHUFFLE(sums, 4, 5, 6, 7, 0, 1, 2, 3);
    pairs[0] = (int16_t)sums[0], pairs[1] = (int16_t)sums[2]; // the casts drop ROUNDER's bits
}

// Rounds a rotated x into one row of a tile, for 8-bit weights.
INLINE void quantize_row(float *x, int64_t inputs, Tile *tile, int row, bool keep_remainder) {
    // Rounding adds up to 1 to a pair's sum, and 2 to a norm.
    float scale = choose_scale(x, inputs, INT8_MAX, ACTIVATION_NORM - 2, true), inverse = 1 / scale;
    uint32_t total = 0;
    for (int64_t g = 0; g < inputs / GROUP; g++) {
        Group *group = &tile->groups[g];
        int16_t pairs[2];
        round_group(x + g * GROUP, scale, inverse, keep_remainder, group->quads, row, pairs);
        UNROLL for (int half = 0; half < 2; half++) group->offsets[row][half] = (int16_t)(-128 * pairs[half]);
        total += pairs[0] + pairs[1];
    }
    tile->scales[row] = scale;
    tile->offsets[row] = (int32_t)(-128 * total);
}

// Rounds x into one row of a tile, for 4-bit weights.
INLINE void quantize_groups(float *x, int64_t inputs, ScaledGroup *group, int row) {
    for (const float *end = x + inputs; x < end; x += GROUP, group++) {
        i32x8 peaks = {0};
        UNROLL for (int i = 0; i < GROUP; i += 8) keep_largest(&peaks, (f32x8 *)(x + i));
        float scale = largest_lane(&peaks) / INT8_MAX;
        scale = scale < MIN_SCALE ? MIN_SCALE : scale;
        int16_t pairs[2];
        round_group(x, scale, 1 / scale, false, group->quads, row, pairs);
        group->scales[row] = scale;
        group->totals[row] = 8 * (pairs[0] + pairs[1]) * scale;
    }
}

#pragma STDC FP_CONTRACT ON
