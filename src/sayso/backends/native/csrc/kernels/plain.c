// Plain C: the fallback for any CPU, and the reference for the other kernels.
#define KERNEL plain
enum { LANES = 4, REGISTERS = 16, TILE_ROWS = 4, TILE_PANELS = 1 };
#include "../portable.h"

INLINE void multiply_tile(int rows, const Tile *tile, const uint8_t *weights, int64_t inputs,
                          int32_t sums[TILE_ROWS][TILE_COLUMNS]) {
    memset(sums, 0, rows * sizeof sums[0]);
    for (int64_t i = 0; i < inputs; i += 4, weights += 4 * PANEL)
        for (int row = 0; row < rows; row++) {
            const int8_t *x = tile->groups[i / GROUP].quads[i % GROUP / 4][row];
            for (int column = 0; column < PANEL; column++)
                for (int j = 0; j < 4; j++) sums[row][column] += (weights[4 * column + j] - 128) * x[j];
        }
}
