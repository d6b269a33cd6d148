# The library jagged::models, which stands on jagged's public API alone.

# The target jagged_<name>, for a library whose Debian package has no file for CMake. An install
# bundles a shared one under its soname.
function(import_library name header library)
  string(TOUPPER ${name} NAME)
  find_path(${NAME}_INCLUDE_DIR ${header} REQUIRED)
  find_library(${NAME}_LIBRARY ${library} REQUIRED)
  execute_process(COMMAND ${CMAKE_OBJDUMP} -p ${${NAME}_LIBRARY}
    OUTPUT_VARIABLE headers COMMAND_ERROR_IS_FATAL ANY)
  if(headers MATCHES "SONAME +([^\n]+)")
    add_library(jagged_${name} SHARED IMPORTED)
    set_target_properties(jagged_${name} PROPERTIES IMPORTED_SONAME ${CMAKE_MATCH_1})
  else()
    add_library(jagged_${name} STATIC IMPORTED)
  endif()
  set_target_properties(jagged_${name} PROPERTIES
    IMPORTED_LOCATION ${${NAME}_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${${NAME}_INCLUDE_DIR})
endfunction()

import_library(utf8proc utf8proc.h utf8proc)
import_library(pcre2 pcre2.h pcre2-8)

file(GLOB_RECURSE models_sources CONFIGURE_DEPENDS src/models/*.cpp)
add_library(jagged_models ${models_sources})
add_library(jagged::models ALIAS jagged_models)
set_target_properties(jagged_models PROPERTIES EXPORT_NAME models)
target_include_directories(jagged_models PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(jagged_models PUBLIC jagged PRIVATE
  "$<BUILD_INTERFACE:fmt::fmt;nlohmann_json::nlohmann_json;jagged_pcre2;jagged_utf8proc;Threads::Threads>")
export_public_api_only(jagged_models)
compile_by_folder(jagged_models)
# jagged-generate has a copy, since a shared library hides this one. Only a static library's
# member of its own can give way to that.
set_source_files_properties(src/models/files/lines.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
