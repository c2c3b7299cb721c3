#include "../simd.h"

#if defined(__x86_64__)
#define BUILD avx512
#define TARGET "avx512f,avx512dq,avx512vl,avx2,fma"
#include "avx512.h"
#endif
