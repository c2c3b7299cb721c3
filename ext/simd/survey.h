/* One pass over a float64 row that hashes it and widens each column's range. */

typedef uint64_t words __attribute__((vector_size(VECTOR_BYTES)));

/* The hash is a sum over the cells, so every build gives the same. All three arrays are padded to whole vectors. */
static uint64_t survey(const double *row, idx d, double *low, double *high)
{
    const uint64_t golden = 0x9e3779b97f4a7c15u;
    words column, sum = {0};
    for (idx lane = 0; lane < LANES; lane++)
        column[lane] = lane;
    for (idx c = 0; c < d; c += LANES, column += (uint64_t)LANES) {
        vec value = AT(row + c);
        AT(low + c) = least_double(AT(low + c), value);
        AT(high + c) = greatest_double(AT(high + c), value);
        words mixed = (words)value + (column + 1) * golden;
        for (int round = 0; round < 2; round++)
            mixed = (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93u;
        /* Zeros add nothing, so neither their sign nor the padding counts. */
        sum += (mixed ^ mixed >> 32) & (words)(value != 0);
    }
    uint64_t hash = 0;
    for (idx lane = 0; lane < LANES; lane++)
        hash += sum[lane];
    return hash;
}
