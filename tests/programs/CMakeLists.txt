# Programs that NCCL runs. Those in real_*.c need a real GPU, and the others run on the simulated
# one too. tests/gpu includes this folder once it has defined the simulated GPU.
set(plain main.c job.c rank.c data.c aborts.c collectives.c communicators.c graphs.c groups.c
  memory.c options.c sends.c streams.c)

if(TARGET gpu-cuda AND NOT WEFT_SANITIZE)
  add_custom_command(OUTPUT kernels.o DEPENDS kernels.cu kernels.h VERBATIM
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -gencode arch=compute_80,code=compute_80
            -gencode arch=compute_90,code=sm_90 -I${PROJECT_SOURCE_DIR}
            -Xcompiler=-fPIC,-fno-exceptions,-fno-threadsafe-statics
            -c ${CMAKE_CURRENT_SOURCE_DIR}/kernels.cu -o kernels.o)
  add_executable(test-programs ${plain} real_driver.c real_streams.c kernels.o)
  target_link_libraries(test-programs PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
endif()

# The sanitized builds leave the simulated GPU to gpu-simulated, since they have no time to spare.
if(NOT WEFT_SANITIZE)
  add_executable(test-programs-simulated ${plain})
  target_compile_definitions(test-programs-simulated PRIVATE SIMULATED)
  target_link_libraries(test-programs-simulated PRIVATE sim-cudart ${CMAKE_DL_LIBS})
  add_dependencies(test-programs-simulated simulated-library sim-gpu-module sim-cuda)
  add_test(NAME programs-simulated
    COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/run.py --simulated --jobs 2 --timeout 60
            --logs ${CMAKE_CURRENT_BINARY_DIR}/logs ${PROJECT_BINARY_DIR})
endif()
