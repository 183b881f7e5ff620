// Plain C: the fallback for any CPU, and the reference for the other kernels.
#define KERNEL plain
enum { LANES = 4, REGISTERS = 16, TILE_ROWS = 4 };
#include "../portable.h"

INLINE void multiply_panels(int rows, int panels, const Tile *tile, const uint8_t *weights, int64_t inputs,
                            int32_t *sums) {
    for (int row = 0; row < rows; row++)
        for (int panel = 0; panel < panels; panel++) {
            const uint8_t *w = weights + panel * PANEL * inputs;
            int32_t totals[PANEL] = {0};
            for (int64_t i = 0; i < inputs; i += 4, w += 4 * PANEL) {
                const int8_t *x = tile->groups[i / GROUP].quads[i % GROUP / 4][row];
                for (int column = 0; column < PANEL; column++)
                    for (int j = 0; j < 4; j++) totals[column] += (w[4 * column + j] - 128) * x[j];
            }
            memcpy(sums + row * TILE_COLUMNS + panel * PANEL, totals, sizeof totals);
        }
}
