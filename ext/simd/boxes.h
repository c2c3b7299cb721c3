/* Distances from queries to the boxes of a node's children, with a lane for each child. */

#define BOX_VECTORS (FANOUT / LANES)
typedef int32_t unaligned_bits __attribute__((vector_size(VECTOR_BYTES), may_alias, aligned(1)));

INLINE vec add_gap(vec sum, float key, const vec *ends)
{
    vec gap = key - FLOAT_MIN(FLOAT_MAX(splat_float(key), ends[0]), ends[BOX_VECTORS]);
    return sum + gap * gap;
}

INLINE bits in_sight(const Node *node, int v, const int32_t *span)
{
    const bits first = ((const unaligned_bits *)node->first)[v], last = ((const unaligned_bits *)node->last)[v];
    /* By signs, since compilers turn comparisons of wide vectors into slower code. */
    return ((first - span[1]) & ~(last - span[0])) | ((first - span[3]) & ~(last - span[2]));
}

static void reach_children(const Node *node, const float *boxes, idx columns, const Probe *probes, const int32_t *list,
                           idx count, uint32_t *masks, int32_t *n_reaching)
{
    for (int v = 0; v < BOX_VECTORS; v++) {
        const bits child = ((const unaligned_bits *)node->child)[v], leaf = ~child | ~child >> 31;
        bits reaching = {0};
        /* Four queries share the loads, and hide each other's latency. */
        for (idx i = 0; i < count; i += 4) {
            const Probe *probe[4];
            vec sum[4];
            UNROLLED for (int r = 0; r < 4; r++)
                probe[r] = probes + list[smaller(i + r, count - 1)], sum[r] = (vec){0};
            for (idx c = 0; c < columns; c++) {
                UNROLLED for (int r = 0; r < 4; r++)
                    sum[r] = add_gap(sum[r], probe[r]->key[c], (const vec *)boxes + 2 * c * BOX_VECTORS + v);
            }
            UNROLLED for (int r = 0; r < 4; r++) {
                if (i + r >= count)
                    break;
                bits near = (bits)(sum[r] * (1 - 0x1p-18f) - probe[r]->limit);
                bits away = (leaf - probe[r]->home[0]) | ~(leaf - probe[r]->home[1]);
                bits reached = near & away & in_sight(node, v, probe[r]->span);
                masks[i + r] = (v ? masks[i + r] : 0) | sign_bits(reached) << v * LANES;
                reaching -= reached >> 31;
            }
        }
        ((unaligned_bits *)n_reaching)[v] = reaching;
    }
}

static idx nearest_child(const Node *node, const float *boxes, idx columns, const Probe *probe)
{
    /* The last bits of each square give way to the child's number. */
    int32_t ranks[FANOUT], least = INT32_MAX;
    for (int v = 0; v < BOX_VECTORS; v++) {
        vec sum = {0};
        for (idx c = 0; c < columns; c++)
            sum = add_gap(sum, probe->key[c], (const vec *)boxes + 2 * c * BOX_VECTORS + v);
        ((unaligned_bits *)ranks)[v] = ((bits)sum | ~in_sight(node, v, probe->span) >> 31) & (INT32_MAX & -FANOUT);
    }
    for (int32_t c = 0; c < FANOUT; c++)
        least = (ranks[c] | c) < least ? ranks[c] | c : least;
    return least % FANOUT;
}

static idx pick(const int32_t *list, const uint32_t *masks, idx count, idx bit, int32_t *out)
{
    idx i = 0, kept = 0;
#ifdef COMPRESS
    for (; i + LANES <= count; i += LANES) {
        uint32_t chosen = sign_bits(*(const unaligned_bits *)(masks + i) << (31 - (int)bit));
        *(unaligned_bits *)(out + kept) = COMPRESS(chosen, *(const unaligned_bits *)(list + i));
        kept += __builtin_popcount(chosen);
    }
#endif
    for (; i < count; i++) {
        out[kept] = list[i];
        kept += masks[i] >> bit & 1;
    }
    return kept;
}
