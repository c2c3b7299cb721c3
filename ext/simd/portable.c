/* The compiler's generic vectors alone. -DVECTOR_BYTES=64 checks the AVX-512 width on any CPU. */
#include "../simd.h"

#define BUILD portable
#ifndef VECTOR_BYTES
#define VECTOR_BYTES 16
#endif
#define BLOCK_ROWS (VECTOR_BYTES == 64 ? 8 : 6)
#include "build.h"
