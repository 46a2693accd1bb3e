# What all targets share. The build tree is laid out like an installed one, so it runs in place.
if(NOT CMAKE_BUILD_TYPE AND CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
elseif(NOT CMAKE_BUILD_TYPE) # the project that has fetched this one keeps its own choice
  add_compile_options(-O3)
endif()

string(REPLACE -O2 -O3 CMAKE_C_FLAGS_RELWITHDEBINFO "${CMAKE_C_FLAGS_RELWITHDEBINFO}")

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
# The folder that has only Weft's own libraries. In a wheel that is lib/ itself.
if(SKBUILD)
  set(lib_to_run .)
else()
  set(lib_to_run weft-run)
endif()
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
get_filename_component(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin/${bin_to_lib} ABSOLUTE)

include_directories(${PROJECT_SOURCE_DIR})
add_compile_definitions(_GNU_SOURCE WEFT_RELEASE="${PROJECT_VERSION}" WEFT_BIN_TO_LIB="${bin_to_lib}")
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2
                    -fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=)
if(WEFT_WERROR)
  add_compile_options(-Werror)
endif()
if(WEFT_ASSERTS OR WEFT_SANITIZE OR CMAKE_BUILD_TYPE STREQUAL Debug)
  add_compile_definitions(WEFT_ASSERTS=1)
endif()
if(WEFT_SANITIZE)
  add_compile_options(-fsanitize=${WEFT_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${WEFT_SANITIZE})
endif()

# A message passes through several small files, and inlining across them makes it cheaper.
include(CheckIPOSupported)
check_ipo_supported(RESULT can_inline_across_files)
if(can_inline_across_files AND NOT WEFT_SANITIZE AND NOT CMAKE_BUILD_TYPE STREQUAL Debug)
  set(CMAKE_INTERPROCEDURAL_OPTIMIZATION ON)
  # Objects then hold machine code too, so that each test need not optimise all that it links again.
  if(WEFT_QUICK_LINKS)
    list(TRANSFORM CMAKE_C_COMPILE_OPTIONS_IPO REPLACE -fno-fat-lto-objects -ffat-lto-objects)
  endif()
endif()

# weft_module(name sources...): builds lib/weft/<name>.so, which base/module.c opens at run time.
function(weft_module name)
  add_library(${name} MODULE ${ARGN})
  set_target_properties(${name} PROPERTIES PREFIX ""
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/weft)
  target_link_libraries(${name} PRIVATE weft-base)
  set_property(GLOBAL APPEND PROPERTY WEFT_MODULES ${name})
  install(TARGETS ${name} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/weft)
endfunction()
