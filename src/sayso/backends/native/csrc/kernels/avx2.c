// AVX2 multiplies bytes into 16-bit sums of pairs. Widening each of those would take a second multiplication,
// so a whole group is summed in 16 bits first. quantize.h shows why that cannot overflow.
//
// The empty asm statements fix the order of the instructions, and keep the 32-bit totals in memory. Left free,
// the compiler regroups the sums and runs out of registers.
#include <immintrin.h>

#define KERNEL avx2
enum { LANES = 8, REGISTERS = 16, TILE_ROWS = 6 };
#include "../portable.h"

INLINE void multiply_panels(int rows, int panels, const Tile *tile, const uint8_t *weights, int64_t inputs,
                            int32_t *sums) {
    const int vectors = 2 * panels;
    __m256i(*totals)[TILE_VECTORS] = (void *)sums;
    UNROLL for (int row = 0; row < rows; row++)
        UNROLL for (int v = 0; v < vectors; v++) totals[row][v] = _mm256_setzero_si256();

    for (const Group *group = tile->groups; group < tile->groups + inputs / GROUP; group++) {
        __m256i narrow[TILE_ROWS][TILE_VECTORS], w[TILE_VECTORS];
        UNROLL for (int row = 0; row < rows; row++)
            UNROLL for (int v = 0; v < vectors; v++)
                narrow[row][v] = _mm256_set1_epi32(load_int32(group->offsets[row]));

        UNROLL for (int quad = 0; quad < QUADS; quad++, weights += 4 * PANEL) {
            UNROLL for (int v = 0; v < vectors; v++) w[v] = _mm256_loadu_si256(weight_vector(weights, inputs, v));
            prefetch_weights(rows, panels, weights, inputs);
            UNROLL for (int row = 0; row < rows; row++) {
                __m256i x = _mm256_set1_epi32(load_int32(group->quads[quad][row]));
                UNROLL for (int v = 0; v < vectors; v++) {
                    narrow[row][v] = _mm256_add_epi16(narrow[row][v], _mm256_maddubs_epi16(w[v], x));
                    __asm__ volatile("" : "+x"(narrow[row][v]));
                }
            }
        }

        __asm__ volatile("" : : "r"(totals) : "memory");
        UNROLL for (int row = 0; row < rows; row++)
            UNROLL for (int v = 0; v < vectors; v++) {
                __m256i wide = _mm256_madd_epi16(narrow[row][v], _mm256_set1_epi16(1));
                totals[row][v] = _mm256_add_epi32(totals[row][v], wide);
            }
    }
}

INLINE ints add_products(ints sums, uints codes, ints x) {
    __m256i products = _mm256_maddubs_epi16((__m256i)codes, (__m256i)x);
    __m256i narrow = _mm256_add_epi16((__m256i)sums, products);
    __asm__ volatile("" : "+x"(narrow));
    return (ints)narrow;
}

INLINE floats scale_sums(ints sums, ints scales) {
    __m256i twice = (__m256i)(((uints)scales & 0xffff) | (uints)scales << 16);
    return __builtin_convertvector((ints)_mm256_madd_epi16((__m256i)sums, twice), floats);
}
