// AVX-VNNI adds the products of four unsigned weights and four activations to a 32-bit sum, 8 sums at once.
#include <immintrin.h>

#define KERNEL avx_vnni
enum { LANES = 8, REGISTERS = 16, TILE_ROWS = 6, TILE_PANELS = 1 };
#include "../portable.h"

INLINE void multiply_tile(int rows, const Tile *tile, const uint8_t *weights, int64_t inputs,
                          int32_t sums[TILE_ROWS][TILE_COLUMNS]) {
    __m256i totals[TILE_ROWS][2];
    UNROLL for (int row = 0; row < rows; row++) totals[row][0] = totals[row][1] = _mm256_set1_epi32(tile->offsets[row]);

    for (const Group *group = tile->groups; group < tile->groups + inputs / GROUP; group++)
        for (int quad = 0; quad < QUADS; quad++, weights += 4 * PANEL) {
            __m256i w[2] = {_mm256_loadu_si256((__m256i *)weights), _mm256_loadu_si256((__m256i *)weights + 1)};
            __builtin_prefetch(weights + PREFETCH_BYTES);
            UNROLL for (int row = 0; row < rows; row++) {
                __m256i x = _mm256_set1_epi32(load_int32(group->quads[quad][row]));
                UNROLL for (int half = 0; half < 2; half++)
                    totals[row][half] = _mm256_dpbusd_avx_epi32(totals[row][half], w[half], x);
            }
        }

    UNROLL for (int row = 0; row < rows; row++)
        UNROLL for (int half = 0; half < 2; half++) _mm256_storeu_si256((__m256i *)sums[row] + half, totals[row][half]);
}
