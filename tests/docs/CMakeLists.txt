# The README has two C++ blocks. Python's tests run the first, which needs a model. The second must
# print the text block.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md)
file(READ ${PROJECT_SOURCE_DIR}/README.md readme)
string(REGEX MATCH "```cpp\n([^`]+)```.*```cpp\n([^`]+)```" _ "${readme}")
file(CONFIGURE OUTPUT readme_onnx.cpp CONTENT "@CMAKE_MATCH_1@" @ONLY)
file(CONFIGURE OUTPUT readme_example.cpp CONTENT "@CMAKE_MATCH_2@" @ONLY)
add_executable(readme-onnx ${CMAKE_CURRENT_BINARY_DIR}/readme_onnx.cpp)
target_link_libraries(readme-onnx PRIVATE jagged::jagged)
# As the other pages' blocks, it leaves errors to its caller.
set_target_properties(readme-onnx PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
string(REGEX MATCH "```text\n([^`]+)```" _ "${readme}")
file(CONFIGURE OUTPUT readme_output.txt CONTENT "@CMAKE_MATCH_1@" @ONLY)
add_executable(readme-example ${CMAKE_CURRENT_BINARY_DIR}/readme_example.cpp)
target_link_libraries(readme-example PRIVATE jagged::jagged)
add_test(NAME Readme.ExamplePrintsWhatItShows
  COMMAND bash -o pipefail -c "\"$@\" | diff readme_output.txt -" bash
    ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:readme-example>)

# Each C++ block of the other pages is compiled as the body of a function, and is not linked.
add_library(docs-code OBJECT ${CMAKE_CURRENT_BINARY_DIR}/docs_code.cxx)
target_link_libraries(docs-code PRIVATE jagged Eigen3::Eigen)
target_include_directories(docs-code PRIVATE .)
target_include_directories(docs-code SYSTEM PRIVATE ${DLPACK_INCLUDE_DIR})
target_compile_options(docs-code PRIVATE -O0 -fno-sanitize=all -Wno-unused -Wno-unused-parameter)
set_target_properties(docs-code PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

file(GLOB_RECURSE pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/*.md)
# Those are whole programs, which tests/python/test_guides.py runs.
list(FILTER pages EXCLUDE REGEX "/guides/")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pages})
if(TARGET jagged_cuda_runtime)
  target_link_libraries(docs-code PRIVATE jagged_cuda_runtime)
else()
  list(FILTER pages EXCLUDE REGEX "/cuda\\.md$")
endif()
if(TARGET jagged_models)
  target_link_libraries(docs-code PRIVATE jagged_models)
  target_compile_definitions(docs-code PRIVATE JAGGED_WITH_MODELS)
else()
  list(FILTER pages EXCLUDE REGEX "/(encoder|decoder|tokenizers)\\.md$")
endif()

set(code "#include \"names.h\"\n")
foreach(page IN LISTS pages)
  file(READ ${page} text)
  cmake_path(GET page FILENAME name)
  string(MAKE_C_IDENTIFIER ${name} scope)
  # A list would split at each semicolon, so the blocks are taken one at a time.
  while(text MATCHES "```cpp\n((#include[^\n]*\n)*)([^`]*)```(.*)")
    string(LENGTH "${text}" unique)
    string(APPEND code "${CMAKE_MATCH_1}namespace docs::${scope} {\n"
      "void block_${unique}() {\n${CMAKE_MATCH_3}}\n}\n")
    set(text "${CMAKE_MATCH_4}")
  endwhile()
endforeach()
file(CONFIGURE OUTPUT docs_code.cxx CONTENT "@code@" @ONLY)
