/* The atomic operations of the thread pool, all sequentially consistent. MSVC has no <stdatomic.h>. */
#ifndef MLFAST_ATOMICS_H
#define MLFAST_ATOMICS_H

typedef volatile long long atomic_word;

#ifdef _MSC_VER
#include <intrin.h>
/* Every write is a full barrier, so a load need only come before what follows it. An interlocked
 * load would write, and spinning workers would fight over its cache line. */
#ifdef _M_ARM64
static __forceinline long long word_load(atomic_word *word) {
    const long long value = __iso_volatile_load64(word);
    __dmb(_ARM64_BARRIER_ISH);
    return value;
}
#define spin_pause() __yield()
#else
#define word_load(word) (*(word)) /* on x86-64, MSVC gives a volatile read that order */
#define spin_pause() _mm_pause()
#endif
#define word_add(word, step) _InterlockedExchangeAdd64(word, step)
#define word_swap(word, value) _InterlockedExchange64(word, value)
#define THREAD_LOCAL __declspec(thread)
#else
#define word_load(word) __atomic_load_n(word, __ATOMIC_SEQ_CST)
#define word_add(word, step) __atomic_fetch_add(word, step, __ATOMIC_SEQ_CST)
#define word_swap(word, value) __atomic_exchange_n(word, value, __ATOMIC_SEQ_CST)
#ifdef __x86_64__
#define spin_pause() __builtin_ia32_pause()
#else
#define spin_pause() __asm__ volatile("yield")
#endif
#define THREAD_LOCAL __thread
#endif

#endif
