/* Starting, joining and placing a thread. Python's own calls need the GIL. */
#ifndef MLFAST_OS_THREADS_H
#define MLFAST_OS_THREADS_H

/* Workers run Python code too, so they get the stack of a main thread on Linux and macOS. */
#define STACK_BYTES (8 << 20)

typedef struct {
    void (*run)(void *thread);
    void *handle;
} os_thread;

/* The cores that a thread may run on. Only on Linux does a new thread inherit them. */
#ifdef __linux__
#include <sched.h>
#include <string.h>

typedef cpu_set_t core_mask;

static void read_mask(core_mask *mask) {
    memset(mask, 0, sizeof *mask);
    sched_getaffinity(0, sizeof *mask, mask);
}

/* `own` is what this thread last adopted. If the system refuses, the thread stays where it is. */
static void adopt_mask(core_mask *own, const core_mask *mask) {
    if (memcmp(own, mask, sizeof *mask)) {
        *own = *mask;
        sched_setaffinity(0, sizeof *mask, mask);
    }
}

static int count_mask(const core_mask *mask) { return CPU_COUNT(mask); }
#else
typedef struct {
    char unused;
} core_mask;

static void read_mask(core_mask *mask) {}
static void adopt_mask(core_mask *own, const core_mask *mask) {}
static int count_mask(const core_mask *mask) { return 0; }
#endif

#ifdef _WIN32
#include <process.h>
#include <stdint.h>

static int start_thread(os_thread *thread) {
    return _beginthread(thread->run, 0, thread) != (uintptr_t)-1; /* with python.exe's stack size */
}

static void join_thread(os_thread *thread) {} /* only a fork ends a worker */
#else
#include <pthread.h>

static void *enter_thread(void *argument) {
    os_thread *thread = argument;
    thread->handle = (void *)pthread_self();
    thread->run(thread);
    return NULL;
}

static int start_thread(os_thread *thread) {
    pthread_t handle;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    const int error = pthread_create(&handle, &attributes, enter_thread, thread);
    pthread_attr_destroy(&attributes);
    return !error;
}

static void join_thread(os_thread *thread) { pthread_join((pthread_t)thread->handle, NULL); }
#endif

#endif
