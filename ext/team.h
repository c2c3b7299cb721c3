/* Running numbered work items on OpenMP threads, with scratch memory and a way to stop.
 *
 * Every kernel cuts its work into items that own their outputs, and merges sums in item order.
 * That is why results have the same bits on any number of threads.
 */
#ifndef MTLMNN_TEAM_H
#define MTLMNN_TEAM_H

#include <stddef.h>
#include <stdint.h>

typedef ptrdiff_t idx;

enum { STATUS_OK, STATUS_NO_MEMORY, STATUS_INTERRUPTED, STATUS_TOO_MANY_PAIRS };

typedef struct {
    int threads;
    int status;                /* the first failure; later items and later stages are skipped */
    int (*interrupted)(void);  /* polled now and then, on the calling thread only; may be NULL */
    double next_poll;
} Team;

/* Item `item` of job `job`. The scratch is the thread's own, aligned, and zeroed once. */
typedef void (*ItemFunction)(Team *team, void *context, idx job, idx item, void *scratch);
typedef idx (*CountFunction)(void *context, idx job);

/* Runs all items of all jobs in one parallel region. `work` is a rough count of multiply-adds. */
void run_items(Team *team, void *context, idx n_jobs, CountFunction count, ItemFunction function,
               size_t scratch_bytes, double work);
idx one_item(void *context, idx job);

int team_stopped(Team *team);
void team_fail(Team *team, int status);
int openmp_threads(void); /* 0 when built without OpenMP */

/* 64-byte aligned and not zeroed. On failure the team's status is set and NULL returned. */
void *allocate(Team *team, size_t bytes);
void release(void *memory);

static inline idx smaller(idx a, idx b) { return a < b ? a : b; }
static inline idx larger(idx a, idx b) { return a > b ? a : b; }
static inline idx parts_of(idx n, idx size) { return (n + size - 1) / size; }
static inline idx round_up(idx n, idx size) { return parts_of(n, size) * size; }

/* The next part of `memory`, of which so much is `used`. Without memory it only counts. */
static inline void *carve(char *memory, idx *used, idx bytes)
{
    *used += round_up(bytes, 64);
    return memory ? memory + *used - round_up(bytes, 64) : NULL;
}

#endif
