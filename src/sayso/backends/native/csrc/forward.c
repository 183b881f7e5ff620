// The forward pass. A block is cut before its attention, where Python can drop the rows that nobody reads.
#include <math.h>
#include <stdlib.h>

#include "kernel.h"

EXPORT const char sayso_source_digest[] = SOURCE_DIGEST;

// Runs one of a block's linear layers on the batch's rows, each with its adapter.
static bool adapted_matmul(const Kernel *kernel, Pool *pool, const Batch *batch, int64_t layer, int part, Matmul job) {
    job.adapters = batch->adapters, job.max_rank = batch->max_rank, job.part = layer * PARTS + part;
    return kernel->matmul(pool, job);
}

typedef struct {
    const Model *model;
    const float *branch, *gains;
    float *x;
} Residual;

#pragma STDC FP_CONTRACT OFF // this file is compiled for the oldest CPU, and all should round alike

static void add_normed_row(const void *argument, int64_t row, int thread) {
    const Residual *job = argument;
    const int64_t width = job->model->width, start = row * round_up(width, PADDING);
    const float *branch = job->branch + start;
    float squares = 0;
    for (int64_t i = 0; i < width; i++) squares += branch[i] * branch[i];
    const float norm = 1 / sqrtf(squares / width + job->model->epsilon);
    for (int64_t i = 0; i < width; i++) job->x[start + i] += branch[i] * norm * job->gains[i];
}

// Adds a layer's output to the residual stream: through an RMSNorm, if that has `gains`.
static bool add_branch(const Kernel *kernel, Pool *pool, const Model *model, const Batch *batch, int64_t layer,
                       int part, Matmul job, const float *gains) {
    if (!gains) return adapted_matmul(kernel, pool, batch, layer, part, job);
    job.y = malloc(job.rows * job.linear->outputs * sizeof(float)), job.epilogue = STORE;
    const bool done = job.y && adapted_matmul(kernel, pool, batch, layer, part, job);
    if (done) parallel_for(pool, add_normed_row, &(Residual){model, job.y, gains, batch->x}, job.rows);
    free(job.y);
    return done;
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
    Epilogue gate = model->gelu ? GEGLU : SWIGLU;
    Matmul gate_up = {&block->gate_up, batch->x, batch->gated, rows, gate, model->width, model->epsilon};
    Matmul down = {&block->down, batch->gated, batch->x, rows, ADD};
    return sayso_attend(kernel, pool, model, batch, layer) &&
           add_branch(kernel, pool, model, batch, layer, ATTENTION_OUTPUT, output, block->attention_norm) &&
           adapted_matmul(kernel, pool, batch, layer, GATE_UP, gate_up) &&
           add_branch(kernel, pool, model, batch, layer, DOWN, down, block->mlp_norm);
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
