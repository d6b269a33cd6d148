find_package(CLI11 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(prometheus-cpp REQUIRED)
# httplib's own install has a file for CMake, and Debian's has one for pkg-config.
find_package(httplib QUIET)
if(NOT httplib_FOUND)
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(httplib REQUIRED IMPORTED_TARGET cpp-httplib)
  add_library(httplib::httplib ALIAS PkgConfig::httplib)
endif()

# The program jagged-<name> from <name>/<name>.cpp, and jagged_<name>_parts, which the tests link
# too, from the folder's other files and any further ones.
function(add_tool name)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/${name}\\.cpp$")
  add_library(jagged_${name}_parts STATIC ${sources} ${ARGN})
  target_include_directories(jagged_${name}_parts PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(jagged_${name}_parts PUBLIC jagged::models fmt::fmt Threads::Threads)
  compile_by_folder(jagged_${name}_parts)

  add_executable(jagged-${name} ${name}/${name}.cpp)
  target_link_libraries(jagged-${name} PRIVATE jagged_${name}_parts CLI11::CLI11)
  # It does little but read the command line, and optimising CLI11 takes long.
  target_compile_options(jagged-${name} PRIVATE -O0)
  target_compile_definitions(jagged-${name} PRIVATE JAGGED_VERSION="${PROJECT_VERSION}")
endfunction()

add_tool(embed)

add_tool(generate ${PROJECT_SOURCE_DIR}/src/models/files/lines.cpp)
target_link_libraries(jagged_generate_parts PRIVATE jagged_utf8proc nlohmann_json::nlohmann_json)

add_executable(jagged-inspect inspect/inspect.cpp)
target_include_directories(jagged-inspect PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(jagged-inspect PRIVATE jagged fmt::fmt CLI11::CLI11)
target_compile_options(jagged-inspect PRIVATE -O0)
target_compile_definitions(jagged-inspect PRIVATE JAGGED_VERSION="${PROJECT_VERSION}")

add_tool(serve)
target_link_libraries(jagged_serve_parts
  PUBLIC httplib::httplib PRIVATE nlohmann_json::nlohmann_json OpenSSL::Crypto prometheus-cpp::core)
