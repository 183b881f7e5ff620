// A linear layer: quantize the rows into tiles, then multiply each tile by each panel of weights.
// Integer sums are exact, so a row's result does not depend on its tile, its neighbors or its thread.
#pragma once
#include <stdlib.h>

#include "kernel.h"
#include "lora.h"
#include "nibbles.h"
#include "panels.h"
#include "quantize.h"

enum { BAND_BYTES = 320 << 10 }; // rows go through the weights in bands, which stay in the L2 cache
_Static_assert(TILE_ROWS % 2 == 0, "both terms of a row must be in one tile");

// Each kernel defines this: the exact products of a tile's first `rows` rows with one or two panels of 8-bit weights.
// The rows of `sums` are TILE_COLUMNS apart.
INLINE void multiply_panels(int rows, int panels, const Tile *tile, const uint8_t *weights, int64_t inputs,
                            int32_t *sums);

// A tile's products with TILE_COLUMNS outputs: integers for 8-bit weights, and floats for 4-bit ones.
typedef union {
    int32_t sums[TILE_ROWS][TILE_COLUMNS];
    float scaled[TILE_ROWS][TILE_COLUMNS];
} Products;

// Both panels go at once if the registers allow. Few rows then read memory as two streams, which is faster than one.
INLINE void multiply_tile(int rows, const void *tile, const Linear *linear, int64_t column, Products *products) {
    const int panels = (rows + 1) * TILE_VECTORS < REGISTERS ? TILE_PANELS : 1;
    const int64_t inputs = linear->inputs;
    for (int i = 0; i < TILE_COLUMNS; i += panels * PANEL)
        if (linear->group_scales) multiply_nibbles(rows, panels, tile, linear, column + i, products->scaled[0] + i);
        else multiply_panels(rows, panels, tile, linear->weights + (column + i) * inputs, inputs, products->sums[0] + i);
}

static inline int64_t tile_count(const Matmul *job) { return ceil_div(job->rows * job->linear->terms, TILE_ROWS); }

static inline int64_t band_count(const Matmul *job) {
    return min(ceil_div(tile_count(job) * tile_bytes(job->linear), BAND_BYTES), tile_count(job));
}

static inline void *tile_at(const Matmul *job, int64_t index) {
    return (char *)job->quantized + index * tile_bytes(job->linear);
}

static void quantize_tile(const void *argument, int64_t index, int thread) {
    const Matmul *job = argument;
    const int64_t inputs = job->linear->inputs, terms = job->linear->terms, tokens = TILE_ROWS / terms;
    const float *input_scales = job->linear->input_scales;
    float *rotated = job->scratch + thread * inputs;
    void *tile = tile_at(job, index);
    const int64_t first = index * tokens, stop = min(first + tokens, job->rows);
    if (job->max_rank) project_down(job, first, stop);
    for (int token = 0; token < stop - first; token++) {
        const float *x = job->x + (first + token) * inputs;
        float norm = job->norm_width ? inverse_rms(x, job->norm_width, job->epsilon) : 1;
        for (int64_t r = 0; r < job->max_rank; r++) job->low[(first + token) * job->max_rank + r] *= norm;
        for (int64_t i = 0; i < inputs; i++) rotated[i] = x[i] * norm * input_scales[i];
        if (job->linear->rotated) rotate(rotated, inputs);
        if (job->linear->group_scales) {
            quantize_groups(rotated, inputs, tile, token);
        } else if (terms == 1) {
            quantize_row(rotated, inputs, tile, token, false);
        } else {
            quantize_row(rotated, inputs, tile, 2 * token, true);
            quantize_row(rotated, inputs, tile, 2 * token + 1, false);
        }
    }
}

INLINE bool is_gated(const Matmul *job) { return job->epilogue == SWIGLU || job->epilogue == GEGLU; }

INLINE float *output_at(const Matmul *job, int64_t row, int64_t column) {
    int64_t index = row * job->linear->outputs + column;
    return job->y + (is_gated(job) ? index / 2 : index);
}

// One vector of a token's products, with the scale of its activations.
INLINE floats scaled_products(const Linear *linear, const Tile *tile, const Products *products, int token, int i) {
    if (linear->group_scales) return *(floats *)(products->scaled[token] + i);
    const int64_t row = token * linear->terms;
    floats sum = __builtin_convertvector(*(ints *)(products->sums[row] + i), floats) * tile->scales[row];
    if (linear->terms == 2)
        sum += __builtin_convertvector(*(ints *)(products->sums[row + 1] + i), floats) * tile->scales[row + 1];
    return sum;
}

