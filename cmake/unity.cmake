option(JAGGED_UNITY_BUILD "Compile the files of a folder together" ON)

# Most of a small file's compile time goes to the headers and templates that it shares with its
# neighbours. So names in unnamed namespaces must differ within a folder such as src/ops. CMake leaves out the files
# that have flags of their own, and Highway's cannot join, since each includes itself.
function(compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${JAGGED_UNITY_BUILD} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE name)
    string(REGEX MATCH "^(src/io/onnx|src/models/tokenizer|[^/]+(/[^/]+)?)/" folder ${name})
    if(NOT folder MATCHES "^kernels/cpu")
      string(MAKE_C_IDENTIFIER ${folder} group)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()
