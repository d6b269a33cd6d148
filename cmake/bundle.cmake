# Installs copies of the libraries that jagged was built against into `folder`, so that an install
# needs none of their packages, and lists their names in `names`. Static ones are needed only by what
# has yet to be linked, which `with_static` says.
function(bundle_dependencies folder with_static names)
  set(dependencies hwy::hwy fmt::fmt)
  if(JAGGED_SOURCE_LINES)
    list(APPEND dependencies jagged_backtrace)
  endif()
  if(TARGET CUDA::cudart_static AND TARGET jagged_cuda_runtime)
    list(APPEND dependencies CUDA::cudart_static)
  endif()
  set(bundled)
  foreach(dependency IN LISTS dependencies)
    get_target_property(type ${dependency} TYPE)
    if(type STREQUAL "SHARED_LIBRARY")
      set(name $<TARGET_SONAME_FILE_NAME:${dependency}>)
    elseif(with_static)
      set(name $<TARGET_FILE_NAME:${dependency}>)
    else()
      continue()
    endif()
    # The file may be a link, which install(FILES) would copy as one.
    install(CODE "
      file(REAL_PATH \"$<TARGET_FILE:${dependency}>\" library)
      file(INSTALL \"\${library}\" DESTINATION \"\${CMAKE_INSTALL_PREFIX}/${folder}\" RENAME ${name})")
    list(APPEND bundled ${name})
  endforeach()
  set(${names} ${bundled} PARENT_SCOPE)
endfunction()
