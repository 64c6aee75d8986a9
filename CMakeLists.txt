cmake_minimum_required(VERSION 3.21)

# Microsoft's compiler has no vector extension. Visual Studio's generators take their compiler from
# the toolset, which pyproject.toml chooses; the others are told here.
if(CMAKE_HOST_WIN32 AND NOT CMAKE_GENERATOR MATCHES "Visual Studio" AND NOT DEFINED ENV{CXX})
  find_program(CMAKE_CXX_COMPILER clang-cl HINTS "$ENV{VCINSTALLDIR}/Tools/Llvm/x64/bin")
endif()
project(samebits LANGUAGES CXX)

if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  message(FATAL_ERROR "samebits needs GCC or Clang: its kernels use their vector extension. "
                      "On Windows, add 'C++ Clang tools for Windows' to Visual Studio.")
endif()
if(WIN32 AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  message(FATAL_ERROR "samebits needs Clang on Windows, where GCC misaligns vectors on the stack")
endif()

option(SAMEBITS_WERROR "Treat warnings as errors" OFF)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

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

# Contraction would fuse a product and a sum on some processors only.
set(common_flags -ffp-contract=off -fno-math-errno -Wall -Wextra -Wno-psabi)
if(SAMEBITS_WERROR)
  list(APPEND common_flags -Werror)
endif()

file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS csrc/cpu/*.cpp)
file(GLOB_RECURSE binding_sources CONFIGURE_DEPENDS csrc/python/*.cpp)

# AMX needs an assembler that knows it, and Linux's way of asking for its registers.
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  include(CheckCXXSourceCompiles)
  check_cxx_source_compiles("int main() { asm(\"tdpbssd %tmm2, %tmm1, %tmm0\"); }" SAMEBITS_AMX)
endif()
if(SAMEBITS_AMX)
  set_source_files_properties(csrc/cpu/matmul/residues/tiles.cpp PROPERTIES
                              COMPILE_DEFINITIONS SAMEBITS_AMX)
endif()

foreach(isa IN LISTS SAMEBITS_ISAS)
  set(module _${isa})
  set(flags ${flags_${isa}} ${common_flags})
  if(MSVC)
    list(TRANSFORM flags PREPEND /clang:)
  endif()

  # The kernels see no Python header, so a compiler cache serves them to every Python version.
  add_library(kernels_${isa} OBJECT ${kernel_sources})
  set_target_properties(kernels_${isa} PROPERTIES POSITION_INDEPENDENT_CODE ON
                        CXX_VISIBILITY_PRESET hidden)
  target_include_directories(kernels_${isa} PUBLIC csrc)
  target_compile_options(kernels_${isa} PUBLIC ${flags})
  if(NOT MSVC)
    target_compile_options(kernels_${isa} PRIVATE -fno-stack-protector)
  endif()

  nanobind_add_module(${module} NOMINSIZE NB_SUPPRESS_WARNINGS ${binding_sources})
  target_compile_definitions(${module} PRIVATE SAMEBITS_MODULE=${module})
  target_link_libraries(${module} PRIVATE kernels_${isa})
  install(TARGETS ${module} LIBRARY DESTINATION samebits/primitives/cpu)
endforeach()

# NVRTC compiles these on the user's machine.
install(DIRECTORY csrc/arithmetic csrc/cuda DESTINATION samebits/primitives/cuda/include)
