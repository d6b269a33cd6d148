find_package(CLI11 REQUIRED)
# Debian's package has no file for CMake.
find_path(UTF8PROC_INCLUDE_DIR utf8proc.h REQUIRED)
find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)

add_executable(jagged-demo demo.cpp)
target_link_libraries(jagged-demo PRIVATE jagged::jagged fmt::fmt)

file(GLOB common_sources CONFIGURE_DEPENDS common/*.cpp)
add_library(jagged_examples_common STATIC ${common_sources})
target_include_directories(jagged_examples_common PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(jagged_examples_common SYSTEM PUBLIC ${UTF8PROC_INCLUDE_DIR})
target_link_libraries(jagged_examples_common
  PUBLIC jagged::jagged fmt::fmt nlohmann_json::nlohmann_json ${UTF8PROC_LIBRARY} Threads::Threads)
compile_by_folder(jagged_examples_common)

# The library jagged_<folder>, its program jagged-<command>, and the probe that Python's tests run.
function(add_model folder command)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/(${command}|probe)\\.cpp$")
  add_library(jagged_${folder} STATIC ${sources})
  target_link_libraries(jagged_${folder} PUBLIC jagged_examples_common)
  compile_by_folder(jagged_${folder})

  add_executable(jagged-${command} ${folder}/${command}.cpp)
  target_link_libraries(jagged-${command} PRIVATE jagged_${folder} CLI11::CLI11)
  # It does little but read the command line, and optimising CLI11 takes long.
  target_compile_options(jagged-${command} PRIVATE -O0)

  add_executable(jagged-${folder}-probe ${folder}/probe.cpp)
  target_link_libraries(jagged-${folder}-probe PRIVATE jagged_${folder})
endfunction()

add_model(bert embed)
add_model(decoder generate)

add_subdirectory(server)
