// Runs a block of a random model on a random tree with each kernel that the CPU has, for a CPU with no Python.
// Prints each kernel's name, and a hash and a sample of the bits that it computed.
#include <stdio.h>
#include <stdlib.h>

#include "kernel.h"

const Kernel *sayso_kernel(unsigned index);
bool sayso_run_blocks(const Kernel *, Pool *, const Model *, const Batch *, int64_t first, int64_t stop);
bool sayso_prepare_feedback(const Kernel *, Pool *, float *samples, int64_t count, int64_t inputs, Feedback *);
bool sayso_pack(const Kernel *, Pool *, const Packing *);

enum { WIDTH = 128, HEADS = 8, KV_HEADS = 4, HEAD = 16, MLP = 192, PREFIX = 70, MAX_ROWS = 14, SAMPLES = 3 };
enum { RANK = 5 };

static uint32_t seed;

static float *random_floats(int64_t count, float center, float spread) {
    float *values = malloc(count * sizeof(float));
    for (int64_t i = 0; i < count; i++) {
        seed = seed * 1664525 + 1013904223;
        values[i] = spread * ((int32_t)seed / 0x1p31f);
        values[i] += center; // on a line of its own, so that no CPU fuses it
    }
    return values;
}

static Linear random_linear(const Kernel *kernel, Pool *pool, int64_t outputs, int64_t inputs, int terms, int bits) {
    int16_t *groups = bits == 4 ? malloc(outputs * inputs / 32 * sizeof(int16_t)) : NULL;
    uint8_t *weights = malloc(outputs * inputs);
    float *scales = malloc(outputs * sizeof(float));
    Feedback *feedback = malloc(inputs * sizeof(Feedback));
    if (!sayso_prepare_feedback(kernel, pool, random_floats(SAMPLES * inputs, 0, 1), SAMPLES, inputs, feedback)) exit(1);
    float *rows = random_floats(outputs * inputs, 0, 0.2f);
    sayso_pack(kernel, pool, &(Packing){rows, weights, scales, feedback, outputs, inputs, SAMPLES, groups});
    float *biases = random_floats(outputs, 0, 0.1f), *input_scales = random_floats(inputs, 1, 0.2f);
    return (Linear){weights, scales, biases, input_scales, inputs, outputs, terms, true, groups, groups};
}

static LowRank random_low_rank(const Linear *linear) {
    return (LowRank){random_floats(linear->inputs * PANEL, 0, 0.1f), random_floats(linear->outputs * RANK, 0, 0.2f), RANK};
}

static Segment random_segment(int64_t tokens) {
    return (Segment){random_floats(2 * KV_HEADS * tokens * HEAD, 0, 1), tokens, 0, tokens * HEAD};
}

static float *run(const Kernel *kernel, Pool *pool, int64_t count) {
    const int64_t qkv = (HEADS + 2 * KV_HEADS) * HEAD, queries = count * HEADS / KV_HEADS;
    Block block = {.window = 60, .rotary_size = HEAD, .mlp_norm = random_floats(WIDTH, 1, 0.2f)};
    block.qkv = random_linear(kernel, pool, qkv, WIDTH, 1, 8);
    block.attention_output = random_linear(kernel, pool, WIDTH, HEADS * HEAD, 1, 4);
    block.gate_up = random_linear(kernel, pool, 2 * MLP, WIDTH, 1, 4);
    block.down = random_linear(kernel, pool, WIDTH, MLP, 2, 8);
    Model model = {&block, WIDTH, HEADS, KV_HEADS, HEAD, 1e-5f, 0.25f, .gelu = count % 2};

    int64_t parents[MAX_ROWS], positions[MAX_ROWS], tile_count = 0;
    Row rows[MAX_ROWS];
    QueryTile tiles[MAX_ROWS];
    for (int64_t node = 0; node < count; node++) {
        parents[node] = node / 2 - 1;
        positions[node] = parents[node] < 0 ? PREFIX : positions[parents[node]] + 1;
        rows[node] = (Row){0, node};
    }
    for (int64_t first = 0; first < queries; first += kernel->tile_queries)
        tiles[tile_count++] = (QueryTile){first, min(kernel->tile_queries, queries - first)};
    Segment prefix = random_segment(PREFIX);
    Sequence sequence = {&prefix, 1, random_segment(count), parents, positions};
    Batch batch = {&sequence, rows, tiles, count, tile_count, PREFIX + count};
    batch.rope = random_floats(count * HEAD, 0, 1), batch.x = random_floats(count * WIDTH, 0, 1);
    batch.qkv = random_floats(count * qkv, 0, 0), batch.gated = random_floats(count * MLP, 0, 0);
    batch.attended = random_floats(count * HEADS * HEAD, 0, 0);
    LowRank adapter[PARTS] = {0};
    adapter[QKV] = random_low_rank(&block.qkv), adapter[GATE_UP] = random_low_rank(&block.gate_up);
    adapter[DOWN] = random_low_rank(&block.down);
    const LowRank *adapters[MAX_ROWS];
    for (int64_t row = 0; row < count; row++) adapters[row] = row < 4 ? NULL : adapter;
    batch.adapters = adapters, batch.max_rank = PANEL;
    if (!sayso_run_blocks(kernel, pool, &model, &batch, 0, 1)) exit(1);
    return batch.x;
}

int main(void) {
    Pool *pool = sayso_pool_create(3);
    for (unsigned index = 0; sayso_kernel(index); index++) {
        uint32_t hash = seed = 0;
        float *x = NULL;
        for (int64_t count = 1; count <= MAX_ROWS; count++) {
            x = run(sayso_kernel(index), pool, count);
            for (size_t i = 0; i < count * WIDTH * sizeof(float); i++) hash = hash * 31 + ((uint8_t *)x)[i];
        }
        printf("%s %08x %a\n", sayso_kernel(index)->name, hash, x[0]);
    }
    sayso_pool_destroy(pool);
}
