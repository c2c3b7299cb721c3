#include "tree.h"

#include <math.h>
#include <string.h>

#include "select.h"

/* A range of fewer leaves is sorted by one thread. */
#define SHARED_LEAVES 32
#define SPREAD_SAMPLE 24

typedef struct {
    idx begin, end;
} Leaves;

static idx segment_of(const Tree *tree, idx leaf)
{
    idx low = 0, high = tree->n_segments;
    while (high - low > 1) {
        idx middle = (low + high) / 2;
        *(tree->first_leaf[middle] <= leaf ? &low : &high) = middle;
    }
    return low;
}

/* Where two or more leaves part: at the boundary of segments nearest their middle, or else at that middle. */
static idx split(const Tree *tree, Leaves leaves)
{
    idx middle = (leaves.begin + leaves.end + 1) / 2;
    const idx *around = tree->first_leaf + segment_of(tree, middle);
    int before = around[0] > leaves.begin, after = around[1] < leaves.end;
    if (before && (!after || middle - around[0] <= around[1] - middle))
        return around[0];
    return after ? around[1] : middle;
}

static idx count_leaves(Leaves leaves) { return leaves.end - leaves.begin; }

/* The upper nodes get the fewer children, since a visit costs the same for any number. */
static idx find_children(const Tree *tree, Leaves leaves, Leaves *children)
{
    idx most = 1, count = count_leaves(leaves) > 0;
    while (most * FANOUT < count_leaves(leaves))
        most *= FANOUT;
    for (children[0] = leaves; count > 0 && count < FANOUT; count++) {
        idx widest = 0;
        for (idx c = 1; c < count; c++)
            widest = count_leaves(children[c]) > count_leaves(children[widest]) ? c : widest;
        if (count_leaves(children[widest]) <= most)
            break;
        memmove(children + widest + 1, children + widest, (count - widest) * sizeof(Leaves));
        children[widest].end = children[widest + 1].begin = split(tree, children[widest]);
    }
    return count;
}

/* Only counts the nodes while the tree has no room for them. */
static idx add_node(Tree *tree, Leaves leaves, idx place, idx depth)
{
    Leaves children[FANOUT];
    idx number = tree->n_nodes++, count = find_children(tree, leaves, children);
    Node node = {.place = (int32_t)place};
    tree->depth = larger(tree->depth, depth + 1);
    for (idx c = 0; c < FANOUT; c++) {
        node.first[c] = INT32_MAX, node.last[c] = -1;
        if (c >= count)
            continue;
        int is_leaf = count_leaves(children[c]) == 1;
        node.child[c] = (int32_t)(is_leaf ? ~children[c].begin : add_node(tree, children[c], number * FANOUT + c, depth + 1));
        if (is_leaf && tree->nodes)
            tree->leaf_place[children[c].begin] = (int32_t)(number * FANOUT + c);
    }
    if (tree->nodes)
        tree->nodes[number] = node;
    return number;
}

int tree_open(Team *team, Tree *tree)
{
    const idx *start = tree->segment_start;
    if (!(tree->first_leaf = allocate(team, (tree->n_segments + 1) * sizeof(idx))))
        return 0;
    tree->first_leaf[0] = 0;
    for (idx s = 0; s < tree->n_segments; s++)
        tree->first_leaf[s + 1] = tree->first_leaf[s] + parts_of(start[s + 1] - start[s], LEAF_ROWS);
    Leaves all = {0, tree->n_leaves = tree->first_leaf[tree->n_segments]};
    add_node(tree, all, -1, 0);

    size_t box_bytes = tree->n_nodes * tree->columns * 2 * FANOUT * sizeof(float);
    tree->position = allocate(team, tree->n_leaves * LEAF_ROWS * sizeof(int32_t));
    tree->leaf_place = allocate(team, tree->n_leaves * sizeof(int32_t));
    tree->nodes = allocate(team, tree->n_nodes * sizeof(Node));
    tree->boxes = allocate(team, box_bytes);
    if (!tree->position || !tree->leaf_place || !tree->nodes || !tree->boxes)
        return 0;
    memset(tree->boxes, 0, box_bytes);
    tree->n_nodes = 0;
    add_node(tree, all, -1, 0);
    for (idx s = 0; s < tree->n_segments; s++) {
        int32_t *slots = tree->position + tree->first_leaf[s] * LEAF_ROWS;
        for (idx i = 0, n = start[s + 1] - start[s]; i < round_up(n, LEAF_ROWS); i++)
            slots[i] = i < n ? (int32_t)(start[s] + i) : -1;
    }
    return 1;
}

void tree_close(Tree *tree)
{
    release(tree->first_leaf);
    release(tree->position);
    release(tree->leaf_place);
    release(tree->nodes);
    release(tree->boxes);
}

