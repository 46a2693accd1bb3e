# Writes the sources' version into ${header}, which is left untouched if it is up to date.
execute_process(COMMAND bash ${CMAKE_CURRENT_LIST_DIR}/version OUTPUT_VARIABLE version
                OUTPUT_STRIP_TRAILING_WHITESPACE)
if(NOT version)
  message(FATAL_ERROR "tools/package/version has failed")
endif()
file(WRITE ${header}.new "#define WEFT_VERSION \"${version}\"\n")
configure_file(${header}.new ${header} COPYONLY)
