#include "../simd.h"

#if defined(__aarch64__)
#include <arm_neon.h>

#define BUILD neon
#define VECTOR_BYTES 16
#define BLOCK_ROWS 8
#define SIGN_BITS(v) vaddvq_u32(vandq_u32(vcltzq_s32((int32x4_t)(v)), (uint32x4_t){1, 2, 4, 8}))
#define FLOAT_MIN(a, b) ((vec)vminq_f32((float32x4_t)(a), (float32x4_t)(b)))
#define FLOAT_MAX(a, b) ((vec)vmaxq_f32((float32x4_t)(a), (float32x4_t)(b)))
#include "build.h"
#endif
