# run.py runs this on a GPU host. It opens NCCL at run time, so it needs only the CUDA toolkit.
add_executable(test-releases adapters.c environment.c lanes.c main.c operations.c ranks.c)
target_link_libraries(test-releases PRIVATE weft-gdr sim-verbs CUDA::cudart_static)
target_link_options(test-releases PRIVATE LINKER:--export-dynamic) # for its getenv
add_dependencies(test-releases nccl-net-weft net-ib)
