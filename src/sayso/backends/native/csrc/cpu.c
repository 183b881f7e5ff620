// Finds the kernels that this CPU and its operating system can run.
#include <stddef.h>

#include "kernel.h"

extern const Kernel plain, avx2, avx_vnni, avx512_vnni, neon_dotprod;

#if defined(__x86_64__)
#include <cpuid.h>

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

static int fast_kernels(const Kernel **found) {
    enum { SAVES_YMM = 0x06, SAVES_ZMM = 0xe6, AVX_VNNI = 1 << 4 };
    unsigned eax, ebx, ecx, edx, saved;
    if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || !has_all(ecx, bit_OSXSAVE | bit_AVX | bit_FMA)) return 0;
    __asm__("xgetbv" : "=a"(saved), "=d"(edx) : "c"(0)); // the registers that the system saves for a thread
    if (!has_all(saved, SAVES_YMM)) return 0;
    if (!__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) || !has_all(ebx, bit_AVX2)) return 0;

    int count = 0;
    if (has_all(saved, SAVES_ZMM) && has_all(ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL) &&
        has_all(ecx, bit_AVX512VNNI))
        found[count++] = &avx512_vnni;
    if (eax >= 1 && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && has_all(eax, AVX_VNNI))
        found[count++] = &avx_vnni;
    found[count++] = &avx2;
    return count;
}

#elif defined(__aarch64__)
#if defined(__APPLE__)
#include <sys/sysctl.h>

static bool has_dotprod(void) {
    int present = 0;
    size_t size = sizeof present;
    return sysctlbyname("hw.optional.arm.FEAT_DotProd", &present, &size, NULL, 0) == 0 && present;
}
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
