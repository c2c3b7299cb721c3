#include "../simd.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define BUILD avx512
#define TARGET "avx512f,avx512dq,avx512vl,avx2,fma"
#define VECTOR_BYTES 64
#define BLOCK_ROWS 8
#define SIGN_BITS(v) _mm512_movepi32_mask((__m512i)(v))
#include "build.h"
#endif
