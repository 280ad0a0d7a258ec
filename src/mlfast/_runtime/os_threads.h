/* Starting and joining a thread. Python's own calls need the GIL, and cannot join before 3.13. */
#ifndef MLFAST_OS_THREADS_H
#define MLFAST_OS_THREADS_H

/* Workers run Python code too, so they get the stack of a main thread on Linux and macOS. */
#define STACK_BYTES (8 << 20)

typedef struct {
    void (*run)(void *thread);
    void *handle;
} os_thread;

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
