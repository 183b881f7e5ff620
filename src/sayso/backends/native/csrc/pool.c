// Each thread starts on a contiguous share of a loop, so that it streams through memory, and then steals
// from the others. A loop ends when its items are done, not when every thread has shown up, so a thread
// that the system has descheduled holds nobody up unless it is in the middle of an item.
#include "pool.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "threads.h"

enum { SPIN_MICROSECONDS = 100 }; // bridges the gap between two loops, but not that between two passes

// A counter that threads can wait on.
typedef struct {
    _Atomic int64_t count;
    atomic_int sleepers;
    Mutex mutex;
    Condition changed;
} Event;

typedef struct {
    Pool *pool;
    Thread thread;
    _Atomic int64_t unclaimed; // how many items of its share, which ends at `end`, nobody has taken
    int64_t end;
    char padding[128]; // keeps the workers on different cache lines
} Worker;

struct Pool {
    Task *task;
    const void *job;
    int threads;
    atomic_bool stopping;
    Event started;  // counts loops
    Event finished; // counts items
    Worker workers[];
};

static void event_add(Event *event, int64_t amount) {
    event->count += amount;
    if (event->sleepers) {
        mutex_lock(&event->mutex); // a sleeper that missed the new count is waiting by the time this is free
        mutex_unlock(&event->mutex);
        condition_broadcast(&event->changed);
    }
}

static void event_wait(Event *event, int64_t target) {
    for (int64_t deadline = microseconds() + SPIN_MICROSECONDS; microseconds() < deadline; cpu_relax())
        if (event->count >= target) return;
    mutex_lock(&event->mutex);
    event->sleepers++;
    while (event->count < target) condition_wait(&event->changed, &event->mutex);
    event->sleepers--;
    mutex_unlock(&event->mutex);
}

static void run_items(Pool *pool, int thread) {
    int64_t done = 0;
    for (int i = 0; i < pool->threads; i++) {
        Worker *owner = &pool->workers[(thread + i) % pool->threads];
        for (int64_t left = owner->unclaimed; left > 0;) {
            if (!atomic_compare_exchange_weak(&owner->unclaimed, &left, left - 1)) continue;
            // The loop cannot end while an item is claimed, so only now is it safe to read what the loop is.
            pool->task(pool->job, owner->end - left, thread);
            left--, done++;
        }
    }
    if (done) event_add(&pool->finished, done);
}

static THREAD_RESULT work(void *argument) {
    Worker *worker = argument;
    Pool *pool = worker->pool;
    for (int64_t seen = 0;;) {
        event_wait(&pool->started, seen + 1);
        seen = pool->started.count;
        if (pool->stopping) return 0;
        run_items(pool, (int)(worker - pool->workers));
    }
}

void parallel_for(Pool *pool, Task *task, const void *job, int64_t count) {
    if (count == 1) {
        task(job, 0, 0);
        return;
    }
    int64_t target = pool->finished.count + count;
    pool->task = task, pool->job = job;
    for (int i = 0; i < pool->threads; i++) {
        Worker *worker = &pool->workers[i];
        worker->end = count * (i + 1) / pool->threads;
        worker->unclaimed = worker->end - count * i / pool->threads;
    }
    event_add(&pool->started, 1);
    run_items(pool, 0);
    event_wait(&pool->finished, target);
}

int pool_threads(const Pool *pool) { return pool->threads; }

// If the system refuses a thread, the pool makes do with those that it has.
Pool *sayso_pool_create(int threads) {
    Pool *pool = calloc(1, sizeof(Pool) + threads * sizeof(Worker));
    if (!pool) return NULL;
    mutex_init(&pool->started.mutex), condition_init(&pool->started.changed);
    mutex_init(&pool->finished.mutex), condition_init(&pool->finished.changed);
    for (pool->threads = 1; pool->threads < threads; pool->threads++) {
        Worker *worker = &pool->workers[pool->threads];
        worker->pool = pool;
        if (!thread_start(&worker->thread, work, worker)) break;
    }
    return pool;
}

void sayso_pool_destroy(Pool *pool) {
    pool->stopping = true;
    event_add(&pool->started, 1);
    for (int i = 1; i < pool->threads; i++) thread_join(pool->workers[i].thread);
    free(pool);
}
