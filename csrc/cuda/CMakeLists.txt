# libweaver_cuda.so. A project of its own, so that its failure cannot fail the CPU library's build.
cmake_minimum_required(VERSION 3.24)

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)  # machine code for both, and PTX for later cards
endif()
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
project(weaver_cuda LANGUAGES CUDA)

add_library(weaver_cuda SHARED entry.cu gathered.cu prepare.cu temporal_gradients.cu tiled.cu)
target_include_directories(weaver_cuda PRIVATE hardware)
set_target_properties(
  weaver_cuda
  PROPERTIES CUDA_STANDARD 17
             CUDA_STANDARD_REQUIRED ON
             CUDA_RUNTIME_LIBRARY Static
             CUDA_VISIBILITY_PRESET hidden
             VISIBILITY_INLINES_HIDDEN ON)
# The static runtime's symbols stay private, so that it never mixes with torch's.
target_link_options(weaver_cuda PRIVATE "LINKER:--exclude-libs,ALL" "LINKER:--no-undefined")
