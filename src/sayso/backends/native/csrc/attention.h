// Attention over a token tree, in fp32, reading the KV cache in place.
//
// The lanes of a vector hold different queries, never different keys. So each query's sums run over its keys
// one by one, in order of position, and a key that it cannot see adds an exact zero. Its result is the same,
// bit for bit, wherever those keys are stored and whichever queries share its tile.
#pragma once
#include <stdlib.h>

#include "kernel.h"
#include "vectors.h"

enum {
    QUERY_VECTORS = 3,
    TILE_QUERIES = QUERY_VECTORS * LANES,
    MAX_STEP = 8,   // keys, or channels of the values, that are summed at once
    KEY_BLOCK = 64, // keys whose values and weights stay in the L1 cache while each channel is summed
};
_Static_assert(HEAD_PADDING % MAX_STEP == 0, "a head's channels are summed in whole steps");
_Static_assert(TILE_QUERIES < 64, "a tile's queries must fit in a QuerySet");

typedef uint64_t QuerySet; // a bit for each query of a tile

typedef struct {
    const float *key, *value;
    QuerySet hidden_from;
} Key;

static inline int64_t padded_head_size(const Model *model) { return round_up(model->head_size, HEAD_PADDING); }

static inline float *cached_head(const Attention *job, const Segment *segment, int64_t head, int64_t token) {
    int64_t start = job->layer * segment->layer_stride + head * segment->head_stride;
    return segment->data + start + token * padded_head_size(job->model);
}

// Applies a head's optional RMSNorm, and then the rotary position embedding.
static void rope(float *restrict head, const float *gains, const float *cosines, int64_t half, const Model *model) {
    const int64_t size = model->head_size;
    if (gains) {
        float squares = 0;
        for (int64_t i = 0; i < size; i++) squares += head[i] * head[i];
        float norm = 1 / sqrtf(squares / size + model->epsilon);
        for (int64_t i = 0; i < size; i++) head[i] *= norm * gains[i];
    }
    for (int64_t i = 0; i < half; i++) {
        float a = head[i], b = head[half + i], cosine = cosines[i], sine = cosines[size / 2 + i];
        head[i] = a * cosine - b * sine, head[half + i] = b * cosine + a * sine;
    }
}

static void rope_and_cache_row(const void *argument, int64_t index, int thread) {
    const Attention *job = argument;
    const Model *model = job->model;
    const Block *block = &model->blocks[job->layer];
    const Row row = job->batch->rows[index];
    const int64_t size = model->head_size, half = block->rotary_size / 2;
    const float *cosines = job->batch->rope + (block->rope_table * job->batch->row_count + index) * size;
    float *head = job->batch->qkv + index * block->qkv.outputs;
    for (int64_t i = 0; i < model->heads; i++, head += size) rope(head, block->query_norm, cosines, half, model);
    for (int64_t i = 0; i < 2 * model->kv_heads; i++, head += size) {
        if (i < model->kv_heads) rope(head, block->key_norm, cosines, half, model);
        float *cached = cached_head(job, &job->batch->sequences[row.sequence].tree, i, row.node);
        for (int64_t j = 0; j < padded_head_size(model); j++) cached[j] = j < size ? head[j] : 0;
    }
}

static void rope_and_cache(Pool *pool, Attention job) {
    parallel_for(pool, rope_and_cache_row, &job, job.batch->row_count);
}

