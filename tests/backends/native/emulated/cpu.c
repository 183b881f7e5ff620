// Stands in for csrc/cpu.c, and offers every x86 kernel.
#include "kernel.h"

extern const Kernel plain, avx2, avx_vnni, avx512_vnni;

EXPORT const Kernel *sayso_kernel(unsigned index) {
    const Kernel *all[] = {&avx512_vnni, &avx_vnni, &avx2, &plain, 0};
    return all[index];
}
