# The install, its files for CMake and pkg-config, and the archives. Every path in them is relative,
# so an install can be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# The arguments after `requires` are the linker's.
function(install_pkg_config name description requires)
  list(JOIN ARGN " " libraries)
  file(RELATIVE_PATH includes ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  file(GENERATE OUTPUT ${name}.pc CONTENT "\
libdir=\${pcfiledir}/..

Name: ${name}
Description: ${description}
Version: ${PROJECT_VERSION}
Requires: ${requires}
Cflags: -I\${libdir}/${includes}
Libs: ${libraries}
")
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

get_target_property(library_type jagged TYPE)
string(COMPARE EQUAL ${library_type} STATIC_LIBRARY is_static)
set(bundle_folder ${CMAKE_INSTALL_LIBDIR}/jagged)
bundle_dependencies(${bundle_folder} ${is_static} bundled)

set(pc_libraries "-L\${libdir}" -ljagged "-Wl,-rpath,\${libdir}")
if(is_static)
  foreach(name IN LISTS bundled)
    target_link_libraries(jagged PRIVATE $<INSTALL_INTERFACE:$<INSTALL_PREFIX>/${bundle_folder}/${name}>)
    list(APPEND pc_libraries "\${libdir}/jagged/${name}")
  endforeach()
  target_link_libraries(jagged PRIVATE "$<INSTALL_INTERFACE:pthread;dl;rt>")
  list(APPEND pc_libraries "-Wl,-rpath,\${libdir}/jagged" -pthread -ldl -lrt)
  # cuBLAS is opened on first use, and is looked for in the toolkit too.
  if(CUDAToolkit_LIBRARY_DIR)
    target_link_options(jagged INTERFACE
      "$<INSTALL_INTERFACE:LINKER:-rpath,${CUDAToolkit_LIBRARY_DIR}>")
    list(APPEND pc_libraries "-Wl,-rpath,${CUDAToolkit_LIBRARY_DIR}")
  endif()
else()
  set_property(TARGET jagged APPEND PROPERTY INSTALL_RPATH $ORIGIN/jagged)
endif()

install(TARGETS jagged EXPORT jagged INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/jagged TYPE INCLUDE PATTERN models EXCLUDE)
install(FILES LICENSE NOTICE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/jagged)

set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/jagged)
install(EXPORT jagged NAMESPACE jagged:: FILE jaggedTargets.cmake DESTINATION ${cmake_folder})
file(CONFIGURE OUTPUT jaggedConfig.cmake @ONLY CONTENT [[
include(${CMAKE_CURRENT_LIST_DIR}/jaggedTargets.cmake)
if("@JAGGED_SOURCE_LINES@")
  include(${CMAKE_CURRENT_LIST_DIR}/line_tables.cmake)
  jagged_ask_for_line_tables(jagged::jagged)
endif()
foreach(component IN LISTS jagged_FIND_COMPONENTS)
  if(TARGET jagged::${component})
    set(jagged_${component}_FOUND TRUE)
  elseif(jagged_FIND_REQUIRED_${component})
    set(jagged_FOUND FALSE)
    string(CONCAT jagged_NOT_FOUND_MESSAGE "This install has no component ${component}. "
      "The only one is models, which is built with -DJAGGED_BUILD_MODELS=ON.")
  endif()
endforeach()
]])
write_basic_package_version_file(jaggedConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/jaggedConfig.cmake ${PROJECT_BINARY_DIR}/jaggedConfigVersion.cmake
  cmake/line_tables.cmake DESTINATION ${cmake_folder})

install_pkg_config(jagged "${PROJECT_DESCRIPTION}" "" ${pc_libraries})

if(TARGET jagged_models)
  bundle_libraries(${bundle_folder} ${is_static} bundled jagged_pcre2 jagged_utf8proc)
  set(pc_libraries "-L\${libdir}" -ljagged_models)
  if(is_static)
    foreach(name IN LISTS bundled)
      target_link_libraries(jagged_models
        PRIVATE $<INSTALL_INTERFACE:$<INSTALL_PREFIX>/${bundle_folder}/${name}>)
      list(APPEND pc_libraries "\${libdir}/jagged/${name}")
    endforeach()
  else()
    set_property(TARGET jagged_models APPEND PROPERTY INSTALL_RPATH $ORIGIN $ORIGIN/jagged)
  endif()
  install(TARGETS jagged_models EXPORT jagged)
  install(DIRECTORY include/jagged/models DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/jagged)
  install_pkg_config(jagged-models "A tokenizer, an encoder and a decoder on jagged"
    "jagged = ${PROJECT_VERSION}" ${pc_libraries})
endif()

if(JAGGED_BUILD_TOOLS)
  set(tools jagged-embed jagged-generate jagged-inspect jagged-serve)
  file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_property(TARGET ${tools} APPEND PROPERTY
    INSTALL_RPATH $ORIGIN/${bin_to_lib} $ORIGIN/${bin_to_lib}/jagged)
  install(TARGETS ${tools})
endif()

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ DEB)
  set(CPACK_PACKAGE_CONTACT "The jagged authors")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_PACKAGE_NAME libjagged-dev)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  include(CPack)
endif()
