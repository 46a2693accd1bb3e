# The suite is built twice: for a real GPU, and for the simulated one. The simulated build runs on a
# copy of the library, in a folder that has a GPU module of its own.
list(TRANSFORM planned_tests PREPEND ../)
set(sources adapter.c detached.c direct.c failures.c graphs.c processes.c puts.c rails.c results.c
  harness.c ${world} ${planned_tests})
set_source_files_properties(puts.c rails.c ${planned_tests} PROPERTIES COMPILE_DEFINITIONS ON_GPU)
set_source_files_properties(unpack.c PROPERTIES COMPILE_DEFINITIONS
  "HAVE_DPDK=$<TARGET_EXISTS:net-dpdk>;SIM_CUDA=\"${PROJECT_BINARY_DIR}/sim/libcuda.so.9\"")
set(libraries weft-library weft-plans weft-reduce weft-gdr m)
# Unpacking has a suite of its own, since DPDK's drivers do not load beside the simulated libibverbs.
set(unpacking unpack.c harness.c ${world})
add_library(test-profiler MODULE profiler.c)
target_include_directories(test-profiler SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
set_target_properties(test-profiler PROPERTIES C_VISIBILITY_PRESET default)
set_source_files_properties(graphs.c PROPERTIES COMPILE_DEFINITIONS TEST_PROFILER="libtest-profiler.so")

if(TARGET gpu-cuda AND NOT WEFT_SANITIZE)
  add_custom_command(OUTPUT poll.o DEPENDS poll.cu poll.h VERBATIM
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -arch=compute_80 -I${PROJECT_SOURCE_DIR}
            -Xcompiler=-fPIC,-fno-exceptions,-fno-threadsafe-statics -c ${CMAKE_CURRENT_SOURCE_DIR}/poll.cu -o poll.o)
  weft_suite(gpu ${sources} drop.c staging.c poll.o)
  target_link_libraries(test-gpu PRIVATE ${libraries} sim-verbs CUDA::cudart_static)
  weft_suite(gpu-unpack ${unpacking})
  target_link_libraries(test-gpu-unpack PRIVATE ${libraries} CUDA::cudart_static)
  add_executable(test-gpu-rank rank.c harness.c ../support/counters.c ../support/settings_guard.c ${world})
  target_link_options(test-gpu-rank PRIVATE LINKER:--wrap=setenv)
  target_link_libraries(test-gpu-rank PRIVATE weft-library weft-plans weft-reduce test-abi CUDA::cudart_static m)
  add_dependencies(test-gpu test-profiler other-plugins)
  add_library(dead-adapter MODULE dead_adapter.c)
  set_target_properties(dead-adapter PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/sim)
  target_link_libraries(dead-adapter PRIVATE sim-verbs)
endif()

enable_language(CXX)
set(folder ${CMAKE_CURRENT_BINARY_DIR}/simulated)
add_library(sim-cudart SHARED ../sim/cuda_devices.c ../sim/cuda_memory.c ../sim/cuda_streams.c ../sim/fibres.c
  ../sim/kernel.cpp)
target_include_directories(sim-cudart SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
# No sanitizer can follow the simulator's fibres, so the simulator is built without any.
set_property(TARGET sim-cudart PROPERTY COMPILE_OPTIONS -Wall -Wextra $<$<BOOL:${WEFT_WERROR}>:-Werror>)
target_compile_options(sim-cudart PRIVATE -O2 -g1 -ffp-contract=off -fno-strict-aliasing -Wno-unused-parameter
  -DWEFT_FAULT_INJECTION $<$<COMPILE_LANGUAGE:CXX>:-std=c++17 -Wno-psabi>)
set_target_properties(sim-cudart PROPERTIES C_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY ${folder})

# The stand-in NVML is in a folder of its own, so that only a test that asks for it finds it.
add_library(sim-nvml SHARED ../sim/nvml.c)
target_compile_options(sim-nvml PRIVATE -Wno-unused-parameter -Wno-missing-prototypes)
set_target_properties(sim-nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1 C_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${folder}/nvml)

# Only the tests that load this stand-in for the driver have sockets that reach GPU memory.
add_library(sim-cuda-driver MODULE ../sim/cuda_driver.c)
target_compile_options(sim-cuda-driver PRIVATE -Wno-unused-parameter)
target_link_libraries(sim-cuda-driver PRIVATE sim-cudart)
set_target_properties(sim-cuda-driver PROPERTIES OUTPUT_NAME cuda SUFFIX .so.8 C_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${folder})

set(module_sources context.c driver.c memory.c nvml.c runtime.c vmm.c)
list(TRANSFORM module_sources PREPEND ${PROJECT_SOURCE_DIR}/device/)
add_library(sim-gpu-module MODULE ${module_sources})
target_link_libraries(sim-gpu-module PRIVATE weft-base sim-cudart)
set_target_properties(sim-gpu-module PROPERTIES PREFIX "" OUTPUT_NAME gpu-cuda LIBRARY_OUTPUT_DIRECTORY ${folder}/weft)
add_custom_command(OUTPUT ${folder}/libweft.so DEPENDS weft-library net-ib collnet
  COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:weft-library> ${folder}
  COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:net-ib> ${folder}/weft/net-ib.so
  COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:collnet> ${folder}/weft
  COMMAND ${CMAKE_COMMAND} -E create_symlink ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/weft/net-dpdk.so
          ${folder}/weft/net-dpdk.so)

set(sample 5) # the long sweeps run one in so many of their cases
if(WEFT_SANITIZE STREQUAL thread)
  set(sample 47)
elseif(WEFT_SANITIZE)
  set(sample 11)
endif()
weft_suite(gpu-simulated ${sources} fd_passing.c launches.c lines.c p2p_kernel.c pipeline.c reach.c resources.c
  suspension.c ${PROJECT_SOURCE_DIR}/collectives/oob/fd_passing.c)
set_source_files_properties(reach.c PROPERTIES COMPILE_DEFINITIONS SIM_NVML="${folder}/nvml/libnvidia-ml.so.1")
add_dependencies(test-gpu-simulated sim-nvml sim-cuda-driver)
target_link_libraries(test-gpu-simulated PRIVATE sim-verbs)
weft_suite(gpu-unpack-simulated ${unpacking})
add_custom_target(simulated-library DEPENDS ${folder}/libweft.so)
foreach(suite gpu-simulated gpu-unpack-simulated)
  target_link_libraries(test-${suite} PRIVATE ${libraries} sim-cudart)
  target_compile_definitions(test-${suite} PRIVATE SIMULATED="${sample}")
  add_dependencies(test-${suite} simulated-library sim-gpu-module sim-cuda test-profiler other-plugins)
  weft_test(${suite} ${suite} LD_LIBRARY_PATH=${folder}:${CMAKE_LIBRARY_OUTPUT_DIRECTORY} WEFT_TRANSPORTS=tcp)
endforeach()
if(TARGET net-dpdk)
  add_dependencies(test-gpu-unpack-simulated net-dpdk)
endif()
set_tests_properties(gpu-simulated PROPERTIES COST 100) # among the longest, so it starts early

# A program looks for modules in the library folder beside its own, so that is a link to the simulated one.
weft_suite(gpu-internals internals.c harness.c ${world} $<TARGET_OBJECTS:weft-library>)
set(internals_folder ${CMAKE_CURRENT_BINARY_DIR}/internals/${CMAKE_INSTALL_BINDIR})
set_target_properties(test-gpu-internals PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${internals_folder})
get_filename_component(internals_lib ${internals_folder}/${bin_to_lib} ABSOLUTE)
file(MAKE_DIRECTORY ${internals_lib})
file(CREATE_LINK ${folder}/weft ${internals_lib}/weft SYMBOLIC)
target_include_directories(test-gpu-internals PRIVATE ${PROJECT_BINARY_DIR}/include)
target_link_libraries(test-gpu-internals PRIVATE $<TARGET_PROPERTY:weft-library,LINK_LIBRARIES> sim-cudart m)
add_dependencies(test-gpu-internals sim-gpu-module sim-cuda)
weft_test(gpu-internals gpu-internals LD_LIBRARY_PATH=${folder} WEFT_TRANSPORTS=tcp)

add_subdirectory(../programs programs)
