// The few thread primitives that the pool needs, on Windows and on POSIX.
#pragma once
#include <stdbool.h>
#include <stdint.h>

#ifdef _WIN32
#define NOMINMAX
#include <windows.h>

typedef HANDLE Thread;
typedef SRWLOCK Mutex;
typedef CONDITION_VARIABLE Condition;
#define THREAD_RESULT DWORD WINAPI
#define thread_start(thread, function, argument) (*(thread) = CreateThread(NULL, 0, function, argument, 0, NULL))
#define thread_join(thread) (WaitForSingleObject(thread, INFINITE), CloseHandle(thread))
#define mutex_init InitializeSRWLock
#define mutex_lock AcquireSRWLockExclusive
#define mutex_unlock ReleaseSRWLockExclusive
#define condition_init InitializeConditionVariable
#define condition_wait(condition, mutex) SleepConditionVariableSRW(condition, mutex, INFINITE, 0)
#define condition_broadcast WakeAllConditionVariable

static inline int64_t microseconds(void) {
    LARGE_INTEGER ticks, frequency;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&frequency);
    return (int64_t)(1e6 * ticks.QuadPart / frequency.QuadPart);
}

#else
#include <pthread.h>
#include <time.h>

typedef pthread_t Thread;
typedef pthread_mutex_t Mutex;
typedef pthread_cond_t Condition;
#define THREAD_RESULT void *
#define thread_start(thread, function, argument) (pthread_create(thread, NULL, function, argument) == 0)
#define thread_join(thread) pthread_join(thread, NULL)
#define mutex_init(mutex) pthread_mutex_init(mutex, NULL)
#define mutex_lock pthread_mutex_lock
#define mutex_unlock pthread_mutex_unlock
#define condition_init(condition) pthread_cond_init(condition, NULL)
#define condition_wait pthread_cond_wait
#define condition_broadcast pthread_cond_broadcast

static inline int64_t microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000) + now.tv_nsec / 1000;
}
#endif

static inline void cpu_relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}
