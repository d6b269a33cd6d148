# A trace finds its source lines in the line tables of the code that calls the library. -g1 would
# undo an earlier -g, so an install decides this anew for the project that finds it.
function(jagged_ask_for_line_tables target)
  string(TOUPPER "${CMAKE_BUILD_TYPE}" type)
  if(NOT "${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${type}}" MATCHES "(^| )-g")
    set(is_needed "$<AND:$<COMPILE_LANGUAGE:CXX>,$<NOT:$<CONFIG:Debug,RelWithDebInfo>>>")
    set_property(TARGET ${target} APPEND PROPERTY
      INTERFACE_COMPILE_OPTIONS "$<BUILD_INTERFACE:$<${is_needed}:-g1>>")
  endif()
endfunction()
