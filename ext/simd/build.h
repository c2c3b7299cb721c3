/* One build of every vector kernel, written in the vector extensions of GCC and Clang.
 *
 * The including file sets BUILD (its name), VECTOR_BYTES and BLOCK_ROWS (the register block is
 * BLOCK_ROWS x 2 vectors), and may set TARGET (instruction sets), SIGN_BITS (one bit a float lane),
 * FLOAT_MIN, FLOAT_MAX and COMPRESS (moves the lanes of a mask to the front).
 * coarse.h needs DOT_BYTES, INTEGER_MIN, BYTE_LEVELS and BYTE_BLOCK_ROWS, and can use DOT_BYTES_TWICE.
 */
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define PRAGMA_TEXT(text) _Pragma(#text)
#define PRAGMA(text) PRAGMA_TEXT(text)
#if defined(TARGET) && defined(__clang__)
PRAGMA(clang attribute push(__attribute__((target(TARGET))), apply_to = function))
#elif defined(TARGET)
PRAGMA(GCC target(TARGET))
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#define JOIN_TEXT(a, b) a##_##b
#define JOIN(a, b) JOIN_TEXT(a, b)
#define QUOTE_TEXT(a) #a
#define QUOTE(a) QUOTE_TEXT(a)

/* Inside the typed headers, `real` is float or double and every name gets its suffix. */
#define TYPED(name) JOIN(name, real)
#define vec TYPED(vec)
#define bits TYPED(bits)
#define LANES ((idx)(VECTOR_BYTES / sizeof(real)))

#define real float
#define integer int32_t
#include "vector.h"
#include "product.h"
#include "pairs.h"
#include "similarity.h"
#include "factor.h"
#include "tile.h"
#include "boxes.h"
#include "coarse.h"
#undef real
#undef integer

#define real double
#define integer int64_t
#include "vector.h"
#include "product.h"
#include "pairs.h"
#include "algebra.h"
#include "rounding.h"
#include "energy.h"
#include "survey.h"
#include "similarity.h"
#include "covariance.h"
#include "factor.h"

#define TYPED_TABLE(type)                                                                                   \
    {sizeof(type), VECTOR_BYTES / sizeof(type), gather_##type, pack_##type, multiply_##type,                 \
     multiply_part_##type, combine_rows_##type, measure_##type,                                             \
     hinge_##type, weigh_##type, laplacian_##type, outer_##type, add_to_##type,                               \
     distance_tile_##type, add_term_##type, update_tile_##type, solve_tile_##type}

const Build JOIN(build, BUILD) = {
    QUOTE(BUILD), BLOCK_ROWS, 2 * VECTOR_BYTES / sizeof(float), BYTE_LEVELS, {TYPED_TABLE(float), TYPED_TABLE(double)},
    reach_children, nearest_child, pick, sift, sift_coarsely, round_query, round_panel, squared_distance, cholesky,
    dots, combine, energies, survey, decay_double, covariance_row,
};

#if defined(TARGET) && defined(__clang__)
#pragma clang attribute pop
#endif
