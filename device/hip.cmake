# The module for AMD's GPUs. It is not linked to HIP's runtime, which its loader chooses.
list(TRANSFORM HIP_TARGETS PREPEND --offload-arch= OUTPUT_VARIABLE options)
# The compiler may be newer than the runtime that is to load its work, so the formats are old ones.
hip_accepts(compresses ${options} --offload-compress)
if(compresses AND ROCM_RELEASE VERSION_GREATER_EQUAL 6.2)
  list(APPEND options --offload-compress)
endif()
weft_gpu_module(gpu-hip ${CMAKE_COMMAND} -E env COMPRESSED_BUNDLE_FORMAT_VERSION=2
  ${HIP_COMPILE} ${options} -mcode-object-version=5 -ffp-contract=off -fPIC -fno-exceptions -Wall -Wextra
  $<IF:$<BOOL:${WEFT_WERROR}>,-Werror,-Wno-error>)
target_sources(gpu-hip PRIVATE kfd.c)
target_compile_definitions(gpu-hip PRIVATE WEFT_HIP __HIP_PLATFORM_AMD__)
target_include_directories(gpu-hip SYSTEM PRIVATE ${HIP_INCLUDE_DIR})

weft_module(gpu-hip-loader hip_loader.c)
add_dependencies(gpu-hip gpu-hip-loader)
string(REGEX MATCH "^0*([0-9]+)\\.0*([0-9]+)" parts ${ROCM_RELEASE})
target_compile_definitions(gpu-hip-loader PRIVATE OLDEST_MAJOR=${CMAKE_MATCH_1} OLDEST_MINOR=${CMAKE_MATCH_2})
get_filename_component(rocm_libraries ${HIP_LIBRARY} DIRECTORY)
if(NOT rocm_libraries IN_LIST CMAKE_C_IMPLICIT_LINK_DIRECTORIES)
  # New tags let LD_LIBRARY_PATH come first.
  target_link_options(gpu-hip-loader PRIVATE LINKER:--enable-new-dtags)
  set_property(TARGET gpu-hip-loader APPEND PROPERTY BUILD_RPATH ${rocm_libraries})
  set_property(TARGET gpu-hip-loader APPEND PROPERTY INSTALL_RPATH ${rocm_libraries})
endif()
