// What Python hands to the library. library.py mirrors these structures, and checks every index in them.
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum {
    MAX_SAMPLES = 192, // the most sample inputs that guide the rounding of a layer's weights
    PADDING = 64,      // a linear layer's inputs and outputs are padded with zeros to a multiple of this
    PANEL = 16,        // outputs whose weights are stored together
    HEAD_PADDING = 8,  // likewise for a head in the KV cache
};

// y = W x + b, with W in 8 or 4 bits. quantize.h explains the scaling and the rotation of x.
//
// An 8-bit weight is stored plus 128. A 4-bit one is a code, and stands for scale * code - 8 * minimum, with those
// of its group of 32 inputs. A byte holds the codes of input i, and above it of input i + 4.
typedef struct {
    const uint8_t *weights;    // [outputs / PANEL][a row's bytes / 4][PANEL][4]
    const float *scales;       // [outputs]
    const float *biases;       // [outputs]
    const float *input_scales; // [inputs], with the gain of the norm before the layer
    int64_t inputs, outputs;
    int64_t terms; // 1, or 2 to quantize what rounding x left over as well, which makes x nearly exact
    int64_t rotated; // 0 if the weights are on a file's own grid, which a rotation would lose
    // [outputs / PANEL][inputs / 32][PANEL], or NULL for 8 bits. They are one array if the codes are centered on 8.
    const int16_t *group_scales, *group_minimums;
} Linear;

// An adapter's term for one Linear: y += x a b. An adapter is an array of these, [layers][PARTS].
typedef struct {
    const float *a; // [padded rank / PANEL][inputs][PANEL], with the gain of the norm before the layer
    const float *b; // [outputs / PANEL][rank][PANEL]
    int64_t rank;   // 0 if the adapter leaves the layer as it is
} LowRank;

enum { QKV, ATTENTION_OUTPUT, GATE_UP, DOWN, PARTS };

// For one input of a layer: its value in each sample, and how its weight answers each sample's error. See pack.h.
typedef struct {
    float values[MAX_SAMPLES], gains[MAX_SAMPLES];
} Feedback;

// Some rows of a layer, on their way into a Linear's weights and scales.
typedef struct {
    float *rows; // [outputs][inputs], which are overwritten
    uint8_t *weights;
    float *scales;
    const Feedback *feedback; // [inputs], if there are samples
    int64_t outputs, inputs, samples;
    int16_t *group_scales; // NULL for 8 bits
} Packing;

typedef struct {
    Linear qkv, attention_output;
    Linear gate_up; // each panel has 8 rows of the gate, then the same 8 of the up projection
    Linear down;
    const float *query_norm, *key_norm;     // [head_size] gains, or NULL
    const float *attention_norm, *mlp_norm; // [width] gains of an RMSNorm on what each adds to x, or NULL
    int64_t window;                         // how many positions a token sees, with its own
    int64_t rope_table, rotary_size;        // which of a Batch's tables turns how many of a head's channels
} Block;

typedef struct {
    const Block *blocks;
    int64_t width, heads, kv_heads, head_size;
    float epsilon, attention_scale;
    bool gelu; // the MLP's activation, which is otherwise SiLU
} Model;

// Part of a KV cache: [layers][2 * kv_heads][tokens][padded head size], with the keys' heads first.
typedef struct {
    float *data;
    int64_t tokens;
    int64_t layer_stride, head_stride; // in floats
} Segment;

// One request: a token tree on a cached prefix.
typedef struct {
    const Segment *prefix;
    int64_t prefix_segments;
    Segment tree;             // receives the tree's own keys and values
    const int64_t *parents;   // [nodes]: an earlier node, or -1
    const int64_t *positions; // [nodes]
} Sequence;

typedef struct {
    int64_t sequence, node;
} Row;

// Queries of one sequence that attend together. For each KV head, they are numbered row by row, and
// within a row by the heads that share that KV head. Their nodes ascend.
typedef struct {
    int64_t first, count;
} QueryTile;

// The tokens of one forward pass, a row each.
typedef struct {
    const Sequence *sequences;
    const Row *rows;
    const QueryTile *tiles;
    int64_t row_count, tile_count;
    int64_t max_keys;  // the most tokens in a sequence, with its prefix
    const float *rope; // [tables][rows][2][head_size / 2]: the cosines and the sines
    float *x;          // [rows][padded width]: the residual stream
    float *qkv;        // [rows][qkv.outputs]
    float *attended;   // [rows][attention_output.inputs]
    float *gated;      // [rows][down.inputs]
    const LowRank *const *adapters; // [rows]: NULL for a row that runs on the base weights
    int64_t max_rank;               // of those, padded to a multiple of PANEL. If 0, they are not read
} Batch;

static inline int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif
