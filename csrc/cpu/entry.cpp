// The library's C interface. Compiled for the baseline, it picks among the copies of kernels.cpp.
#include "../common/problem.h"
#include "export.h"

extern "C" {
typedef int Level(const WeaverProblem*, int threads);
Level weaver_run_baseline, weaver_run_avx2, weaver_run_avx512, weaver_run_avx512_bf16;
}

#ifdef WEAVER_X86_LEVELS
static Level* const kLevels[] = {weaver_run_baseline, weaver_run_avx2, weaver_run_avx512, weaver_run_avx512_bf16};
#else
static Level* const kLevels[] = {weaver_run_baseline};
#endif

// The highest index into kLevels that this processor runs.
WEAVER_EXPORT int weaver_cpu_best_level() {
#ifdef WEAVER_X86_LEVELS
  if (!(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))) return 0;  // these imply F16C
  if (!(__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl")))
    return 1;
  return __builtin_cpu_supports("avx512bf16") ? 3 : 2;
#else
  return 0;
#endif
}

WEAVER_EXPORT int weaver_cpu_has_openmp() {
#ifdef _OPENMP
  return 1;
#else
  return 0;
#endif
}

WEAVER_EXPORT int64_t weaver_interface_bytes() { return WEAVER_INTERFACE_BYTES; }

// Returns 0, or 1 if scratch memory could not be had.
WEAVER_EXPORT int weaver_cpu_run(const void* planned, const void* addresses, int level, int threads) {
  const WeaverProblem problem = weaver_bind(planned, addresses);
  return kLevels[level](&problem, threads);
}
