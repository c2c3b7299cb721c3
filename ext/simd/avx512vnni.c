#include "../simd.h"

#if defined(__x86_64__)
#define BUILD avx512vnni
#define TARGET "avx512f,avx512dq,avx512vl,avx512vnni,avx2,fma"
#define BYTE_LEVELS 127
#define BYTE_BLOCK_ROWS 8
#define DOT_BYTES(sum, rows, query) ((bits)_mm512_dpbusd_epi32((__m512i)(sum), (__m512i)(rows), (__m512i)(query)))
#define INTEGER_MIN(a, b) ((bits)_mm512_min_epi32((__m512i)(a), (__m512i)(b)))
#include "avx512.h"
#endif
