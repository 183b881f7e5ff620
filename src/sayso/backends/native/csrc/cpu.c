// Finds the kernels that this CPU and its operating system can run.
#include <stddef.h>

#include "kernel.h"

extern const Kernel plain, avx2, avx_vnni, avx512_vnni, neon_dotprod;

#if defined(__x86_64__)
#include <cpuid.h>

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

static int fast_kernels(const Kernel **found) {
    // The compiler may use all of x86-64-v3 in any of these kernels, and all of v4 in the one for AVX-512.
    const unsigned v2 = bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT | bit_CMPXCHG16B;
    const unsigned v3 = bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C | bit_MOVBE;
    const unsigned v4 = bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL;
    enum { SAVES_YMM = 0x06, SAVES_ZMM = 0xe6, AVX_VNNI = 1 << 4, LAHF = 1 << 0, LZCNT = 1 << 5 };
    unsigned eax, ebx, ecx, edx, saved;
    if (!__get_cpuid(0x80000001, &eax, &ebx, &ecx, &edx) || !has_all(ecx, LAHF | LZCNT)) return 0;
    if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || !has_all(ecx, v2 | v3)) return 0;
    __asm__("xgetbv" : "=a"(saved), "=d"(edx) : "c"(0)); // the registers that the system saves for a thread
    if (!has_all(saved, SAVES_YMM)) return 0;
    if (!__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) || !has_all(ebx, bit_AVX2 | bit_BMI | bit_BMI2)) return 0;

    int count = 0;
    if (has_all(saved, SAVES_ZMM) && has_all(ebx, v4) && has_all(ecx, bit_AVX512VNNI)) found[count++] = &avx512_vnni;
    if (eax >= 1 && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && has_all(eax, AVX_VNNI))
        found[count++] = &avx_vnni;
    found[count++] = &avx2;
    return count;
}

#elif defined(__aarch64__)
#if defined(__APPLE__)
static bool has_dotprod(void) { return true; } // all Apple silicon has it
#elif defined(_WIN32)
#include <windows.h>

static bool has_dotprod(void) { return IsProcessorFeaturePresent(PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE); }
#else
#include <sys/auxv.h>

static bool has_dotprod(void) { return getauxval(AT_HWCAP) & 1 << 20; } // HWCAP_ASIMDDP, which old headers lack
#endif

static int fast_kernels(const Kernel **found) {
    found[0] = &neon_dotprod;
    return has_dotprod();
}

#else
static int fast_kernels(const Kernel **found) { return 0; }
#endif

// The kernels by index, fastest first, and then NULL.
EXPORT const Kernel *sayso_kernel(unsigned index) {
    const Kernel *found[4];
    unsigned count = fast_kernels(found);
    found[count++] = &plain;
    return index < count ? found[index] : NULL;
}
