#include "../simd.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define BUILD avx2
#define TARGET "avx2,fma"
#define VECTOR_BYTES 32
#define BLOCK_ROWS 6
#define SIGN_BITS(v) _mm256_movemask_ps((__m256)(v))
#include "build.h"
#endif
