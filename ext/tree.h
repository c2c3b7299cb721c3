/* A k-d order of rows, cut into leaves, under nodes that hold the bounding boxes of their children.
 *
 * Each segment of consecutive rows, such as a class, has leaves of its own. A row's *position* is its number
 * among the rows that were given, and its *slot* is its place in the leaves.
 */
#ifndef MTLMNN_TREE_H
#define MTLMNN_TREE_H

#include "simd.h"

typedef struct {
    const idx *segment_start; /* n_segments + 1 positions */
    idx n_segments;
    idx columns; /* the leading ones that order and bound the rows; with 0, rows stay as they are */

    idx n_leaves, n_nodes, depth;
    idx *first_leaf;     /* of each segment, and the end */
    int32_t *position;   /* of each slot, or -1 after a segment's last row */
    int32_t *leaf_place; /* FANOUT times its node, plus its place among the children */
    Node *nodes;
    float *boxes; /* for each node and column: FANOUT low ends, then as many high ends */
} Tree;

/* Lays out the nodes, with the rows in the order given. Returns 0 if memory ran out. */
int tree_open(Team *team, Tree *tree);
void tree_close(Tree *tree);

/* Sorting goes level by level, and a level's items can run side by side. `keys` has each position's leading
 * columns, and `workspace` a place for each slot. */
#define SORT_LEVELS 7
idx tree_sort_items(const Tree *tree, idx level);
void tree_sort(const Tree *tree, idx level, idx item, const float *keys, uint64_t *workspace);

void tree_set_box(const Tree *tree, idx leaf, const float *low, const float *high);
/* Call once every leaf has its box. */
void tree_close_boxes(const Tree *tree);

static inline float *boxes_of(const Tree *tree, idx node) { return tree->boxes + node * tree->columns * 2 * FANOUT; }

#endif
