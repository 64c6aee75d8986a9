cmake_minimum_required(VERSION 3.21)
project(samebits LANGUAGES CXX)

if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  message(FATAL_ERROR "samebits needs GCC or Clang: its kernels use their vector extension")
endif()

option(SAMEBITS_WERROR "Treat warnings as errors" OFF)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(OpenMP)
if(NOT OpenMP_CXX_FOUND)
  message(WARNING "OpenMP was not found: samebits will give the same bits, on one thread")
endif()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64|ARM64")
  set(SAMEBITS_ISAS baseline neon CACHE STRING "Instruction sets to build")
else()
  set(SAMEBITS_ISAS baseline avx2 avx512 CACHE STRING "Instruction sets to build")
endif()
set(flags_baseline "")
set(flags_neon -DSAMEBITS_NEON)
set(flags_avx2 -mavx2 -mfma -mf16c)
set(flags_avx512 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma -mf16c)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 12 warns about the deliberately undefined vectors in its own AVX-512 header.
  list(APPEND flags_avx512 -Wno-maybe-uninitialized -Wno-uninitialized)
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS csrc/cpu/*.cpp csrc/python/*.cpp)

foreach(isa IN LISTS SAMEBITS_ISAS)
  set(module _${isa})
  nanobind_add_module(${module} NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
  target_include_directories(${module} PRIVATE csrc)
  target_compile_definitions(${module} PRIVATE SAMEBITS_MODULE=${module})
  # Contraction would fuse a product and a sum on some processors only.
  target_compile_options(${module} PRIVATE ${flags_${isa}} -ffp-contract=off -fno-math-errno
                         -Wall -Wextra -Wno-psabi $<$<BOOL:${SAMEBITS_WERROR}>:-Werror>)
  if(OpenMP_CXX_FOUND)
    target_link_libraries(${module} PRIVATE OpenMP::OpenMP_CXX)
  endif()
  install(TARGETS ${module} LIBRARY DESTINATION samebits/primitives/cpu)
endforeach()

# NVRTC compiles these on the user's machine.
install(DIRECTORY csrc/arithmetic csrc/cuda DESTINATION samebits/primitives/cuda/include)
