cmake_minimum_required(VERSION 3.24)
project(weaver_cpu LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# The loops are vectorised and unrolled by hand; turning the short ones into library calls only slows them.
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
add_compile_options(-ffp-contract=fast -fno-math-errno -fno-exceptions -fno-rtti -fno-builtin)

# torch's wheels bring GNU OpenMP. Any other runtime would be a second one in the process, which can abort it.
find_package(OpenMP)
if(OpenMP_CXX_FOUND AND "gomp" IN_LIST OpenMP_CXX_LIB_NAMES)
  link_libraries(OpenMP::OpenMP_CXX)
endif()

add_library(weaver_cpu SHARED entry.cpp mask.cpp)
set_target_properties(weaver_cpu PROPERTIES SUFFIX ".so" SKIP_BUILD_RPATH ON)

function(add_level name)
  add_library(level_${name} OBJECT kernels.cpp)
  target_compile_definitions(level_${name} PRIVATE WEAVER_LEVEL_ENTRY=weaver_run_${name})
  target_compile_options(level_${name} PRIVATE ${ARGN})
  target_link_libraries(weaver_cpu PRIVATE level_${name})
endfunction()

add_level(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_compile_definitions(weaver_cpu PRIVATE WEAVER_X86_LEVELS)
  set(avx2 -mavx2 -mfma -mf16c)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  add_level(avx2 ${avx2})
  add_level(avx512 ${avx512})
  add_level(avx512_bf16 ${avx512} -mavx512bf16)
endif()
