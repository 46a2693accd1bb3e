# These tests have one thread, so TSan has nothing to find.
if(NOT WEFT_SANITIZE STREQUAL thread)
  weft_suite(flows flows.c frames.c path.c)
  target_link_libraries(test-flows PRIVATE weft-flow)
  weft_test(flows flows)
endif()

if(TARGET net-dpdk)
  weft_suite(dpdk ports.c ../faults/lan.c)
  target_compile_definitions(test-dpdk PRIVATE TEST_NCCL="$<TARGET_FILE:nccl-net-weft>"
                             TEST_RCCL="$<TARGET_FILE:rccl-net-weft>")
  add_dependencies(test-dpdk net-dpdk rccl-net-weft)
  # The shell commands of the tests load this too, so it must not need a sanitizer's runtime.
  add_library(test-few-drivers MODULE few_drivers.c)
  target_compile_options(test-few-drivers PRIVATE -fno-sanitize=all)
  target_link_options(test-few-drivers PRIVATE -fno-sanitize=all)
  target_link_libraries(test-few-drivers PRIVATE ${CMAKE_DL_LIBS})
  if(WEFT_SANITIZE STREQUAL thread)
    add_dependencies(test-dpdk test-few-drivers)
    set(preload LD_PRELOAD=$<TARGET_FILE:test-few-drivers>)
  endif()
  weft_test(dpdk dpdk WEFT_TRANSPORTS=dpdk,tcp ${preload})

  # TSan cannot see the lock of a pool that DPDK's ports share for unpacking.
  if(NOT WEFT_SANITIZE STREQUAL thread)
    weft_suite(dpdk-drivers driver.c drivers.c ../faults/lan.c)
    target_link_libraries(test-dpdk-drivers PRIVATE PkgConfig::DPDK ${CMAKE_DL_LIBS})
    target_link_options(test-dpdk-drivers PRIVATE LINKER:--as-needed)
    set_target_properties(test-dpdk-drivers PROPERTIES ENABLE_EXPORTS ON)
    add_dependencies(test-dpdk-drivers net-dpdk)
    weft_test(dpdk-drivers dpdk-drivers WEFT_TRANSPORTS=dpdk,tcp)
  endif()

  add_executable(test-switch switch.c)
  target_link_libraries(test-switch PRIVATE PkgConfig::DPDK)
  target_link_options(test-switch PRIVATE LINKER:--as-needed)
endif()
