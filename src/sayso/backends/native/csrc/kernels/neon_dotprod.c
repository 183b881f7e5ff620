// Arm's dot product adds the products of four weights and four activations to a 32-bit sum, 4 sums at once.
// Both must be signed, so the weights lose their 128 as they are loaded, and the sums need no offset.
#include <arm_neon.h>

#define KERNEL neon_dotprod
enum { LANES = 4, REGISTERS = 32, TILE_ROWS = 6 };
#include "../portable.h"

INLINE void multiply_panels(int rows, int panels, const Tile *tile, const uint8_t *weights, int64_t inputs,
                            int32_t *sums) {
    const int vectors = 4 * panels;
    int32x4_t totals[TILE_ROWS][TILE_VECTORS];
    int8x16_t w[TILE_VECTORS];
    UNROLL for (int row = 0; row < rows; row++)
        UNROLL for (int v = 0; v < vectors; v++) totals[row][v] = vdupq_n_s32(0);

    for (const Group *group = tile->groups; group < tile->groups + inputs / GROUP; group++)
        for (int quad = 0; quad < QUADS; quad++, weights += 4 * PANEL) {
            UNROLL for (int v = 0; v < vectors; v++)
                w[v] = vreinterpretq_s8_u8(veorq_u8(vld1q_u8(weight_vector(weights, inputs, v)), vdupq_n_u8(128)));
            prefetch_weights(rows, panels, weights, inputs);
            UNROLL for (int row = 0; row < rows; row++) {
                int8x16_t x = vreinterpretq_s8_s32(vdupq_n_s32(load_int32(group->quads[quad][row])));
                UNROLL for (int v = 0; v < vectors; v++) totals[row][v] = vdotq_s32(totals[row][v], w[v], x);
            }
        }

    UNROLL for (int row = 0; row < rows; row++)
        UNROLL for (int v = 0; v < vectors; v++) vst1q_s32(sums + row * TILE_COLUMNS + v * LANES, totals[row][v]);
}

INLINE ints add_products(ints sums, uints codes, ints x) {
    return (ints)vdotq_s32((int32x4_t)sums, (int8x16_t)codes, (int8x16_t)x);
}

INLINE floats scale_sums(ints sums, ints scales) {
    return __builtin_convertvector(sums, floats) * __builtin_convertvector(scales, floats);
}
