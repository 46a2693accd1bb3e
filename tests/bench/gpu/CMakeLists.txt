foreach(name kernels nic)
  add_custom_command(OUTPUT ${name}.o DEPENDS ${name}.cu bench.h nic.h VERBATIM
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -std=c++17 -gencode arch=compute_80,code=compute_80
            -gencode arch=compute_90,code=sm_90 -I${PROJECT_SOURCE_DIR}
            -Xcompiler=-fPIC,-fno-exceptions,-fno-threadsafe-statics -c ${CMAKE_CURRENT_SOURCE_DIR}/${name}.cu -o ${name}.o)
endforeach()

add_executable(gpu-bench main.c product.c kernels.o)
target_include_directories(gpu-bench SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
target_link_libraries(gpu-bench PRIVATE CUDA::cudart_static)

add_library(gpu-fabric MODULE fabric.c nic.o)
target_compile_options(gpu-fabric PRIVATE -Wno-unused-parameter)
target_link_libraries(gpu-fabric PRIVATE CUDA::cudart_static)
target_link_options(gpu-fabric PRIVATE LINKER:-Bsymbolic)
set_target_properties(gpu-fabric PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
