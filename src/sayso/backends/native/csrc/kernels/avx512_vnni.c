// AVX-512 VNNI adds the products of four unsigned weights and four activations to a 32-bit sum, a panel at once.
#include <immintrin.h>

#define KERNEL avx512_vnni
enum { LANES = 16, REGISTERS = 32, TILE_ROWS = 12, TILE_PANELS = 2 };
#include "../portable.h"

INLINE void multiply_tile(int rows, const Tile *tile, const uint8_t *weights, int64_t inputs,
                          int32_t sums[TILE_ROWS][TILE_COLUMNS]) {
    __m512i totals[TILE_ROWS][TILE_PANELS];
    UNROLL for (int row = 0; row < rows; row++) totals[row][0] = totals[row][1] = _mm512_set1_epi32(tile->offsets[row]);

    for (const Group *group = tile->groups; group < tile->groups + inputs / GROUP; group++)
        for (int quad = 0; quad < QUADS; quad++, weights += 4 * PANEL) {
            __m512i w[TILE_PANELS];
            UNROLL for (int panel = 0; panel < TILE_PANELS; panel++) {
                w[panel] = _mm512_loadu_si512(weights + panel * PANEL * inputs);
                __builtin_prefetch(weights + panel * PANEL * inputs + PREFETCH_BYTES);
            }
            UNROLL for (int row = 0; row < rows; row++) {
                __m512i x = _mm512_set1_epi32(load_int32(group->quads[quad][row]));
                UNROLL for (int panel = 0; panel < TILE_PANELS; panel++)
                    totals[row][panel] = _mm512_dpbusd_epi32(totals[row][panel], w[panel], x);
            }
        }

    UNROLL for (int row = 0; row < rows; row++)
        UNROLL for (int panel = 0; panel < TILE_PANELS; panel++)
            _mm512_storeu_si512(sums[row] + panel * PANEL, totals[row][panel]);
}
