// No intrinsics: the fallback for any CPU, and the reference for the other kernels.
#define KERNEL plain
enum { LANES = 4, REGISTERS = 16, TILE_ROWS = 4 };
#include "../portable.h"

// A group's sums fit in 16 bits (see quantize.h), where even the oldest vector units multiply 8 at once.
static void multiply_row(const Tile *tile, int row, const uint8_t *weights, int64_t inputs, int32_t *sums) {
    typedef uint8_t u8x8 VECTOR(8);
    typedef int16_t i16x8 VECTOR(16); // a quad for each of two columns
    i32x8 totals[PANEL / 2] = {0};
    for (const Group *group = tile->groups; group < tile->groups + inputs / GROUP; group++) {
        i16x8 narrow[PANEL / 2] = {0};
        for (int quad = 0; quad < QUADS; quad++, weights += 4 * PANEL) {
            const int8_t *q = group->quads[quad][row];
            const i16x8 x = {q[0], q[1], q[2], q[3], q[0], q[1], q[2], q[3]};
            UNROLL for (int v = 0; v < PANEL / 2; v++)
                narrow[v] += (__builtin_convertvector(((u8x8 *)weights)[v], i16x8) - 128) * x;
        }
        UNROLL for (int v = 0; v < PANEL / 2; v++) totals[v] += __builtin_convertvector(narrow[v], i32x8);
    }
    memset(sums, 0, PANEL * sizeof(int32_t));
    for (int i = 0; i < 4 * PANEL; i++) sums[i / 4] += totals[i / 8][i % 8];
}

INLINE void multiply_panels(int rows, int panels, const Tile *tile, const uint8_t *weights, int64_t inputs,
                            int32_t *sums) {
    for (int row = 0; row < rows; row++)
        for (int column = 0; column < panels * PANEL; column += PANEL)
            multiply_row(tile, row, weights + column * inputs, inputs, sums + row * TILE_COLUMNS + column);
}

// Each half of a lane sums two of a quad's products.
INLINE ints add_products(ints sums, uints codes, ints x) {
    typedef int16_t halves VECTOR(16);
    const halves w = (halves)codes, low = (((halves)x & 255) ^ 128) - 128, high = (halves)x >> 8;
    return (ints)((halves)sums + (w & 255) * low + (w >> 8) * high);
}

INLINE floats scale_sums(ints sums, ints scales) {
    const ints whole = ((ints)((uints)sums << 16) >> 16) + (sums >> 16);
    return __builtin_convertvector(whole, floats) * __builtin_convertvector(scales, floats);
}
