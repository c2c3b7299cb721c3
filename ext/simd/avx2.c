#include "../simd.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define BUILD avx2
#define TARGET "avx2,fma"
#define VECTOR_BYTES 32
#define BLOCK_ROWS 6
#define SIGN_BITS(v) _mm256_movemask_ps((__m256)(v))
#define FLOAT_MIN _mm256_min_ps
#define FLOAT_MAX _mm256_max_ps
#include "build.h"
#endif
