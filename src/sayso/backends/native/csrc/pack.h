// Rounds a linear layer's weights to 8 or 4 bits, once, as the model is built.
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

INLINE floats clamped(floats x, float low, float high) {
    x = larger(x, splat(low)); // even for a NaN
    return choose(x < high, x, splat(high));
}

// The whole number by which a group's weights come nearest to the codes from -8 to 7, for each lane. Its sign sends
// the largest weight to the side that has one more code.
INLINE floats choose_step(const floats columns[GROUP][PANEL_VECTORS], int v) {
    floats extreme = {0}, best = splat(1), least = splat(INFINITY);
    for (int i = 0; i < GROUP; i++)
        extreme = choose(columns[i][v] * columns[i][v] > extreme * extreme, columns[i][v], extreme);
    for (float code = 7; code < 9.3f; code += 0.25f) {
        floats step = clamped(extreme / -code, -INT16_MAX, INT16_MAX) + ROUNDER - ROUNDER, error = {0};
        step = choose(step == 0, splat(1), step);
        const floats inverse = 1 / step;
        for (int i = 0; i < GROUP; i++) {
            floats moved = (clamped(columns[i][v] * inverse, -8, 7) + ROUNDER - ROUNDER) * step - columns[i][v];
            error += moved * moved;
        }
        best = choose(error < least, step, best), least = choose(error < least, error, least);
    }
    return best;
}

static void pack_panel(const void *argument, int64_t panel, int thread) {
    typedef int16_t shorts VECTOR(LANES * 2);
    const Packing *job = argument;
    const int64_t inputs = job->inputs, samples = job->samples;
    const int bits = job->group_scales ? 4 : 8, zero = 1 << (bits - 1);
    float *rows = job->rows + panel * PANEL * inputs;
    for (int row = 0; row < PANEL; row++) {
        float *w = rows + row * inputs;
        rotate(w, inputs);
        // An 8-bit weight moves by up to 1, and so a norm of 16 by up to 4.
        float scale = bits == 8 ? choose_scale(w, inputs, INT8_MAX - 1, WEIGHT_NORM - 4, false)
                                : choose_scale(w, inputs, 7 * INT16_MAX, INFINITY, false);
        float inverse = 1 / scale;
        for (int64_t i = 0; i < inputs; i++) w[i] *= inverse;
        job->scales[panel * PANEL + row] = scale / rotation_size(inputs); // undoes the growth from both rotations
    }

    _Alignas(CACHE_LINE) floats errors[MAX_SAMPLES][PANEL_VECTORS] = {0}; // of each sample's outputs, so far
    floats excess[PANEL_VECTORS] = {0}, moved[PANEL_VECTORS];
    for (int64_t first = 0; first < inputs; first += GROUP) {
        const int64_t start = (panel * inputs + first) * PANEL; // in weights
        floats columns[GROUP][PANEL_VECTORS], steps[PANEL_VECTORS], inverses[PANEL_VECTORS];
        uints quads[QUADS][PANEL_VECTORS] = {0};
        for (int row = 0; row < PANEL; row++)
            for (int i = 0; i < GROUP; i++) ((float *)columns[i])[row] = rows[row * inputs + first + i];
        for (int v = 0; v < PANEL_VECTORS; v++) {
            steps[v] = bits == 8 ? splat(1) : choose_step(columns, v), inverses[v] = 1 / steps[v];
            if (bits == 4)
                ((shorts *)(job->group_scales + start / GROUP))[v] =
                    __builtin_convertvector(__builtin_convertvector(steps[v], ints), shorts);
        }
        for (int i = 0; i < GROUP; i++) {
            const int quad = i / 4 * bits / 8, shift = i % 4 * 8 + i / 4 * bits % 8;
            UNROLL for (int v = 0; v < PANEL_VECTORS; v++) {
                floats wanted = columns[i][v] * inverses[v] - clamped(excess[v] * inverses[v], -0.5f, 0.5f);
                floats rounded = clamped(wanted, -zero, zero - 1) + ROUNDER;
                quads[quad][v] |= (((uints)rounded + zero) & (2 * zero - 1)) << shift;
                moved[v] = (rounded - ROUNDER) * steps[v] - columns[i][v];
            }
            if (samples && first + i + 1 < inputs) feed_back(job->feedback + first + i, samples, moved, errors, excess);
        }
        memcpy(job->weights + start * bits / 8, quads, sizeof quads * bits / 8);
    }
}

#pragma STDC FP_CONTRACT ON
