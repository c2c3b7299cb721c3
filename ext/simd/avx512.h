/* What the two AVX-512 builds share. */
#include <immintrin.h>

#define VECTOR_BYTES 64
#define BLOCK_ROWS 8
#define SIGN_BITS(v) _mm512_movepi32_mask((__m512i)(v))
#define FLOAT_MIN _mm512_min_ps
#define FLOAT_MAX _mm512_max_ps
#define COMPRESS(mask, v) ((bits)_mm512_maskz_compress_epi32(mask, (__m512i)(v)))
#include "build.h"