// Lists, in order of position, the keys that any query of a tile sees: the prefix, then the queries' ancestors.
// Keys that none sees pad the list to a multiple of MAX_STEP. `seen_by` has room for the tree's nodes.
static int64_t list_keys(const Attention *job, QueryTile tile, int64_t kv_head, Key *keys, QuerySet *seen_by) {
    const int64_t sharing = job->model->heads / job->model->kv_heads, value_head = job->model->kv_heads + kv_head;
    const int64_t window = job->model->blocks[job->layer].window, size = padded_head_size(job->model);
    const Row *rows = job->batch->rows, last = rows[(tile.first + tile.count - 1) / sharing];
    const Sequence *sequence = &job->batch->sequences[last.sequence];
    const QuerySet everyone = ((QuerySet)1 << tile.count) - 1;

    int64_t window_starts[TILE_QUERIES], latest_start = 0;
    memset(seen_by, 0, (last.node + 1) * sizeof(QuerySet));
    for (int query = 0; query < tile.count; query++) {
        int64_t node = rows[(tile.first + query) / sharing].node;
        seen_by[node] |= (QuerySet)1 << query;
        window_starts[query] = sequence->positions[node] + 1 - window;
        if (window_starts[query] > latest_start) latest_start = window_starts[query];
    }
    for (int64_t node = last.node; node > 0; node--)
        if (sequence->parents[node] >= 0) seen_by[sequence->parents[node]] |= seen_by[node];

    int64_t count = 0, prefix_position = 0;
    for (int64_t s = 0; s <= sequence->prefix_segments; s++) {
        const bool in_tree = s == sequence->prefix_segments;
        const Segment *segment = in_tree ? &sequence->tree : &sequence->prefix[s];
        const float *key = cached_head(job, segment, kv_head, 0), *value = cached_head(job, segment, value_head, 0);
        for (int64_t token = 0, stop = in_tree ? last.node + 1 : segment->tokens; token < stop; token++) {
            int64_t position = in_tree ? sequence->positions[token] : prefix_position++;
            QuerySet seeing = in_tree ? seen_by[token] : everyone;
            if (position < latest_start)
                for (int query = 0; query < tile.count; query++)
                    if (position < window_starts[query]) seeing &= ~((QuerySet)1 << query);
            if (seeing) keys[count++] = (Key){key + token * size, value + token * size, everyone & ~seeing};
        }
    }
    for (; count % MAX_STEP; count++) keys[count] = (Key){keys[0].key, keys[0].value, everyone};
    return count;
}

// As many sums at once as the registers hold.
INLINE int step_for(int vectors) { return vectors * MAX_STEP < REGISTERS ? MAX_STEP : MAX_STEP / 2; }

// sums[i] += factors[i][index] * row, for each i below the step. Both of attention's matmuls are made of this.
INLINE void accumulate(int vectors, floats sums[MAX_STEP][QUERY_VECTORS], const float *factors[MAX_STEP],
                       int64_t index, const floats *row) {
    floats held[QUERY_VECTORS];
    UNROLL for (int v = 0; v < vectors; v++) held[v] = row[v];
    UNROLL for (int i = 0; i < step_for(vectors); i++) {
        LOAD_IN_ORDER();
        floats factor = splat(factors[i][index]);
        UNROLL for (int v = 0; v < vectors; v++) sums[i][v] += factor * held[v];
    }
}

// scores [keys][vectors] = keys [keys][size] by queries [size][vectors]
INLINE void score_keys(int vectors, const Key *keys, int64_t count, int64_t size, const floats *queries,
                       floats *scores) {
    const int step = step_for(vectors);
    for (int64_t first = 0; first < count; first += step) {
        floats sums[MAX_STEP][QUERY_VECTORS] = {0};
        const float *factors[MAX_STEP];
        UNROLL for (int k = 0; k < step; k++) factors[k] = keys[first + k].key;
        for (int64_t channel = 0; channel < size; channel++)
            accumulate(vectors, sums, factors, channel, queries + channel * vectors);
        UNROLL for (int k = 0; k < step; k++)
            UNROLL for (int v = 0; v < vectors; v++) scores[(first + k) * vectors + v] = sums[k][v];
    }
}

// Turns scores [keys][vectors] into softmax's numerators, and gives its denominators.
INLINE void softmax(int vectors, const Key *keys, int64_t count, floats *scores, floats *denominators) {
    for (int64_t k = 0; k < count; k++)
        for (QuerySet hidden = keys[k].hidden_from; hidden; hidden &= hidden - 1)
            ((float *)(scores + k * vectors))[__builtin_ctzll(hidden)] = -INFINITY;
    floats peaks[QUERY_VECTORS], totals[QUERY_VECTORS] = {0};
    UNROLL for (int v = 0; v < vectors; v++) peaks[v] = scores[v];
    for (int64_t k = 1; k < count; k++)
        UNROLL for (int v = 0; v < vectors; v++) peaks[v] = larger(peaks[v], scores[k * vectors + v]);
    for (floats *row = scores; row < scores + count * vectors; row += vectors)
        UNROLL for (int v = 0; v < vectors; v++) totals[v] += row[v] = power_of_two(row[v] - peaks[v]);
    UNROLL for (int v = 0; v < vectors; v++) denominators[v] = totals[v];
}

