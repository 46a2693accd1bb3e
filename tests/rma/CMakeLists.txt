add_library(test-rma-groups STATIC flow.c group.c)
target_link_libraries(test-rma-groups PUBLIC test-support)

# The guest and cli/dpdk_check.py run this suite too.
weft_suite(rma endings.c habits.c operations.c tables.c tcp.c ../faults/lan.c)
target_link_libraries(test-rma PRIVATE test-rma-groups)
# The versions differ only in their shims, so one run under ASan has them all.
if(WEFT_SANITIZE)
  set(newest TEST_NEWEST_ABI=1)
endif()
if(WEFT_SANITIZE STREQUAL thread)
  target_sources(test-rma-groups INTERFACE $<TARGET_OBJECTS:test-tsan-sendmsg>)
  weft_test(rma-tcp rma JOBS 4 WEFT_TRANSPORTS=tcp ${newest} EXCEPT tables|declining)
else()
  weft_test(rma-tcp rma JOBS 4 WEFT_TRANSPORTS=tcp)
endif()

if(TARGET sim-verbs)
  set(simulated LD_LIBRARY_PATH=$<TARGET_FILE_DIR:sim-verbs>)
  add_dependencies(test-rma sim-verbs)
  weft_test(rma-simulated rma JOBS 4 ${simulated} ${newest} TEST_TRANSPORT=ib TEST_SEND_DEVICE=sim0
    TEST_RECV_DEVICE=sim1 EXCEPT tcp|declining|setup)
  weft_test(rma-simulated-fused-reordering rma ${simulated} TEST_NEWEST_ABI=1 SIM_INFINIBAND=1
    SIM_SCATTER=1 WEFT_FUSE=sim0,sim1 TEST_TRANSPORT=ib TEST_SEND_DEVICE=sim0+sim1
    TEST_RECV_DEVICE=sim2 ONLY operations|regions|load|deregistration|threads)
  weft_suite(rma-adapters adapters.c doorbells.c gpu.c ../rdma/gpu_memory.c)
  target_link_libraries(test-rma-adapters PRIVATE test-rma-groups sim-verbs)
  target_compile_definitions(test-rma-adapters PRIVATE SIM_FOLDER="$<TARGET_FILE_DIR:sim-verbs>")
  add_dependencies(test-rma-adapters net-ib)
  weft_test(rma-adapters rma-adapters ${simulated} ${newest})
endif()
