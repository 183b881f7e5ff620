// AVX-VNNI adds the products of four unsigned weights and four activations to a 32-bit sum, 8 sums at once.
#include <immintrin.h>

#define KERNEL avx_vnni
enum { LANES = 8, REGISTERS = 16, TILE_ROWS = 6 };
#include "../portable.h"

INLINE void multiply_panels(int rows, int panels, const Tile *tile, const uint8_t *weights, int64_t inputs,
                            int32_t *sums) {
    const int vectors = 2 * panels;
    __m256i totals[TILE_ROWS][TILE_VECTORS], w[TILE_VECTORS];
    UNROLL for (int row = 0; row < rows; row++)
        UNROLL for (int v = 0; v < vectors; v++) totals[row][v] = _mm256_set1_epi32(tile->offsets[row]);

    for (const Group *group = tile->groups; group < tile->groups + inputs / GROUP; group++)
        for (int quad = 0; quad < QUADS; quad++, weights += 4 * PANEL) {
            UNROLL for (int v = 0; v < vectors; v++) w[v] = _mm256_loadu_si256(weight_vector(weights, inputs, v));
            prefetch_weights(rows, panels, weights, inputs);
            UNROLL for (int row = 0; row < rows; row++) {
                __m256i x = _mm256_set1_epi32(load_int32(group->quads[quad][row]));
                UNROLL for (int v = 0; v < vectors; v++)
                    totals[row][v] = _mm256_dpbusd_avx_epi32(totals[row][v], w[v], x);
            }
        }

    UNROLL for (int row = 0; row < rows; row++)
        UNROLL for (int v = 0; v < vectors; v++)
            _mm256_storeu_si256((__m256i *)(sums + row * TILE_COLUMNS) + v, totals[row][v]);
}

INLINE ints add_products(ints sums, uints codes, ints x) {
    return (ints)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)codes, (__m256i)x);
}

INLINE floats scale_sums(ints sums, ints scales) {
    return __builtin_convertvector(sums, floats) * __builtin_convertvector(scales, floats);
}
