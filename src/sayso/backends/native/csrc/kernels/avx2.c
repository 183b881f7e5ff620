// AVX2 multiplies bytes into 16-bit sums of pairs. Widening each of those would take a second multiplication,
// so a whole group is summed in 16 bits first. quantize.h shows why that cannot overflow.
#include <immintrin.h>

#define KERNEL avx2
enum { LANES = 8, REGISTERS = 16, TILE_ROWS = 6, TILE_PANELS = 1 };
#include "../portable.h"

INLINE void multiply_tile(int rows, const Tile *tile, const uint8_t *weights, int64_t inputs,
                          int32_t sums[TILE_ROWS][TILE_COLUMNS]) {
    __m256i *totals = (__m256i *)sums;
    UNROLL for (int i = 0; i < 2 * rows; i++) totals[i] = _mm256_setzero_si256();

    for (const Group *group = tile->groups; group < tile->groups + inputs / GROUP; group++) {
        __m256i pairs[TILE_ROWS][2];
        UNROLL for (int row = 0; row < rows; row++)
            pairs[row][0] = pairs[row][1] = _mm256_set1_epi32(load_int32(group->offsets[row]));

        UNROLL for (int quad = 0; quad < QUADS; quad++, weights += 4 * PANEL) {
            __m256i w[2] = {_mm256_loadu_si256((__m256i *)weights), _mm256_loadu_si256((__m256i *)weights + 1)};
            __builtin_prefetch(weights + PREFETCH_BYTES);
            UNROLL for (int row = 0; row < rows; row++) {
                __m256i x = _mm256_set1_epi32(load_int32(group->quads[quad][row]));
                UNROLL for (int half = 0; half < 2; half++) {
                    pairs[row][half] = _mm256_add_epi16(pairs[row][half], _mm256_maddubs_epi16(w[half], x));
                    // Left free, the compiler reorders these sums and runs out of registers.
                    __asm__ volatile("" : "+x"(pairs[row][half]));
                }
            }
        }

        __asm__ volatile("" : : "r"(totals) : "memory"); // the totals stay in memory, for the same reason
        UNROLL for (int i = 0; i < 2 * rows; i++)
            totals[i] = _mm256_add_epi32(totals[i], _mm256_madd_epi16(pairs[i / 2][i % 2], _mm256_set1_epi16(1)));
    }
}
