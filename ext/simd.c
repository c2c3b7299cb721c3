#include "simd.h"

extern const Build build_avx512vnni, build_avx512, build_avx2, build_neon, build_portable;

const Build *runnable_build(int number)
{
    const Build *builds[4];
    int count = 0;
#if defined(__x86_64__)
    /* These also check that the operating system saves the wide registers. */
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl")) {
        if (__builtin_cpu_supports("avx512vnni"))
            builds[count++] = &build_avx512vnni;
        builds[count++] = &build_avx512;
    }
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        builds[count++] = &build_avx2;
#elif defined(__aarch64__)
    builds[count++] = &build_neon;
#endif
    builds[count++] = &build_portable;
    return number < count ? builds[number] : NULL;
}
