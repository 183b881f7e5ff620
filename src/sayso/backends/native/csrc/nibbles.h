// The product of a tile with 4-bit weights. Each group of inputs has its own scales, in the weights and in the
// activations, so its integer sums join a float total. That goes group by group in order, whatever the tile.
#pragma once
#include "panels.h"
#include "quantize.h"

// Each kernel defines these two. A lane of `codes` has four bytes, each below 16, and one of `x` four activations.
// The sums start at zero and take one group, so they may be split into two halves of 16 bits: 16 * 15 * 127 fits.
INLINE ints add_products(ints sums, uints codes, ints x);
// The sums times the scales, rounded once.
INLINE floats scale_sums(ints sums, ints scales);

// Vector `v` of a group's scales or minimums, given the first.
INLINE ints group_vector(const int16_t *values, int64_t inputs, int v) {
    typedef int16_t shorts VECTOR(LANES * 2);
    values += v * LANES / PANEL * PANEL * (inputs / GROUP) + v * LANES % PANEL;
    return __builtin_convertvector(*(const shorts *)values, ints);
}

// Like `multiply_panels`, for the panels that start at `column`.
INLINE void multiply_nibbles(int rows, int panels, const ScaledGroup *groups, const Linear *linear, int64_t column,
                             float *results) {
    const int vectors = panels * PANEL / LANES;
    const int64_t inputs = linear->inputs, count = inputs / GROUP;
    const uint8_t *weights = linear->weights + column * inputs / 2;
    const int16_t *scales = linear->group_scales + column * count, *minimums = linear->group_minimums + column * count;
    floats(*totals)[TILE_VECTORS] = (void *)results;
    UNROLL for (int row = 0; row < rows; row++)
        UNROLL for (int v = 0; v < vectors; v++) totals[row][v] = splat(0);

    for (const ScaledGroup *group = groups; group < groups + count; group++, scales += PANEL, minimums += PANEL) {
        ints sums[TILE_ROWS][TILE_VECTORS] = {0};
        UNROLL for (int quad = 0; quad < QUADS; quad++) {
            uints codes[TILE_VECTORS];
            LOAD_IN_ORDER();
            UNROLL for (int v = 0; v < vectors; v++)
                codes[v] = *(const uints *)weight_vector(weights, inputs / 2, v) >> quad % 2 * 4 & 0x0f0f0f0f;
            if (quad % 2) prefetch_next_item(panels, weights, inputs / 2), weights += 4 * PANEL;
            UNROLL for (int row = 0; row < rows; row++) {
                const ints x = load_int32(group->quads[quad][row]) + (ints){0};
                UNROLL for (int v = 0; v < vectors; v++) sums[row][v] = add_products(sums[row][v], codes[v], x);
            }
        }
        prefetch_next_item(panels, scales, 2 * count), prefetch_next_item(panels, minimums, 2 * count);
        UNROLL for (int v = 0; v < vectors; v++) {
            LOAD_IN_ORDER();
            const ints scale = group_vector(scales, inputs, v);
            const floats minimum = __builtin_convertvector(group_vector(minimums, inputs, v), floats);
            UNROLL for (int row = 0; row < rows; row++) {
                const floats total = totals[row][v] - minimum * group->totals[row];
                totals[row][v] = total + scale_sums(sums[row][v], scale) * group->scales[row];
            }
        }
    }
}
