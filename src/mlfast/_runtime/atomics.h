/* The atomic operations of the thread pool, all sequentially consistent. MSVC has no <stdatomic.h>. */
#ifndef MLFAST_ATOMICS_H
#define MLFAST_ATOMICS_H

typedef volatile long long atomic_word;

#ifdef _MSC_VER
#include <intrin.h>
#define word_load(word) _InterlockedOr64(word, 0)
#define word_add(word, step) _InterlockedExchangeAdd64(word, step)
#define word_swap(word, value) _InterlockedExchange64(word, value)
#define word_replace(word, old, value) (_InterlockedCompareExchange64(word, value, old) == (old))
#define spin_pause() _mm_pause()
#define THREAD_LOCAL __declspec(thread)
#else
#define word_load(word) __atomic_load_n(word, __ATOMIC_SEQ_CST)
#define word_add(word, step) __atomic_fetch_add(word, step, __ATOMIC_SEQ_CST)
#define word_swap(word, value) __atomic_exchange_n(word, value, __ATOMIC_SEQ_CST)
#define word_replace(word, old, value) __sync_bool_compare_and_swap(word, old, value)
#ifdef __x86_64__
#define spin_pause() __builtin_ia32_pause()
#else
#define spin_pause() __asm__ volatile("yield")
#endif
#define THREAD_LOCAL __thread
#endif

#endif
