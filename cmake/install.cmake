# The install, its files for CMake and pkg-config, and the archives. Every path in them is relative,
# so an install can be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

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
install(DIRECTORY include/jagged TYPE INCLUDE)
install(FILES LICENSE NOTICE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/jagged)

set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/jagged)
install(EXPORT jagged NAMESPACE jagged:: FILE jaggedTargets.cmake DESTINATION ${cmake_folder})
file(CONFIGURE OUTPUT jaggedConfig.cmake @ONLY CONTENT [[
include(${CMAKE_CURRENT_LIST_DIR}/jaggedTargets.cmake)
if("@JAGGED_SOURCE_LINES@")
  include(${CMAKE_CURRENT_LIST_DIR}/line_tables.cmake)
  jagged_ask_for_line_tables(jagged::jagged)
endif()
]])
write_basic_package_version_file(jaggedConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/jaggedConfig.cmake ${PROJECT_BINARY_DIR}/jaggedConfigVersion.cmake
  cmake/line_tables.cmake DESTINATION ${cmake_folder})

list(JOIN pc_libraries " " pc_libraries)
file(RELATIVE_PATH pc_includes ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
file(GENERATE OUTPUT jagged.pc CONTENT "\
libdir=\${pcfiledir}/..

Name: jagged
Description: ${PROJECT_DESCRIPTION}
Version: ${PROJECT_VERSION}
Cflags: -I\${libdir}/${pc_includes}
Libs: ${pc_libraries}
")
install(FILES ${PROJECT_BINARY_DIR}/jagged.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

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
