find_package(benchmark REQUIRED)
find_package(CLI11 REQUIRED)

# The workloads are compiled in, so that the program runs from anywhere.
file(READ micro/workloads.json workloads_json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS micro/workloads.json)
file(CONFIGURE OUTPUT workloads_json.h @ONLY CONTENT
  "#pragma once\ninline constexpr char kWorkloadsJson[] = R\"json(@workloads_json@)json\";\n")

add_library(jagged_workloads STATIC micro/lengths_file.cpp micro/workload.cpp)
target_compile_features(jagged_workloads PUBLIC cxx_std_20)
target_include_directories(jagged_workloads PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(jagged_workloads SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(jagged_workloads PRIVATE fmt::fmt nlohmann_json::nlohmann_json)

# Shared, so that the comparison can load it.
add_library(jagged_ceilings SHARED micro/ceilings.cpp)
target_compile_features(jagged_ceilings PRIVATE cxx_std_20)
target_include_directories(jagged_ceilings PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(jagged_ceilings PRIVATE jagged_internals)

file(GLOB benchmark_sources CONFIGURE_DEPENDS micro/*benchmarks.cpp)
list(FILTER benchmark_sources EXCLUDE REGEX "/bert_benchmarks\\.cpp$")
add_executable(jagged-bench micro/main.cpp micro/support.cpp ${benchmark_sources})
target_link_libraries(jagged-bench PRIVATE jagged jagged_workloads benchmark::benchmark CLI11::CLI11)
target_compile_definitions(jagged-bench PRIVATE JAGGED_VERSION="${PROJECT_VERSION}")
if(TARGET jagged_models)
  target_sources(jagged-bench PRIVATE micro/bert_benchmarks.cpp)
  target_link_libraries(jagged-bench PRIVATE jagged_models)
  target_compile_definitions(jagged-bench PRIVATE JAGGED_WITH_MODELS)

  add_executable(jagged-encoder-timer compare/encoder_timer.cpp)
  target_link_libraries(jagged-encoder-timer PRIVATE jagged_models)
endif()
compile_by_folder(jagged-bench)
if(TARGET jagged_cuda_runtime AND NOT JAGGED_CUDA STREQUAL "EMULATED")
  target_sources(jagged-bench PRIVATE micro/stopwatch.cpp)
  target_link_libraries(jagged-bench PRIVATE jagged_cuda_runtime)
else()
  target_sources(jagged-bench PRIVATE micro/stopwatch_absent.cpp)
endif()
