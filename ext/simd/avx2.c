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
/* Four products must fit 16 bits. */
#define BYTE_LEVELS 63
#define BYTE_BLOCK_ROWS 4
#define HALF_DOTS(rows, query) _mm256_maddubs_epi16((__m256i)(rows), (__m256i)(query))
#define ADD_HALVES(sum, halves) ((sum) + (bits)_mm256_madd_epi16(halves, _mm256_set1_epi16(1)))
#define DOT_BYTES(sum, rows, query) ADD_HALVES(sum, HALF_DOTS(rows, query))
#define DOT_BYTES_TWICE(sum, rows, query, next_rows, next_query) \
    ADD_HALVES(sum, _mm256_add_epi16(HALF_DOTS(rows, query), HALF_DOTS(next_rows, next_query)))
#define INTEGER_MIN(a, b) ((bits)_mm256_min_epi32((__m256i)(a), (__m256i)(b)))
#include "build.h"
#endif
