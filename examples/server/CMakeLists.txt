# httplib's own install has a file for CMake, and Debian's has one for pkg-config.
find_package(httplib QUIET)
if(NOT httplib_FOUND)
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(httplib REQUIRED IMPORTED_TARGET cpp-httplib)
  add_library(httplib::httplib ALIAS PkgConfig::httplib)
endif()
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

add_executable(jagged-serve
  serve.cpp batcher.cpp client_watch.cpp http.cpp request.cpp response.cpp stop_signals.cpp)
target_link_libraries(jagged-serve PRIVATE jagged_bert httplib::httplib OpenSSL::Crypto CLI11::CLI11)
set_target_properties(jagged-serve PROPERTIES RUNTIME_OUTPUT_DIRECTORY ..)
set_source_files_properties(serve.cpp PROPERTIES COMPILE_OPTIONS -O0)
compile_by_folder(jagged-serve)
