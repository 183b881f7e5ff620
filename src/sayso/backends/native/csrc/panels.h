// Finding and fetching the weights that a tile of rows is multiplied by. `bytes` are those of one output's weights.
#pragma once
#include "model.h"
#include "vectors.h"

enum { TILE_PANELS = 2, TILE_COLUMNS = TILE_PANELS * PANEL, TILE_VECTORS = TILE_COLUMNS / LANES };

// Where the weights for vector `v` of a row's sums are, given those for the first.
INLINE const void *weight_vector(const uint8_t *weights, int64_t bytes, int v) {
    return weights + v * LANES / PANEL * PANEL * bytes + v * LANES % PANEL * 4;
}

// Starts to fetch the same lines of the next item into L2.
INLINE void prefetch_next_item(int panels, const void *address, int64_t bytes) {
    UNROLL for (int panel = 0; panel < panels; panel++)
        __builtin_prefetch((const char *)address + (TILE_PANELS + panel) * PANEL * bytes, 0, 2);
}

// For one row by 8-bit weights, the CPU's own prefetcher does better.
INLINE void prefetch_weights(int rows, int panels, const uint8_t *weights, int64_t bytes) {
    if (rows > 1) prefetch_next_item(panels, weights, bytes);
}
