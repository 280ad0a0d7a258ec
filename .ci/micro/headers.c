/* Uses the headers that only Cython modules include, so that their branches get compiled too. */
#include "atomics.h"
#include "cpu_features.h"

static THREAD_LOCAL atomic_word word;

const char *const names[] = {BASELINE_NAME, COMPILER_NAME};

long long use_everything(void) {
    spin_pause();
    word_add(&word, best_isa() + has_vnni());
    word_swap(&word, 1);
    return word_load(&word);
}
