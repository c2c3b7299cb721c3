/* The tile kernel on bytes, for instruction sets that multiply four of them in the time of one float. */

#ifdef DOT_BYTES
INLINE idx coarse_block(int height, int whole, const bits *panel, idx words, const int32_t *codes, const int32_t *list,
                        idx count, int32_t *out)
{
    const int32_t *code[BYTE_BLOCK_ROWS];
    bits sum[BYTE_BLOCK_ROWS][2], signs = {0};
    UNROLLED for (int r = 0; r < height; r++) {
        code[r] = codes + list[whole ? r : smaller(r, count - 1)] * (CODE_WORDS + words);
        sum[r][0] = panel[0], sum[r][1] = panel[1];
    }
    idx w = 0;
#ifdef DOT_BYTES_TWICE
    for (; w + 2 <= words; w += 2) {
        UNROLLED for (int r = 0; r < height; r++) {
            bits query = code[r][CODE_WORDS + w] - (bits){0}, next = code[r][CODE_WORDS + w + 1] - (bits){0};
            UNROLLED for (int v = 0; v < 2; v++)
                sum[r][v] = DOT_BYTES_TWICE(sum[r][v], panel[2 * w + 2 + v], query, panel[2 * w + 4 + v], next);
        }
    }
#endif
    for (; w < words; w++) {
        UNROLLED for (int r = 0; r < height; r++) {
            bits query = code[r][CODE_WORDS + w] - (bits){0};
            UNROLLED for (int v = 0; v < 2; v++)
                sum[r][v] = DOT_BYTES(sum[r][v], panel[2 * w + 2 + v], query);
        }
    }
    UNROLLED for (int r = 0; r < height; r++)
        signs |= sum[r][0] = INTEGER_MIN(sum[r][0], sum[r][1]) - code[r][CODE_BOUND];
    if (!sign_bits(signs))
        return 0;
    idx kept = 0;
    UNROLLED for (int r = 0; r < height; r++) {
        if (!whole && r >= count)
            break;
        out[kept] = list[r];
        kept += sign_bits(sum[r][0]) != 0;
    }
    return kept;
}

INLINE idx sift_words(const int32_t *panel, idx words, const int32_t *codes, const int32_t *list, idx count, int32_t *out)
{
    idx i = 0, kept = 0;
    for (; i + BYTE_BLOCK_ROWS <= count; i += BYTE_BLOCK_ROWS)
        kept += coarse_block(BYTE_BLOCK_ROWS, 1, (const bits *)panel, words, codes, list + i, count - i, out + kept);
    for (; i < count; i += 4)
        kept += coarse_block(4, 0, (const bits *)panel, words, codes, list + i, count - i, out + kept);
    return kept;
}

/* A loop over so few words would cost as much as its body. */
static idx sift_coarsely(const int32_t *panel, idx words, const int32_t *codes, const int32_t *list, idx count,
                         int32_t *out)
{
    switch (words) {
    case 4: return sift_words(panel, 4, codes, list, count, out);
    case 5: return sift_words(panel, 5, codes, list, count, out);
    case 6: return sift_words(panel, 6, codes, list, count, out);
    case 7: return sift_words(panel, 7, codes, list, count, out);
    case 8: return sift_words(panel, 8, codes, list, count, out);
    }
    return sift_words(panel, words, codes, list, count, out);
}
#else
#define BYTE_LEVELS 0
#define sift_coarsely NULL
#endif
