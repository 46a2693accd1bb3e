# One kernel source and one runtime, built into a module for each maker of GPUs.
option(BUILD_ALLREDUCE_ONLY "Build only what a float all-reduce needs, which is quicker" OFF)
option(FAULT_INJECTION "Let RCCL_INJECT_FAULTS=1 delay warps at random after barriers" ${WEFT_HAVE_TESTS})

set(definitions "")
if(BUILD_ALLREDUCE_ONLY)
  list(APPEND definitions -DWEFT_ALL_REDUCE_ONLY)
endif()
if(FAULT_INJECTION)
  list(APPEND definitions -DWEFT_FAULT_INJECTION)
endif()
set(WEFT_KERNEL_DEFINITIONS ${definitions} PARENT_SCOPE)
file(GLOB kernel_sources kernel.cu *.h ../base/minifloat.h ../base/reduction.h ../base/unpack.h)

# weft_gpu_module(name compiler options...). Contraction must be off, so that the bits are the CPU's.
function(weft_gpu_module name)
  add_custom_command(OUTPUT ${name}.o DEPENDS ${kernel_sources} VERBATIM
    COMMAND ${ARGN} -std=c++17 -O3 -I${PROJECT_SOURCE_DIR} ${definitions}
            -c ${CMAKE_CURRENT_SOURCE_DIR}/kernel.cu -o ${name}.o)
  weft_module(${name} context.c memory.c runtime.c ${name}.o)
  target_compile_options(${name} PRIVATE ${definitions})
  target_link_options(${name} PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
endfunction()

if(WEFT_HAVE_CUDA)
  set(codes "")
  foreach(target ${CUDA_TARGETS})
    string(REPLACE sm_ compute_ virtual ${target})
    list(APPEND codes -gencode arch=${virtual},code=${target})
  endforeach()
  weft_gpu_module(gpu-cuda ${CUDAToolkit_NVCC_EXECUTABLE} ${codes} -gencode arch=${virtual},code=${virtual}
    -fmad=false -Xfatbin=-compress-all -Xcompiler=-fPIC,-fno-exceptions,-fno-threadsafe-statics
    $<IF:$<BOOL:${WEFT_WERROR}>,-Werror=all-warnings,-Wreorder>)
  target_sources(gpu-cuda PRIVATE driver.c nvml.c vmm.c)
  target_link_libraries(gpu-cuda PRIVATE CUDA::cudart_static)
endif()

if(WEFT_HAVE_HIP)
  include(hip.cmake)
endif()
