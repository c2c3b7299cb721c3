#include "team.h"

#include <stdlib.h>
#include <string.h>

#ifdef _OPENMP
#include <omp.h>
static double now(void) { return omp_get_wtime(); }
static int thread_number(void) { return omp_get_thread_num(); }
int openmp_threads(void) { return omp_get_max_threads(); }
#else
#include <time.h>
static double now(void) { return (double)clock() / CLOCKS_PER_SEC; }
static int thread_number(void) { return 0; }
int openmp_threads(void) { return 0; }
#endif

#define POLL_SECONDS 0.05
/* Waking a thread on a free core costs about as much as this many multiply-adds. */
#define WORK_PER_THREAD 1e5
/* A rough speed of one thread, which turns a measured wait into such a cost. */
#define WORK_PER_SECOND 1e10
/* A wait counts for so many times its length, so that trying again takes only a small share of the time. */
#define WAIT_MEMORY 30

/* When other programs use the cores, a thread can start milliseconds late, and OpenMP's idle threads spin
 * while they wait for it. So the latest wait is taken as the cost of a thread, and small kernels then run on
 * fewer. Unlike OMP_WAIT_POLICY, this does not reach other libraries that share the OpenMP runtime. */
static _Atomic double wait_seconds, wait_expires;

static double work_per_thread(double time)
{
    double measured = time < wait_expires ? wait_seconds * WORK_PER_SECOND : 0;
    return measured > WORK_PER_THREAD ? measured : WORK_PER_THREAD;
}

static void record_wait(double start, double seconds)
{
    double expires = start + WAIT_MEMORY * seconds;
    if (expires > wait_expires) {
        wait_seconds = seconds;
        wait_expires = expires;
    }
}

void team_fail(Team *team, int status)
{
    /* An interrupt leaves a Python exception pending, so it outranks other failures. */
    int expected = STATUS_OK;
    if (status == STATUS_INTERRUPTED)
        __atomic_store_n(&team->status, status, __ATOMIC_RELAXED);
    else
        __atomic_compare_exchange_n(&team->status, &expected, status, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}

int team_stopped(Team *team)
{
    if (__atomic_load_n(&team->status, __ATOMIC_RELAXED) != STATUS_OK)
        return 1;
    if (!team->interrupted || thread_number() != 0)
        return 0;
    double time = now();
    if (time < team->next_poll)
        return 0;
    /* The first call only starts the clock, so that short kernels never take the GIL. */
    int stop = team->next_poll > 0 && team->interrupted();
    team->next_poll = time + POLL_SECONDS;
    if (stop)
        team_fail(team, STATUS_INTERRUPTED);
    return stop;
}

void *allocate(Team *team, size_t bytes)
{
    char *block = malloc(bytes + 64);
    if (!block) {
        team_fail(team, STATUS_NO_MEMORY);
        return NULL;
    }
    unsigned char shift = 64 - (uintptr_t)block % 64;
    block[shift - 1] = (char)shift;
    return block + shift;
}

void release(void *memory)
{
    if (memory)
        free((char *)memory - ((unsigned char *)memory)[-1]);
}

idx one_item(void *context, idx job)
{
    (void)context, (void)job;
    return 1;
}

void run_items(Team *team, void *context, idx n_jobs, CountFunction count, ItemFunction function,
               size_t scratch_bytes, double work)
{
    if (team->status != STATUS_OK)
        return;
    idx *first = allocate(team, (n_jobs + 1) * sizeof(idx));
    if (!first)
        return;
    first[0] = 0;
    for (idx job = 0; job < n_jobs; job++)
        first[job + 1] = first[job] + count(context, job);
    idx total = first[n_jobs], next = 0;
    double start = now();
    int threads = (int)larger(1, smaller(smaller(team->threads, total), (idx)(work / work_per_thread(start))));

#pragma omp parallel num_threads(threads) if (threads > 1)
    {
        if (threads > 1)
            record_wait(start, now() - start);
        void *scratch = allocate(team, scratch_bytes);
        if (scratch)
            memset(scratch, 0, scratch_bytes);
        idx job = 0, item;
        while (!team_stopped(team) && (item = __atomic_fetch_add(&next, 1, __ATOMIC_RELAXED)) < total) {
            while (item >= first[job + 1])
                job++;
            function(team, context, job, item - first[job], scratch);
        }
        release(scratch);
    }
    release(first);
}