/* By the mean absolute deviation of a sample, which a few far rows sway less than they would a variance. */
static idx widest_column(const float *keys, idx columns, const int32_t *position, idx n)
{
    float mean[BOX_COLUMNS] = {0}, spread[BOX_COLUMNS] = {0};
    const float *sample[SPREAD_SAMPLE];
    for (idx i = 0; i < SPREAD_SAMPLE; i++) {
        sample[i] = keys + position[i * n / SPREAD_SAMPLE] * columns;
        for (idx c = 0; c < columns; c++)
            mean[c] += sample[i][c];
    }
    for (idx i = 0; i < SPREAD_SAMPLE; i++) {
        for (idx c = 0; c < columns; c++)
            spread[c] += fabsf(SPREAD_SAMPLE * sample[i][c] - mean[c]);
    }
    idx widest = 0;
    for (idx c = 1; c < columns; c++)
        widest = spread[c] > spread[widest] ? c : widest;
    return widest;
}

static void sort_leaves(const Tree *tree, Leaves leaves, int deeply, const float *keys, uint64_t *workspace)
{
    if (count_leaves(leaves) < 2)
        return;
    idx middle = split(tree, leaves), segment = segment_of(tree, leaves.begin), columns = tree->columns;
    if (tree->first_leaf[segment + 1] >= leaves.end) {
        idx n_rows = tree->segment_start[segment + 1] - tree->segment_start[segment];
        idx n = smaller(count_leaves(leaves) * LEAF_ROWS, n_rows - (leaves.begin - tree->first_leaf[segment]) * LEAF_ROWS);
        int32_t *position = tree->position + leaves.begin * LEAF_ROWS;
        uint64_t *values = workspace + leaves.begin * LEAF_ROWS;
        const float *column = keys + widest_column(keys, columns, position, n);
        for (idx i = 0; i < n; i++)
            values[i] = keyed_row(column[position[i] * columns], position[i]);
        select_least(values, n, (middle - leaves.begin) * LEAF_ROWS);
        for (idx i = 0; i < n; i++)
            position[i] = row_of(values[i]);
    }
    if (deeply) {
        sort_leaves(tree, (Leaves){leaves.begin, middle}, 1, keys, workspace);
        sort_leaves(tree, (Leaves){middle, leaves.end}, 1, keys, workspace);
    }
}

static idx last_level(const Tree *tree)
{
    idx level = 0;
    while (level + 1 < SORT_LEVELS && tree->n_leaves >> level >= SHARED_LEAVES)
        level++;
    return level;
}

idx tree_sort_items(const Tree *tree, idx level) { return tree->columns && level <= last_level(tree) ? 1 << level : 0; }

void tree_sort(const Tree *tree, idx level, idx item, const float *keys, uint64_t *workspace)
{
    Leaves leaves = {0, tree->n_leaves};
    for (idx bit = level; bit-- > 0;) {
        if (count_leaves(leaves) < 2)
            return;
        *(item >> bit & 1 ? &leaves.begin : &leaves.end) = split(tree, leaves);
    }
    sort_leaves(tree, leaves, level == last_level(tree), keys, workspace);
}

static void set_child(const Tree *tree, idx place, const float *low, const float *high, int32_t first, int32_t last)
{
    float *box = boxes_of(tree, place / FANOUT) + place % FANOUT;
    for (idx c = 0; c < tree->columns; c++)
        box[2 * c * FANOUT] = low[c], box[(2 * c + 1) * FANOUT] = high[c];
    tree->nodes[place / FANOUT].first[place % FANOUT] = first;
    tree->nodes[place / FANOUT].last[place % FANOUT] = last;
}

void tree_set_box(const Tree *tree, idx leaf, const float *low, const float *high)
{
    const int32_t *position = tree->position + leaf * LEAF_ROWS;
    idx first = INT32_MAX, last = -1;
    for (idx i = 0; i < LEAF_ROWS && position[i] >= 0; i++)
        first = smaller(first, position[i]), last = larger(last, position[i]);
    set_child(tree, tree->leaf_place[leaf], low, high, (int32_t)first, (int32_t)last);
}

void tree_close_boxes(const Tree *tree)
{
    for (idx number = tree->n_nodes - 1; number > 0; number--) { /* children come after their parent */
        const Node *node = tree->nodes + number;
        const float *boxes = boxes_of(tree, number);
        float low[BOX_COLUMNS], high[BOX_COLUMNS];
        idx first = INT32_MAX, last = -1;
        for (idx i = 0; i < FANOUT && node->last[i] >= 0; i++) {
            first = smaller(first, node->first[i]), last = larger(last, node->last[i]);
            for (idx c = 0; c < tree->columns; c++) {
                float from = boxes[2 * c * FANOUT + i], to = boxes[(2 * c + 1) * FANOUT + i];
                low[c] = i && low[c] < from ? low[c] : from;
                high[c] = i && high[c] > to ? high[c] : to;
            }
        }
        set_child(tree, node->place, low, high, (int32_t)first, (int32_t)last);
    }
}
