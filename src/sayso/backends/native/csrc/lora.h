// A LoRA's term, x a b, in fp32. matmul.h takes x a as it quantizes a tile, and the rest as it finishes one.
// A row's sums run over its inputs in order, so they do not depend on the rows beside it or on their adapters.
#pragma once
#include "kernel.h"
#include "vectors.h"

// y [rows][columns] = x [rows][count] by w [columns / PANEL][count][PANEL], for up to TILE_ROWS rows.
static void multiply_floats(int rows, int64_t count, int64_t columns, const float *x, int64_t x_stride, const float *w,
                            float *y, int64_t y_stride) {
    enum { VECTORS = PANEL / LANES };
    const float *starts[TILE_ROWS]; // the last row fills a short tile, so that one copy of the loop serves all
    UNROLL for (int row = 0; row < TILE_ROWS; row++) starts[row] = x + min(row, rows - 1) * x_stride;
    for (int64_t column = 0; column < columns; column += PANEL) {
        floats sums[TILE_ROWS][VECTORS];
        UNROLL for (int row = 0; row < TILE_ROWS; row++)
            UNROLL for (int v = 0; v < VECTORS; v++) sums[row][v] = splat(0);
        for (int64_t i = 0; i < count; i++, w += PANEL)
            UNROLL for (int row = 0; row < TILE_ROWS; row++)
                UNROLL for (int v = 0; v < VECTORS; v++) sums[row][v] += splat(starts[row][i]) * ((floats *)w)[v];
        UNROLL for (int row = 0; row < TILE_ROWS; row++)
            UNROLL for (int v = 0; v < VECTORS; v++)
                if (row < rows) ((floats *)(y + row * y_stride + column))[v] = sums[row][v];
    }
}

// What a row's adapter adds to this layer, or NULL.
INLINE const LowRank *low_rank_of(const Matmul *job, int64_t row) {
    const LowRank *adapter = job->max_rank ? job->adapters[row] : NULL;
    return adapter && adapter[job->part].rank ? &adapter[job->part] : NULL;
}

// How many rows from `first` on, and before `stop`, have the same adapter.
INLINE int run_length(const Matmul *job, int64_t first, int64_t stop) {
    int count = 1;
    while (first + count < stop && job->adapters[first + count] == job->adapters[first]) count++;
    return count;
}

// job->low = x a, for the adapted rows of a tile.
INLINE void project_down(const Matmul *job, int64_t first, int64_t stop) {
    const int64_t inputs = job->linear->inputs;
    for (int64_t row = first, count; row < stop; row += count) {
        const LowRank *term = low_rank_of(job, row);
        count = run_length(job, row, stop);
        if (term)
            multiply_floats(count, inputs, round_up(term->rank, PANEL), job->x + row * inputs, inputs, term->a,
                            job->low + row * job->max_rank, job->max_rank);
    }
}

// y [rows][columns] = job->low by those columns of b that start at `column`, for the adapted rows of a tile.
INLINE void project_up(const Matmul *job, int64_t first, int64_t stop, int64_t column, int columns, float *y) {
    for (int64_t row = first, count; row < stop; row += count) {
        const LowRank *term = low_rank_of(job, row);
        count = run_length(job, row, stop);
        if (term)
            multiply_floats(count, term->rank, columns, job->low + row * job->max_rank, job->max_rank,
                            term->b + column * term->rank, y + (row - first) * columns, columns);
    }
}
