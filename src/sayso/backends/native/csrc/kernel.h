// A kernel: the arithmetic of a pass, compiled for one instruction set. Each is a file in kernels/.
#pragma once
#include "model.h"
#include "pool.h"

typedef enum {
    STORE,  // y = W x + b
    ADD,    // y += W x + b
    SWIGLU, // y = silu(gate) * up, which has half as many columns as W has rows
    GEGLU,  // the same with GELU, in its tanh form
} Epilogue;

// One linear layer, applied to some rows.
typedef struct {
    const Linear *linear;
    const float *x; // [rows][inputs]
    float *y;
    int64_t rows;
    Epilogue epilogue;
    int64_t norm_width; // if not 0, x first goes through RMSNorm over this many columns
    float epsilon;
    const LowRank *const *adapters; // as in a Batch, and so is max_rank
    int64_t max_rank, part;         // part: this layer's index in an adapter
    // The kernel fills in the rest.
    void *quantized; // x in int8, by tile
    float *scratch;  // [threads][inputs]
    float *low;      // [rows][max_rank]: x a
} Matmul;

// One block's attention, for all rows of a batch.
typedef struct {
    const Model *model;
    const Batch *batch;
    int64_t layer;
    // The kernel fills in the rest.
    char *scratch; // [threads][scratch_bytes]
    int64_t scratch_bytes;
} Attention;

// Where a function returns false, there is no memory.
typedef struct {
    const char *name;
    int64_t tile_queries; // the most in a QueryTile
    void (*prepare_feedback)(float *samples, int64_t count, int64_t inputs, float *inverse, Feedback *feedback);
    Task *pack_panel; // of a Packing
    bool (*matmul)(Pool *pool, Matmul job);
    void (*rope_and_cache)(Pool *pool, Attention job);
    bool (*attention)(Pool *pool, Attention job);
} Kernel;
