# The module for AMD's GPUs.
list(TRANSFORM HIP_TARGETS PREPEND --offload-arch= OUTPUT_VARIABLE options)
# The compiler may be newer than the runtime that is to load its work.
hip_accepts(compresses ${options} --offload-compress)
if(compresses AND ROCM_RELEASE VERSION_GREATER_EQUAL 6.2)
  list(APPEND options --offload-compress)
endif()
list(APPEND options -mcode-object-version=$<IF:$<VERSION_LESS:${ROCM_RELEASE},6>,4,5>)
weft_gpu_module(gpu-hip ${HIP_COMPILE} ${options} -ffp-contract=off -fPIC -fno-exceptions -Wall -Wextra
  $<IF:$<BOOL:${WEFT_WERROR}>,-Werror,-Wno-error>)
target_compile_definitions(gpu-hip PRIVATE WEFT_HIP __HIP_PLATFORM_AMD__)
target_include_directories(gpu-hip SYSTEM PRIVATE ${HIP_INCLUDE_DIR})
target_link_libraries(gpu-hip PRIVATE ${HIP_LIBRARY})
if(ROCTX_LIBRARY)
  target_link_libraries(gpu-hip PRIVATE -Wl,--no-as-needed ${ROCTX_LIBRARY})
endif()
set_target_properties(gpu-hip PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
