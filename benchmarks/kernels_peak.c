// The limits that limits.py compares with: int8 multiplications in registers alone, and reading memory.
// It is compiled with the flags of the kernel in use.
#include <stdint.h>

#define UNROLL _Pragma("GCC unroll 32")

// Each instruction set's fastest exact way to add products of bytes to a sum.
#if defined(__AVX512VNNI__)
#include <immintrin.h>
typedef __m512i Vector;
#define MULTIPLY_ADD(sum, a, b) _mm512_dpbusd_epi32(sum, a, b)
#elif defined(__AVXVNNI__)
#include <immintrin.h>
typedef __m256i Vector;
#define MULTIPLY_ADD(sum, a, b) _mm256_dpbusd_avx_epi32(sum, a, b)
#elif defined(__AVX2__)
#include <immintrin.h>
typedef __m256i Vector;
#define MULTIPLY_ADD(sum, a, b) _mm256_add_epi16(sum, _mm256_maddubs_epi16(a, b))
#define WIDEN(total, sum, ones) _mm256_add_epi32(total, _mm256_madd_epi16(sum, ones))
#else
#include <arm_neon.h>
typedef int32x4_t Vector;
#define MULTIPLY_ADD(sum, a, b) vdotq_s32(sum, vreinterpretq_s8_s32(a), vreinterpretq_s8_s32(b))
#endif

// The compiler must compute the value, and can assume nothing of it afterwards.
#ifdef __aarch64__
#define OPAQUE(value) __asm__ volatile("" : "+w"(value))
#else
#define OPAQUE(value) __asm__ volatile("" : "+v"(value))
#endif

enum { SUMS = 12, STEPS = 8 };

// Returns the number of multiplications. AVX2 widens each 16-bit sum once in 8 steps, as the kernel does.
int64_t multiply(int64_t rounds) {
    Vector sums[SUMS] = {0}, a = {0}, b = {0};
    for (int64_t round = 0; round < rounds; round++) {
        UNROLL for (int step = 0; step < STEPS; step++)
            UNROLL for (int i = 0; i < SUMS; i++) {
                OPAQUE(a);
                sums[i] = MULTIPLY_ADD(sums[i], a, b);
                OPAQUE(sums[i]);
            }
#ifdef WIDEN
        UNROLL for (int i = 0; i < SUMS; i++) {
            OPAQUE(b);
            sums[i] = WIDEN(sums[i], sums[i], b);
            OPAQUE(sums[i]);
        }
#endif
    }
    return rounds * STEPS * SUMS * sizeof(Vector);
}

// Reads the bytes as four streams, which is faster than one. Returns how many it read.
int64_t read_memory(const Vector *memory, int64_t bytes) {
    const int64_t count = bytes / 4 / sizeof(Vector);
    for (int64_t i = 0; i < count; i++)
        UNROLL for (int stream = 0; stream < 4; stream++) {
            Vector loaded = memory[stream * count + i];
            OPAQUE(loaded);
        }
    return 4 * count * sizeof(Vector);
}
