# The simulated libibverbs is built into a folder of its own, so that only a test that asks for it
# finds it. It is never installed.
add_library(sim-verbs-objects OBJECT contexts.c datapath.c drivers.c fabric.c gids.c mr.c qp.c
  switches.c)
set_target_properties(sim-verbs-objects PROPERTIES C_VISIBILITY_PRESET default)
target_include_directories(sim-verbs-objects PUBLIC ${VERBS_INCLUDE_DIRS})

function(weft_sim_verbs target folder symbols)
  add_library(${target} SHARED $<TARGET_OBJECTS:sim-verbs-objects>)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ibverbs SOVERSION 1
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
  target_include_directories(${target} PUBLIC ${VERBS_INCLUDE_DIRS})
  target_link_libraries(${target} PRIVATE Threads::Threads)
  foreach(map verbs.map ${symbols})
    target_link_options(${target} PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/${map})
  endforeach()
endfunction()

weft_sim_verbs(sim-verbs sim later_verbs.map)
# This one has only the calls of rdma-core 17, as in RHEL 7.6 and Ubuntu 18.04.
weft_sim_verbs(sim-verbs-old sim/old "")

# NCCL opens this name first.
add_custom_command(TARGET sim-verbs POST_BUILD WORKING_DIRECTORY ${PROJECT_BINARY_DIR}/sim
  COMMAND ${CMAKE_COMMAND} -E create_symlink libibverbs.so.1 libibverbs.so)

# Stand-ins for the GPU runtimes' calls, under the file names that gdr/ looks for.
foreach(runtime cuda hsa-runtime64 amdhip64)
  add_library(sim-${runtime} MODULE copies.c runtime.c)
  set_target_properties(sim-${runtime} PROPERTIES OUTPUT_NAME ${runtime} SUFFIX .so.9
    C_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/sim)
  add_dependencies(sim-verbs sim-${runtime})
endforeach()

add_executable(test-sim-add add.c)
target_link_libraries(test-sim-add PRIVATE sim-verbs)

# The tests of the `weft` command preload this module to set up a simulated host.
add_library(sim-host MODULE ../cli/simulated_host.c)
set_target_properties(sim-host PROPERTIES C_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/sim)
target_link_libraries(sim-host PRIVATE sim-verbs ${CMAKE_DL_LIBS})
