// A pool of threads for parallel loops. One thread at a time may use a pool, and takes part in the work.
#pragma once
#include "model.h"

typedef struct Pool Pool;
typedef void Task(const void *job, int64_t item, int thread);

EXPORT Pool *sayso_pool_create(int threads); // NULL if there is no memory
EXPORT void sayso_pool_destroy(Pool *pool);
int pool_threads(const Pool *pool);

// Calls `task` once for each item below `count`, and returns when all are done.
void parallel_for(Pool *pool, Task *task, const void *job, int64_t count);
