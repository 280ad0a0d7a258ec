/* Count how often a timer's signal finds its thread holding the GIL. gil.py builds this. */
#include <signal.h>

int PyGILState_Check(void);

volatile long samples, held;

static void sample(int signal_number) {
    (void)signal_number;
    samples++;
    held += PyGILState_Check();
}

void install(void) {
    struct sigaction action = {0};
    action.sa_handler = sample;
    action.sa_flags = SA_RESTART;
    sigaction(SIGALRM, &action, 0);
}
