/* Python's timed locks wait in sem_clockwait, which GCC 12's ThreadSanitizer does not intercept. It
 * would miss that a successful wait follows a sem_post. Preloading this tells it so. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sanitizer/tsan_interface.h>
#include <semaphore.h>

int sem_clockwait(sem_t *semaphore, clockid_t clock, const struct timespec *deadline) {
    __typeof__(sem_clockwait) *wait = dlsym(RTLD_NEXT, "sem_clockwait");
    const int status = wait(semaphore, clock, deadline);
    if (status == 0) __tsan_acquire(semaphore);
    return status;
}
