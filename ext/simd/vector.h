/* Vector types and primitives for one precision. */

typedef real vec __attribute__((vector_size(VECTOR_BYTES), may_alias));
typedef real TYPED(unaligned) __attribute__((vector_size(VECTOR_BYTES), may_alias, aligned(1)));
typedef integer bits __attribute__((vector_size(VECTOR_BYTES)));
typedef real TYPED(quad) __attribute__((vector_size(4 * sizeof(real))));
typedef integer TYPED(quad_bits) __attribute__((vector_size(4 * sizeof(real))));

INLINE vec TYPED(splat)(real value) { return value - (vec){0}; }

INLINE vec TYPED(least)(vec a, vec b)
{
    bits first = (bits)(a < b);
    return (vec)(((bits)a & first) | ((bits)b & ~first));
}

INLINE vec TYPED(greatest)(vec a, vec b)
{
    bits first = (bits)(a > b);
    return (vec)(((bits)a & first) | ((bits)b & ~first));
}

INLINE vec TYPED(positive)(vec a) { return (vec)((bits)a & (bits)(a > 0)); }

/* Four partial sums of a vector's lanes. */
INLINE void TYPED(fold)(vec v, TYPED(quad) *out)
{
    if (LANES == 2) {
        *out = (TYPED(quad)){v[0], v[1], 0, 0};
        return;
    }
    union { vec whole; TYPED(quad) part[4]; } lanes;
    lanes.whole = v;
    *out = lanes.part[0];
    if (LANES >= 8)
        *out += lanes.part[1];
    if (LANES == 16)
        *out += lanes.part[2] + lanes.part[3];
}

INLINE real TYPED(total)(vec v)
{
    TYPED(quad) q;
    TYPED(fold)(v, &q);
    return (q[0] + q[2]) + (q[1] + q[3]);
}

#undef SHUFFLE
#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (TYPED(quad_bits)){__VA_ARGS__})
#endif

/* The totals of four vectors, which share their shuffles. */
INLINE void TYPED(four_totals)(const vec v[4], real *out)
{
    TYPED(quad) q[4];
    UNROLLED for (int i = 0; i < 4; i++)
        TYPED(fold)(v[i], &q[i]);
    TYPED(quad) low = SHUFFLE(q[0], q[1], 0, 1, 4, 5) + SHUFFLE(q[0], q[1], 2, 3, 6, 7);
    TYPED(quad) high = SHUFFLE(q[2], q[3], 0, 1, 4, 5) + SHUFFLE(q[2], q[3], 2, 3, 6, 7);
    TYPED(quad) totals = SHUFFLE(low, high, 0, 2, 4, 6) + SHUFFLE(low, high, 1, 3, 5, 7);
    memcpy(out, &totals, sizeof totals);
}

/* The register block behind every product: sum[r] += a[r, p] * b[p] for p below `depth`. */
INLINE void TYPED(accumulate)(vec sum[BLOCK_ROWS][2], int width, const real *a, idx a_row, idx a_column,
                              const real *b, idx b_row, idx depth)
{
    for (idx p = 0; p < depth; p++, a += a_column, b += b_row) {
        UNROLLED for (int r = 0; r < BLOCK_ROWS; r++) {
            UNROLLED for (int v = 0; v < width; v++)
                sum[r][v] += a[r * a_row] * ((const vec *)b)[v];
        }
    }
}
