#include "../simd.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define BUILD avx512
#define TARGET "avx512f,avx512dq,avx512vl,avx2,fma"
#define VECTOR_BYTES 64
#define BLOCK_ROWS 8
#define SIGN_BITS(v) _mm512_movepi32_mask((__m512i)(v))
#define FLOAT_MIN _mm512_min_ps
#define FLOAT_MAX _mm512_max_ps
#include "build.h"
#endif
