find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB binding_sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS ${binding_sources})
target_link_libraries(_core PRIVATE jagged)
compile_by_folder(_core)
# PyTorch brings its own CUDA runtime. Neither may call into the other's.
target_link_options(_core PRIVATE "$<$<PLATFORM_ID:Linux>:LINKER:--exclude-libs,ALL>")

nanobind_add_stub(jagged_stub MODULE _core OUTPUT _core.pyi
  INCLUDE_PRIVATE  # or copy_, which ends in an underscore, would be left out
  PATTERN_FILE ${CMAKE_CURRENT_SOURCE_DIR}/stub_patterns.txt
  PYTHON_PATH $<TARGET_FILE_DIR:_core> DEPENDS _core)

bundle_dependencies(jagged/lib OFF bundled)
set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN/lib)
install(TARGETS _core LIBRARY DESTINATION jagged)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/_core.pyi DESTINATION jagged)
