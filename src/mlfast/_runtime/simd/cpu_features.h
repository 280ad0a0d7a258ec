/* The best instruction set that both the processor and the operating system support. */
#include "dispatch.h"

#if defined(_MSC_VER) && defined(_M_X64) /* MinGW defines _M_X64 too */
#include <intrin.h>
#define BASELINE_NAME "sse2"

static int best_isa(void) {
    int basic[4], extended[4];
    __cpuid(basic, 0);
    if (basic[0] < 7) return BASELINE;
    __cpuid(basic, 1);
    __cpuidex(extended, 7, 0);
    const unsigned fma_osxsave_avx = 1u << 12 | 1u << 27 | 1u << 28;
    /* /arch:AVX2 may also emit BMI, and /arch:AVX512 the CD, BW and VL subsets. */
    const unsigned avx2_bmi = 1u << 3 | 1u << 5 | 1u << 8;
    const unsigned avx512 = 1u << 16 | 1u << 17 | 1u << 28 | 1u << 30 | 1u << 31;
    if ((basic[2] & fma_osxsave_avx) != fma_osxsave_avx) return BASELINE;
    const unsigned long long saved_registers = _xgetbv(0);
    if ((saved_registers & 0x06) != 0x06 || (extended[1] & avx2_bmi) != avx2_bmi) return BASELINE;
    return (saved_registers & 0xe0) == 0xe0 && (extended[1] & avx512) == avx512 ? AVX512 : AVX2;
}

static int has_vnni(void) {
    int extended[4];
    __cpuidex(extended, 7, 0);
    return extended[2] >> 11 & 1;
}

#elif defined(__x86_64__)
#define BASELINE_NAME "sse2"

/* The builtin checks XGETBV as well as CPUID. */
static int best_isa(void) {
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return BASELINE;
    return __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") ? AVX512 : AVX2;
}

static int has_vnni(void) { return __builtin_cpu_supports("avx512vnni") != 0; }

#else
#define BASELINE_NAME "neon"

static int best_isa(void) { return BASELINE; }
static int has_vnni(void) { return 0; }
#endif

#define TEXT_OF(token) #token
#define VALUE_TEXT(macro) TEXT_OF(macro)
#if defined(__clang__)
#define COMPILER_NAME "Clang " __clang_version__
#elif defined(_MSC_VER)
#define COMPILER_NAME "MSVC " VALUE_TEXT(_MSC_FULL_VER)
#else
#define COMPILER_NAME "GCC " __VERSION__
#endif
