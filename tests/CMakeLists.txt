find_package(GTest REQUIRED)
include(GoogleTest)

set(JAGGED_TEST_FOLDERS compile core fuzz interop io kernels ops table threads transforms
  CACHE STRING "The folders of tests to build")
list(TRANSFORM JAGGED_TEST_FOLDERS APPEND /*.cpp OUTPUT_VARIABLE patterns)
file(GLOB test_sources CONFIGURE_DEPENDS support/*.cpp ${patterns})
find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)
add_executable(jagged-tests ${test_sources} ../tools/serve/batcher.cpp)
target_include_directories(jagged-tests SYSTEM PRIVATE ${DLPACK_INCLUDE_DIR})
target_link_libraries(jagged-tests PRIVATE jagged jagged_internals GTest::gmock GTest::gtest_main)
# The tests' own code need not be fast, and optimising it would triple the build time.
target_compile_options(jagged-tests PRIVATE -O0)
set_target_properties(jagged-tests PROPERTIES CXX_VISIBILITY_PRESET hidden)
set_source_files_properties(compile/understanding_test.cpp PROPERTIES
  COMPILE_DEFINITIONS JAGGED_SOURCE_LINES=$<BOOL:${JAGGED_SOURCE_LINES}>)
set_source_files_properties(io/released_test.cpp PROPERTIES
  COMPILE_DEFINITIONS "JAGGED_RELEASED_FILES=\"${CMAKE_CURRENT_SOURCE_DIR}/io/released\"")
set_source_files_properties(kernels/int8_tile_test.cpp PROPERTIES
  COMPILE_OPTIONS "-ffp-contract=off;-Wno-psabi")
if(CMAKE_CROSSCOMPILING_EMULATOR)
  target_compile_definitions(jagged-tests PRIVATE JAGGED_UNDER_QEMU)
endif()
if(JAGGED_ONNX)
  target_sources(jagged-tests PRIVATE io/onnx/onnx_test.cpp)
endif()
if(TARGET jagged_cuda_runtime)
  file(GLOB cuda_test_sources CONFIGURE_DEPENDS cuda/*.cpp)
  target_sources(jagged-tests PRIVATE ${cuda_test_sources})
  target_link_libraries(jagged-tests PRIVATE jagged_cuda_runtime)
endif()
# A process takes longer to start than most tests take to run.
set(JAGGED_TEST_SHARDS 0 CACHE STRING "Run the tests in this many processes; 0 for one each")
if(JAGGED_TEST_SHARDS)
  math(EXPR last_shard "${JAGGED_TEST_SHARDS} - 1")
  foreach(shard RANGE ${last_shard})
    add_test(NAME Shard${shard}
      COMMAND jagged-tests --gtest_brief=1 --gtest_death_test_style=threadsafe)
    set_tests_properties(Shard${shard} PROPERTIES
      ENVIRONMENT "GTEST_TOTAL_SHARDS=${JAGGED_TEST_SHARDS};GTEST_SHARD_INDEX=${shard}")
  endforeach()
else()
  gtest_discover_tests(jagged-tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
endif()

add_subdirectory(docs)

if(JAGGED_BUILD_EXAMPLES)
  add_test(NAME Demo.MatchesTheReference COMMAND jagged-demo)
  # The example must succeed, and its last line must be `expected`.
  function(add_example_test name example expected)
    add_test(NAME ${name}
      COMMAND bash -o pipefail -c "\"$0\" | tail -n 1 | diff - <(echo $1)"
        $<TARGET_FILE:${example}> ${expected})
  endfunction()
  add_example_test(CompileOnceExample.TracesOnce example-compile_once "Traces for 3 batches: 1")
  add_example_test(TrainExample.LearnsItsLabels example-train "Classified 4 of 4 rightly")
endif()

if(TARGET jagged_models)
  file(GLOB models_test_sources CONFIGURE_DEPENDS models/*.cpp)
  target_sources(jagged-tests PRIVATE ${models_test_sources})
  target_link_libraries(jagged-tests PRIVATE jagged_models)
endif()

if(TARGET example-late_interaction)
  target_sources(jagged-tests PRIVATE examples/late_interaction_test.cpp)
  add_dependencies(jagged-tests example-late_interaction)
  set_source_files_properties(examples/late_interaction_test.cpp PROPERTIES
    COMPILE_DEFINITIONS "JAGGED_LATE_INTERACTION=\"$<TARGET_FILE:example-late_interaction>\"")
endif()

if(JAGGED_BUILD_TOOLS)
  file(GLOB tools_test_sources CONFIGURE_DEPENDS tools/*.cpp)
  target_sources(jagged-tests PRIVATE ${tools_test_sources})
  target_link_libraries(jagged-tests PRIVATE jagged_embed_parts jagged_generate_parts)
  add_dependencies(jagged-tests jagged-embed)
  set_source_files_properties(tools/embed_test.cpp PROPERTIES
    COMPILE_DEFINITIONS "JAGGED_EMBED=\"$<TARGET_FILE:jagged-embed>\"")

  # Python's tests reach the models' stages, and a C++ process, through these.
  foreach(model encoder decoder function)
    add_executable(jagged-${model}-probe python/probes/${model}_probe.cpp)
    target_link_libraries(jagged-${model}-probe PRIVATE jagged_generate_parts nlohmann_json::nlohmann_json)
  endforeach()
  # Not the encoder's, whose slow copy of the JSON parser would stand in for the library's.
  target_compile_options(jagged-decoder-probe PRIVATE -O0)
  target_compile_options(jagged-function-probe PRIVATE -O0)
endif()

if(TARGET jagged-bench)
  target_sources(jagged-tests PRIVATE bench/lengths_file_test.cpp bench/workload_test.cpp)
  target_link_libraries(jagged-tests PRIVATE jagged_workloads)
  # The scaling benchmarks have lengths of their own, and take a minute under the sanitizers.
  add_test(NAME Bench.RunsOnAFileOfLengths
    COMMAND jagged-bench --benchmark_min_time=0.001 --benchmark_filter=-^scaling
    --lengths ${CMAKE_CURRENT_SOURCE_DIR}/bench/lengths.csv --heads 4 --kv-heads 2 --causal)
endif()

compile_by_folder(jagged-tests)
