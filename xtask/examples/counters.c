/* Two threads count events, each in a counter of its own. The counters share a cache line, unless
 * this is built with -DSHARDED. docs/contention.md walks through it. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

enum { THREADS = 2, BATCHES = 2000, EVENTS = 10000 };

struct counter {
#ifdef SHARDED
    _Alignas(128)
#endif
    atomic_long events;
};

_Alignas(128) struct counter counters[THREADS];

__attribute__((noinline)) void count_batch(struct counter *counter) {
    for (int event = 0; event < EVENTS; event++)
        counter->events++;
}

static void *worker(void *argument) {
    struct counter *counter = argument;
    /* Threads fight only while they run side by side. */
    cpu_set_t cpu = {0};
    CPU_SET(counter - counters, &cpu);
    sched_setaffinity(0, sizeof cpu, &cpu);
    for (int batch = 0; batch < BATCHES; batch++)
        count_batch(counter);
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, worker, &counters[i]);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}
