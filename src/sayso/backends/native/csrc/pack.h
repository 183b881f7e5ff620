// Rounds a linear layer's weights to int8, once, as the model is built.
//
// Rounding to nearest leaves an error that the same input meets every time, and so biases an answer. So the
// weights of a row are rounded in order, each up or down to cancel the error that the earlier ones made on
// some sample inputs. This is GPTQ (Frantar et al., 2023), with fewer samples than inputs.
#pragma once
#include "kernel.h"
#include "quantize.h"

#pragma STDC FP_CONTRACT OFF // as in quantize.h

enum { PANEL_VECTORS = PANEL / LANES }; // these hold a value for each row of a panel

// What an error costs on inputs that are unlike the samples, each of which has a norm of 1.
static const float DAMPING = 0.1f;
// The first sample has this norm instead. It is the attention sink, whose error reaches every later token.
static const float SINK_NORM = 4;

// Fills `feedback` from `samples`, [count][inputs], which it overwrites. `inverse` has room for [count][count].
// By least squares, input i's gains are (DAMPING + the sum of u u^T over inputs i and later)^-1 u, where u is an
// input's value in each sample. Sherman and Morrison's formula updates that inverse from the last input back.
static void prepare_feedback(float *samples, int64_t count, int64_t inputs, float *inverse, Feedback *feedback) {
    memset(feedback, 0, inputs * sizeof(Feedback));
    memset(inverse, 0, count * count * sizeof(float));
    for (int64_t s = 0; s < count; s++) {
        float *x = samples + s * inputs;
        rotate(x, inputs);
        float norm = (s == 0 ? SINK_NORM : 1) * inverse_rms(x, inputs, 1e-20f) / sqrtf(inputs);
        for (int64_t i = 0; i < inputs; i++) feedback[i].values[s] = x[i] * norm;
        inverse[s * count + s] = 1 / DAMPING;
    }
    for (int64_t i = inputs - 1; i >= 0; i--) {
        float *gains = feedback[i].gains, product[MAX_SAMPLES] = {0}, denominator = 1;
        const float *values = feedback[i].values;
        for (int64_t s = 0; s < count; s++)
            for (int64_t t = 0; t < count; t++) product[t] += inverse[s * count + t] * values[s];
        for (int64_t s = 0; s < count; s++) denominator += product[s] * values[s];
        for (int64_t s = 0; s < count; s++) {
            const float gain = gains[s] = product[s] / denominator;
            for (int64_t t = 0; t < count; t++) inverse[s * count + t] -= gain * product[t];
        }
    }
}

// Adds one input's rounding errors to `errors`, and gives how much of those the next input's weights should cancel.
INLINE void feed_back(const Feedback *feedback, int64_t samples, const floats *moved,
                      floats errors[][PANEL_VECTORS], floats *excess) {
    floats sums[2][PANEL_VECTORS] = {0}; // two hide an addition's latency; past the samples, all is zero
    for (int64_t s = 0; s < samples; s += 2)
        UNROLL for (int k = 0; k < 2; k++) {
            const float value = feedback[0].values[s + k], gain = feedback[1].gains[s + k];
            UNROLL for (int v = 0; v < PANEL_VECTORS; v++) sums[k][v] += (errors[s + k][v] += moved[v] * value) * gain;
        }
    UNROLL for (int v = 0; v < PANEL_VECTORS; v++) excess[v] = sums[0][v] + sums[1][v];
}

static void pack_panel(const void *argument, int64_t panel, int thread) {
    const Packing *job = argument;
    const int64_t inputs = job->inputs, samples = job->samples;
    float *rows = job->rows + panel * PANEL * inputs;
    uint8_t *weights = job->weights + panel * PANEL * inputs;
    for (int row = 0; row < PANEL; row++) {
        float *w = rows + row * inputs;
        rotate(w, inputs);
        // A weight moves by up to 1, and so a norm of 16 by up to 4.
        float scale = choose_scale(w, inputs, INT8_MAX - 1, WEIGHT_NORM - 4, false), inverse = 1 / scale;
        for (int64_t i = 0; i < inputs; i++) w[i] *= inverse;
        job->scales[panel * PANEL + row] = scale / rotation_size(inputs); // undoes the growth from both rotations
    }

    _Alignas(CACHE_LINE) floats errors[MAX_SAMPLES][PANEL_VECTORS] = {0}; // of each sample's outputs, so far
    floats excess[PANEL_VECTORS] = {0}, moved[PANEL_VECTORS];
    for (int64_t first = 0; first < inputs; first += GROUP) {
        float columns[GROUP][PANEL];
        uints quads[QUADS][PANEL_VECTORS] = {0};
        for (int row = 0; row < PANEL; row++)
            for (int i = 0; i < GROUP; i++) columns[i][row] = rows[row * inputs + first + i];
        for (int i = 0; i < GROUP; i++) {
            UNROLL for (int v = 0; v < PANEL_VECTORS; v++) {
                floats w = ((floats *)columns[i])[v], shift = larger(excess[v], splat(-0.5f)); // even for a NaN
                floats rounded = w - choose(shift < 0.5f, shift, splat(0.5f)) + ROUNDER;
                quads[i / 4][v] |= (((uints)rounded & 255) ^ 128) << i % 4 * 8;
                moved[v] = rounded - ROUNDER - w;
            }
            if (samples && first + i + 1 < inputs) feed_back(job->feedback + first + i, samples, moved, errors, excess);
        }
        memcpy(weights + first * PANEL, quads, sizeof quads);
    }
}

#pragma STDC FP_CONTRACT ON
