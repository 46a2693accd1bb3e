# run.py runs this on a GPU host. It is made of tests/programs' harness, and opens NCCL at run time.
# gin.cu needs the headers of that NCCL, so compile-gin builds it.
set(harness main.c job.c rank.c data.c graphs.c)
list(TRANSFORM harness PREPEND ../programs/)
add_executable(test-one-sided ${harness} kernels.c puts.c window.c)
target_link_libraries(test-one-sided PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
add_dependencies(test-one-sided nccl-net-weft)
