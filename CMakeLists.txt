cmake_minimum_required(VERSION 3.25)
project(jagged VERSION 0.1.0 LANGUAGES CXX)

option(JAGGED_BUILD_TESTS "Build the tests" OFF)
option(JAGGED_BUILD_BENCHMARKS "Build jagged-bench" OFF)
option(JAGGED_BUILD_EXAMPLES "Build the examples" OFF)
option(JAGGED_BUILD_PYTHON "Build the Python module" OFF)
option(JAGGED_HOPPER_KERNELS "Use wgmma on sm_90; check it with make gpu-check first" OFF)
option(JAGGED_SOURCE_LINES "Compile code that links the library with -g1, for traces" ON)
set(JAGGED_CUDA AUTO CACHE STRING "ON, OFF, AUTO (on if nvcc is found), or EMULATED for the tests")
set(JAGGED_OMITTED_SIMD 0 CACHE STRING "Highway targets not to compile, such as HWY_SSE4|HWY_SSSE3")

set(CMAKE_CXX_EXTENSIONS OFF)
if(PROJECT_IS_TOP_LEVEL)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra>")
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release)
  endif()
endif()

# Before any folder with tests, and cmake/cuda.cmake may add the emulator's.
if(JAGGED_BUILD_TESTS)
  enable_testing()
endif()

find_package(Eigen3 REQUIRED NO_MODULE)
find_package(fmt 9 REQUIRED)
find_package(hwy 1.0.3 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(Threads REQUIRED)
# It turns a trace's addresses into source lines, and comes with GCC.
find_library(BACKTRACE_LIBRARY backtrace HINTS ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES} REQUIRED)
cmake_path(GET BACKTRACE_LIBRARY PARENT_PATH backtrace_folder)
find_file(BACKTRACE_HEADER backtrace.h HINTS ${backtrace_folder}/include REQUIRED)

# What the library's sources need, and with them the tests that look inside it.
add_library(jagged_internals INTERFACE)
target_include_directories(jagged_internals INTERFACE ${PROJECT_SOURCE_DIR})
target_link_libraries(jagged_internals INTERFACE
  Eigen3::Eigen fmt::fmt hwy::hwy nlohmann_json::nlohmann_json Threads::Threads)
# The kernels keep arrays of vectors, which sizeless types do not allow; Arm uses NEON.
target_compile_definitions(jagged_internals INTERFACE
  "HWY_DISABLED_TARGETS=(HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV|${JAGGED_OMITTED_SIMD})")

file(GLOB_RECURSE jagged_sources CONFIGURE_DEPENDS src/*.cpp kernels/*.cpp)
list(FILTER jagged_sources EXCLUDE REGEX "/(src|kernels)/cuda/[a-z0-9_/]+\\.cpp$")
add_library(jagged ${jagged_sources})
add_library(jagged::jagged ALIAS jagged)
target_include_directories(jagged PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_compile_features(jagged PUBLIC cxx_std_20)
target_link_libraries(jagged PRIVATE jagged_internals ${BACKTRACE_LIBRARY})
# By its path, since GCC's other headers in that folder would confuse another compiler.
target_compile_definitions(jagged PRIVATE
  "$<$<COMPILE_LANGUAGE:CXX>:JAGGED_BACKTRACE_HEADER=\"${BACKTRACE_HEADER}\">")
set_target_properties(jagged PROPERTIES POSITION_INDEPENDENT_CODE ON)
# Batch invariance: the compiler may not fuse a multiply and an add in one loop and not in another.
target_compile_options(jagged PRIVATE
  "$<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off;-fno-semantic-interposition>")
# A trace finds its source lines in the line tables of the code that calls the library.
if(JAGGED_SOURCE_LINES AND NOT CMAKE_CXX_FLAGS MATCHES "(^| )-g")
  target_compile_options(jagged INTERFACE
    "$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<NOT:$<CONFIG:Debug,RelWithDebInfo>>>:-g1>")
endif()
include(cmake/unity.cmake)
include(cmake/cuda.cmake)
compile_by_folder(jagged)

# GCC 12 vectorises the scalar target's tiles into loads that run past the end of the values.
set_source_files_properties(
  kernels/cpu/attention/task.cpp kernels/cpu/attention_backward/backward.cpp
  PROPERTIES COMPILE_OPTIONS -fno-tree-vectorize)

if(JAGGED_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(JAGGED_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
if(JAGGED_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(JAGGED_BUILD_TESTS)
  add_subdirectory(tests)
endif()