// outputs [size][vectors] = the values [keys][size], weighted by weights [keys][vectors]
INLINE void sum_values(int vectors, const Key *keys, int64_t count, int64_t size, const floats *weights,
                       floats *outputs) {
    const int step = step_for(vectors);
    memset(outputs, 0, size * vectors * sizeof(floats));
    for (int64_t first = 0; first < count; first += KEY_BLOCK)
        for (int64_t channel = 0; channel < size; channel += step) {
            floats sums[MAX_STEP][QUERY_VECTORS], *out = outputs + channel * vectors;
            UNROLL for (int c = 0; c < step; c++)
                UNROLL for (int v = 0; v < vectors; v++) sums[c][v] = out[c * vectors + v];
            for (int64_t k = first; k < min(first + KEY_BLOCK, count); k++) {
                const float *factors[MAX_STEP];
                UNROLL for (int c = 0; c < step; c++) factors[c] = keys[k].value + c;
                accumulate(vectors, sums, factors, channel, weights + k * vectors);
            }
            UNROLL for (int c = 0; c < step; c++)
                UNROLL for (int v = 0; v < vectors; v++) out[c * vectors + v] = sums[c][v];
        }
}

// One KV head's attention for a tile, whose queries fill the lanes of `vectors` vectors.
INLINE void attend(int vectors, const Attention *job, QueryTile tile, int64_t kv_head, void *scratch) {
    const Model *model = job->model;
    const Block *block = &model->blocks[job->layer];
    const int64_t size = padded_head_size(model), sharing = model->heads / model->kv_heads;
    const int64_t max_keys = round_up(job->batch->max_keys, MAX_STEP);
    const int lanes = vectors * LANES;
    float *heads = scratch; // [size][lanes]: the queries, and later the results
    float *scores = heads + size * lanes, totals[TILE_QUERIES];
    Key *keys = (Key *)(scores + max_keys * lanes);

    memset(heads, 0, size * lanes * sizeof(float));
    for (int query = 0; query < tile.count; query++) {
        int64_t row = (tile.first + query) / sharing, head = kv_head * sharing + (tile.first + query) % sharing;
        const float *q = job->batch->qkv + row * block->qkv.outputs + head * model->head_size;
        const float scale = model->attention_scale * LOG2_E;
        for (int64_t i = 0; i < model->head_size; i++) heads[i * lanes + query] = q[i] * scale;
    }
    int64_t count = list_keys(job, tile, kv_head, keys, (QuerySet *)scores); // which is not in use yet
    score_keys(vectors, keys, count, size, (floats *)heads, (floats *)scores);
    softmax(vectors, keys, count, (floats *)scores, (floats *)totals);
    sum_values(vectors, keys, count, size, (floats *)scores, (floats *)heads);
    for (int query = 0; query < tile.count; query++) {
        int64_t row = (tile.first + query) / sharing, head = kv_head * sharing + (tile.first + query) % sharing;
        float *out = job->batch->attended + row * round_up(model->heads * model->head_size, PADDING) +
                     head * model->head_size;
        const float inverse = 1 / totals[query];
        for (int64_t i = 0; i < model->head_size; i++) out[i] = heads[i * lanes + query] * inverse;
    }
}

// Items go head by head, so that a thread keeps one head's keys and values in its cache.
static void attend_tile(const void *argument, int64_t item, int thread) {
    const Attention *job = argument;
    const QueryTile tile = job->batch->tiles[item % job->batch->tile_count];
    UNROLL for (int vectors = 1; vectors <= QUERY_VECTORS; vectors++) // a copy of `attend` for each constant
        if (vectors == ceil_div(tile.count, LANES))
            attend(vectors, job, tile, item / job->batch->tile_count, job->scratch + thread * job->scratch_bytes);
}

static bool attention(Pool *pool, Attention job) {
    const int64_t keys = round_up(job.batch->max_keys, MAX_STEP);
    job.scratch_bytes = (padded_head_size(job.model) + keys) * TILE_QUERIES * sizeof(float) + keys * sizeof(Key);
    void *scratch = malloc(pool_threads(pool) * job.scratch_bytes + CACHE_LINE);
    if (!scratch) return false;
    job.scratch = cache_aligned(scratch);
    parallel_for(pool, attend_tile, &job, job.model->kv_heads * job.batch->tile_count);
    free(scratch);
    return true;
}
