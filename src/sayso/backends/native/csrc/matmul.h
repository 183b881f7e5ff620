// A linear layer: quantize the rows into tiles, then multiply each tile by each panel of weights.
// Integer sums are exact, so a row's result does not depend on its tile, its neighbors or its thread.
#pragma once
#include <stdlib.h>

#include "kernel.h"
#include "quantize.h"

enum {
    TILE_COLUMNS = TILE_PANELS * PANEL,
    BAND_BYTES = 320 << 10, // rows go through the weights in bands, which stay in the L2 cache
    PREFETCH_BYTES = 2048, // how far a kernel prefetches ahead of the weights that it reads
};
_Static_assert(TILE_ROWS % 2 == 0, "both terms of a row must be in one tile");

// Each kernel defines this: the exact products of a tile's first `rows` rows with TILE_PANELS panels.
INLINE void multiply_tile(int rows, const Tile *tile, const uint8_t *weights, int64_t inputs,
                          int32_t sums[TILE_ROWS][TILE_COLUMNS]);

static inline int64_t tile_count(const Matmul *job) { return ceil_div(job->rows * job->linear->terms, TILE_ROWS); }

static inline int64_t band_count(const Matmul *job) {
    return min(ceil_div(tile_count(job) * tile_bytes(job->linear->inputs), BAND_BYTES), tile_count(job));
}

static inline Tile *tile_at(const Matmul *job, int64_t index) {
    return (Tile *)((char *)job->quantized + index * tile_bytes(job->linear->inputs));
}

static void quantize_tile(const void *argument, int64_t index, int thread) {
    const Matmul *job = argument;
    const int64_t inputs = job->linear->inputs, terms = job->linear->terms, tokens = TILE_ROWS / terms;
    const float *input_scales = job->linear->input_scales;
    float *rotated = job->scratch + thread * inputs;
    Tile *tile = tile_at(job, index);
    for (int token = 0; token < min(tokens, job->rows - index * tokens); token++) {
        const float *x = job->x + (index * tokens + token) * inputs;
        float norm = job->norm_width ? inverse_rms(x, job->norm_width, job->epsilon) : 1;
        for (int64_t i = 0; i < inputs; i++) rotated[i] = x[i] * norm * input_scales[i];
        rotate(rotated, inputs);
        if (terms == 2) quantize_row(rotated, inputs, tile, 2 * token + 1, true);
        quantize_row(rotated, inputs, tile, terms * token, false);
    }
}

INLINE float *output_at(const Matmul *job, int64_t row, int64_t column) {
    int64_t index = row * job->linear->outputs + column;
    return job->y + (job->epilogue == SWIGLU ? index / 2 : index);
}

// Turns a tile's integer sums into the layer's outputs, from `first_row` and `column` on.
INLINE void finish_tile(const Matmul *job, int terms, int tokens, const Tile *tile,
                        int32_t sums[TILE_ROWS][TILE_COLUMNS], int64_t first_row, int64_t column) {
    const float *scales = job->linear->scales + column, *biases = job->linear->biases + column;
    for (int token = 0; token < tokens; token++) {
        float *restrict y = output_at(job, first_row + token, column), values[TILE_COLUMNS];
        for (int i = 0, row = token * terms; i < TILE_COLUMNS; i++) {
            float sum = sums[row][i] * tile->scales[row];
            if (terms == 2) sum += sums[row + 1][i] * tile->scales[row + 1];
            values[i] = sum * scales[i] + biases[i];
        }
        if (job->epilogue == STORE) memcpy(y, values, sizeof values);
        if (job->epilogue == ADD)
            for (int i = 0; i < TILE_COLUMNS; i++) y[i] += values[i];
        if (job->epilogue == SWIGLU)
            for (int panel = 0; panel < TILE_PANELS; panel++)
                VECTORIZE for (int i = 0; i < PANEL / 2; i++) {
                    float gate = values[panel * PANEL + i], up = values[panel * PANEL + PANEL / 2 + i];
                    y[panel * PANEL / 2 + i] = gate * up / (1 + power_of_two(-LOG2_E * gate));
                }
    }
}

// One band of rows by TILE_COLUMNS outputs, whose weights stay in the L1 cache meanwhile.
static void multiply_band(const void *argument, int64_t item, int thread) {
    const Matmul *job = argument;
    const Linear *linear = job->linear;
    const int64_t inputs = linear->inputs, terms = linear->terms, bytes = TILE_COLUMNS * inputs;
    const int64_t band = item * TILE_COLUMNS / linear->outputs, column = item * TILE_COLUMNS % linear->outputs;
    const int64_t first = tile_count(job) * band / band_count(job);
    const int64_t stop = tile_count(job) * (band + 1) / band_count(job);
    const uint8_t *weights = linear->weights + column * inputs;
    // The next item's weights come from memory a few lines with each tile, behind this item's arithmetic.
    const int64_t lines = min(ceil_div(bytes / CACHE_LINE, stop - first), 16);
    const uint8_t *upcoming = weights + bytes;

    for (int64_t index = first; index < stop; index++) {
        const Tile *tile = tile_at(job, index);
        const int64_t first_row = index * (TILE_ROWS / terms);
        const int tokens = (int)min(TILE_ROWS / terms, job->rows - first_row);
        for (int line = 0; line < lines; line++, upcoming += CACHE_LINE) __builtin_prefetch(upcoming, 0, 2);
        for (int token = 0; token < tokens; token++) __builtin_prefetch(output_at(job, first_row + token, column), 1);

        _Alignas(CACHE_LINE) int32_t sums[TILE_ROWS][TILE_COLUMNS];
        UNROLL for (int rows = 1; rows <= TILE_ROWS; rows++) // a copy of the kernel for each constant
            if (rows == tokens * terms) multiply_tile(rows, tile, weights, inputs, sums);
        if (terms == 1)
            finish_tile(job, 1, tokens, tile, sums, first_row, column);
        else
            finish_tile(job, 2, tokens, tile, sums, first_row, column);
    }
}

static bool matmul(Pool *pool, Matmul job) {
    const int64_t inputs = job.linear->inputs;
    job.quantized = malloc(tile_count(&job) * tile_bytes(inputs));
    void *scratch = malloc(pool_threads(pool) * inputs * sizeof(float) + CACHE_LINE);
    bool allocated = job.quantized && scratch;
    if (allocated) {
        job.scratch = cache_aligned(scratch);
        parallel_for(pool, quantize_tile, &job, tile_count(&job));
        parallel_for(pool, multiply_band, &job, band_count(&job) * job.linear->outputs / TILE_COLUMNS);
    }
    free(job.quantized), free(scratch);
    return allocated;
}