// Turns a token's products for the panel at `column` into the layer's outputs. `lora` is its adapter's term, or NULL.
INLINE void finish_panel(const Matmul *job, const Tile *tile, const Products *products, int token, const float *lora,
                         int64_t column, float *y) {
    enum { VECTORS = PANEL / LANES, GATES = PANEL / 2, STEP = LANES < GATES ? LANES : GATES };
    const Linear *linear = job->linear;
    floats values[VECTORS];
    UNROLL for (int v = 0; v < VECTORS; v++) {
        floats sum = scaled_products(linear, tile, products, token, column % TILE_COLUMNS + v * LANES);
        values[v] = sum * ((floats *)(linear->scales + column))[v] + ((floats *)(linear->biases + column))[v];
        if (lora) values[v] += ((floats *)lora)[v];
    }
    if (is_gated(job)) {
        UNROLL for (int i = 0; i < GATES; i += STEP) {
            floats gate = {0}, up = {0};
            memcpy(&gate, (float *)values + i, STEP * sizeof(float));
            memcpy(&up, (float *)values + GATES + i, STEP * sizeof(float));
            // Both activations are x * sigmoid(logit).
            floats logit = gate;
            if (job->epilogue == GEGLU) logit *= 1.59576912f + 0.07135482f * gate * gate;
            floats gated = gate * up / (1 + power_of_two(-LOG2_E * logit));
            memcpy(y + i, &gated, STEP * sizeof(float));
        }
    } else {
        UNROLL for (int v = 0; v < VECTORS; v++) {
            if (job->epilogue == ADD) values[v] += ((floats *)y)[v];
            ((floats *)y)[v] = values[v];
        }
    }
}

// One band of rows by TILE_COLUMNS outputs, whose weights stay in the cache meanwhile.
static void multiply_band(const void *argument, int64_t item, int thread) {
    const Matmul copy = *(const Matmul *)argument, *job = &copy; // no store to y can change a copy
    const Linear *linear = job->linear;
    const int64_t terms = linear->terms;
    const int64_t band = item * TILE_COLUMNS / linear->outputs, column = item * TILE_COLUMNS % linear->outputs;
    const int64_t first = tile_count(job) * band / band_count(job);
    const int64_t stop = tile_count(job) * (band + 1) / band_count(job);
    const int64_t tile_tokens = TILE_ROWS / terms;

    for (int64_t index = first; index < stop; index++) {
        const Tile *tile = tile_at(job, index);
        const int64_t first_row = index * tile_tokens;
        const int tokens = (int)min(tile_tokens, job->rows - first_row);
        for (int token = 0; token < tokens; token++)
            UNROLL for (int i = 0; i < TILE_COLUMNS; i += PANEL)
                __builtin_prefetch(output_at(job, first_row + token, column + i), 1);

        _Alignas(CACHE_LINE) Products products;
        UNROLL for (int rows = 1; rows <= TILE_ROWS; rows++) // a copy of the kernel for each constant
            if (rows == tokens * terms) multiply_tile(rows, tile, linear, column, &products);
        _Alignas(CACHE_LINE) float loras[TILE_ROWS][TILE_COLUMNS];
        if (job->max_rank) project_up(job, first_row, first_row + tokens, column, TILE_COLUMNS, loras[0]);
        for (int token = 0; token < tokens; token++)
            UNROLL for (int i = 0; i < TILE_COLUMNS; i += PANEL) {
                float *y = output_at(job, first_row + token, column + i);
                const float *lora = low_rank_of(job, first_row + token) ? loras[token] + i : NULL;
                finish_panel(job, tile, &products, token, lora, column + i, y);
            }
    }
}

static bool matmul(Pool *pool, Matmul job) {
    const int64_t inputs = job.linear->inputs;
    job.quantized = malloc(tile_count(&job) * tile_bytes(job.linear));
    void *scratch = malloc(pool_threads(pool) * inputs * sizeof(float) + CACHE_LINE);
    job.low = job.max_rank ? calloc(job.rows * job.max_rank, sizeof(float)) : NULL;
    bool allocated = job.quantized && scratch && (job.low || !job.max_rank);
    if (allocated) {
        job.scratch = cache_aligned(scratch);
        parallel_for(pool, quantize_tile, &job, tile_count(&job));
        parallel_for(pool, multiply_band, &job, band_count(&job) * job.linear->outputs / TILE_COLUMNS);
    }
    free(job.quantized), free(scratch), free(job.low);
    return allocated;
}
