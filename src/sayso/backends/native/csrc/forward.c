// The forward pass. A block is cut before its attention, where Python can drop the rows that nobody reads.
#include <stdlib.h>

#include "kernel.h"

EXPORT const char sayso_source_digest[] = SOURCE_DIGEST;

// Runs one of a block's linear layers on the batch's rows, each with its adapter.
static bool adapted_matmul(const Kernel *kernel, Pool *pool, const Batch *batch, int64_t layer, int part, Matmul job) {
    job.adapters = batch->adapters, job.max_rank = batch->max_rank, job.part = layer * PARTS + part;
    return kernel->matmul(pool, job);
}

// Computes each row's queries, and puts its keys and values in the KV cache.
EXPORT bool sayso_start_block(const Kernel *kernel, Pool *pool, const Model *model, const Batch *batch,
                              int64_t layer) {
    Matmul qkv = {
        &model->blocks[layer].qkv, batch->x, batch->qkv, batch->row_count, STORE, model->width, model->epsilon,
    };
    if (!adapted_matmul(kernel, pool, batch, layer, QKV, qkv)) return false;
    kernel->rope_and_cache(pool, (Attention){model, batch, layer});
    return true;
}

EXPORT bool sayso_attend(const Kernel *kernel, Pool *pool, const Model *model, const Batch *batch, int64_t layer) {
    return kernel->attention(pool, (Attention){model, batch, layer});
}

// Adds attention, and then the MLP, to the residual stream.
EXPORT bool sayso_finish_block(const Kernel *kernel, Pool *pool, const Model *model, const Batch *batch,
                               int64_t layer) {
    const Block *block = &model->blocks[layer];
    int64_t rows = batch->row_count;
    Matmul output = {&block->attention_output, batch->attended, batch->x, rows, ADD};
    Matmul gate_up = {&block->gate_up, batch->x, batch->gated, rows, SWIGLU, model->width, model->epsilon};
    Matmul down = {&block->down, batch->gated, batch->x, rows, ADD};
    return sayso_attend(kernel, pool, model, batch, layer) &&
           adapted_matmul(kernel, pool, batch, layer, ATTENTION_OUTPUT, output) &&
           adapted_matmul(kernel, pool, batch, layer, GATE_UP, gate_up) &&
           adapted_matmul(kernel, pool, batch, layer, DOWN, down);
}

EXPORT bool sayso_run_blocks(const Kernel *kernel, Pool *pool, const Model *model, const Batch *batch,
                             int64_t first, int64_t stop) {
    for (int64_t layer = first; layer < stop; layer++)
        if (!sayso_start_block(kernel, pool, model, batch, layer) ||
            !sayso_finish_block(kernel, pool, model, batch, layer))
            return false;
    return true;
}

// y [rows][outputs] from x [rows][inputs].
EXPORT bool sayso_linear(const Kernel *kernel, Pool *pool, const Linear *linear, const float *x, float *y,
                         int64_t rows) {
    return kernel->matmul(pool, (Matmul){linear, x, y, rows, STORE});
}

// `samples`, [count][inputs], are overwritten.
EXPORT bool sayso_prepare_feedback(const Kernel *kernel, Pool *pool, float *samples, int64_t count, int64_t inputs,
                                   Feedback *feedback) {
    float *inverse = malloc(MAX_SAMPLES * MAX_SAMPLES * sizeof(float));
    if (!inverse) return false;
    kernel->prepare_feedback(samples, count, inputs, inverse, feedback);
    free(inverse);
    return true;
}

EXPORT bool sayso_pack(const Kernel *kernel, Pool *pool, const Packing *job) {
    parallel_for(pool, kernel->pack_panel, job, job->outputs / PANEL);
    return true;
}
