# The suites load the built plugin, as NCCL does. tests/run adds the guest, the fuzzers and lint.
include(suites.cmake)
if(WEFT_QUICK_LINKS AND CMAKE_C_COMPILER_ID STREQUAL GNU)
  set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)
  add_link_options(-fno-lto)
  target_link_options(rccl-net-weft PRIVATE -fno-lto) # nccl-net-weft has the same objects
endif()
add_subdirectory(bench)
if(CMAKE_INTERPROCEDURAL_OPTIMIZATION AND CMAKE_C_COMPILER_ID MATCHES Clang)
  add_link_options(-flto=thin) # the archives hold bitcode, which only gcc's linking finds unasked
endif()
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)
# Every build describes the fuzzers and TSan's helpers, so that clang-tidy finds their flags. They
# are built only on demand.
add_subdirectory(fuzz EXCLUDE_FROM_ALL)
add_library(test-tsan-arena OBJECT EXCLUDE_FROM_ALL support/tsan_arena.c)
target_link_libraries(test-tsan-arena PRIVATE weft-base)
add_library(test-tsan-sendmsg OBJECT EXCLUDE_FROM_ALL support/tsan_sendmsg.c)
target_link_libraries(test-tsan-sendmsg PRIVATE weft-base)

add_library(test-abi STATIC support/abi.c support/capture.c support/rma_abi.c support/stream.c)
target_compile_definitions(test-abi PRIVATE TEST_PLUGIN="$<TARGET_FILE:nccl-net-weft>")
target_link_libraries(test-abi PUBLIC weft-base)
add_dependencies(test-abi nccl-net-weft)

add_executable(test-peer support/peer.c)
target_link_libraries(test-peer PRIVATE test-abi)

add_library(test-support STATIC support/counters.c support/criterion_start.c support/deadline.c
  support/job.c support/pair.c support/raw.c support/settings_guard.c support/traffic.c
  ../net/wire/handle.c ../net/wire/handshake.c)
target_compile_definitions(test-support PRIVATE TEST_PEER="$<TARGET_FILE:test-peer>"
  PUBLIC TEST_DATA="${PROJECT_SOURCE_DIR}/../shared/data" TEST_OWN_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
target_link_libraries(test-support PUBLIC test-abi PkgConfig::TESTS)
add_dependencies(test-support test-peer)
# Whatever links this library gets the guard against rejected settings (support/settings_guard.h).
target_link_options(test-support INTERFACE LINKER:--wrap=setenv,--undefined=__wrap_setenv)
target_link_options(test-support INTERFACE LINKER:--undefined=git_libgit2_init) # criterion_start.c

weft_suite(unit unit/base.c unit/helping.c unit/msccl.c unit/plans.c unit/reduce.c unit/stripe.c unit/settings.c unit/graphs.c
  unit/cluster.c unit/gpu_blocks.c unit/gpu_copy.c unit/gpu_plans.c unit/semaphore.c unit/silence.c unit/topo.c
  unit/peers.c ../collectives/oob/peer.c)
target_link_libraries(test-unit PRIVATE weft-net weft-plans weft-reduce weft-topo m)
if(WEFT_SANITIZE STREQUAL thread)
  weft_test(unit unit ONLY loop|helping|semaphore) # the other suites have one thread
else()
  weft_test(unit unit GLIBC_TUNABLES=glibc.malloc.hugetlb=1) # halves the time of the largest plans
endif()

weft_suite(conformance conformance/endings.c conformance/habits.c conformance/habits_data.c
  conformance/idle.c conformance/lanes.c conformance/memory.c conformance/messages.c
  conformance/racing.c conformance/setup.c conformance/strangers.c support/lane_contract.c)
target_link_libraries(test-conformance PRIVATE weft-net)
if(NOT WEFT_SANITIZE)
  target_sources(test-conformance PRIVATE conformance/economy.c)
  set_target_properties(test-conformance PROPERTIES ENABLE_EXPORTS ON)
endif()
weft_test(conformance-tcp conformance WEFT_TRANSPORTS=tcp WEFT_TCP_THREADS=0)
weft_test(conformance-tcp-threads-ipv6-rccl conformance WEFT_TRANSPORTS=tcp WEFT_TCP_THREADS=3
  NCCL_SOCKET_FAMILY=AF_INET6 TEST_PLUGIN=$<TARGET_FILE:rccl-net-weft>)

weft_suite(tcp tcp/lanes.c tcp/long_path.c tcp/stream.c)
set_target_properties(test-tcp PROPERTIES ENABLE_EXPORTS ON)
weft_test(tcp tcp WEFT_TRANSPORTS=tcp)

weft_suite(faults faults/choice.c faults/lan.c faults/ports.c faults/silent.c faults/tcp.c
  support/selftest.c)
weft_test(faults faults WEFT_TRANSPORTS=tcp)

add_library(test-world OBJECT library/comm_trace.c library/log.c library/reference.c library/trial.c
  library/world.c)
target_link_libraries(test-world PRIVATE weft-library test-support)
# A sanitizer would spend its time on the reference's arithmetic. It still sees each access that
# reduce/ and libc make to the buffers.
if(WEFT_SANITIZE STREQUAL thread)
  target_compile_options(test-world PRIVATE -fno-sanitize=thread -O2)
endif()
set_source_files_properties(library/reference.c PROPERTIES COMPILE_OPTIONS "-O3;-fno-sanitize=all")
set(world $<TARGET_OBJECTS:test-world>)

set(planned_tests library/collnet.c library/one_sided.c library/one_sided_errors.c
  library/schedules.c library/tuning.c) # also in the GPU's suite
weft_suite(library library/api.c library/buffers.c library/failures.c library/resources.c
  library/results.c ${world} ${planned_tests})
target_sources(test-library PRIVATE library/comm_state.c library/error_text.c library/signals.c
  library/configs.c library/grow.c library/queries.c library/suspend.c
  ../collectives/api/alg_selection.c
  ../collectives/comm/state.c)
target_link_libraries(test-library PRIVATE weft-library weft-plans weft-reduce m)
add_custom_target(other-plugins)
foreach(version RANGE 6 12)
  add_library(test-net-v${version} MODULE library/third_party.c)
  math(EXPR tuner "${version} - 4")
  math(EXPR rma "${version} + 5")
  target_compile_definitions(test-net-v${version} PRIVATE VERSION=${version} TUNER=${tuner} RMA=${rma})
  add_dependencies(other-plugins test-net-v${version} nccl-net-weft)
endforeach()
add_dependencies(test-library other-plugins)
weft_test(library library WEFT_TRANSPORTS=tcp LD_LIBRARY_PATH=${CMAKE_LIBRARY_OUTPUT_DIRECTORY})

add_subdirectory(hosts)

if(CUDAToolkit_FOUND AND TARGET net-ib AND NOT WEFT_SANITIZE MATCHES fuzzer)
  add_subdirectory(gpu)
endif()

add_executable(test-schedules schedules/assertions.c schedules/kernel.c schedules/lanes.c
  schedules/memory.c schedules/one_sided.c schedules/one_sided_checks.c schedules/one_sided_ops.c
  schedules/schedules.c schedules/scripted.c schedules/world.c
  support/capture.c support/lane_contract.c)
if(WEFT_SANITIZE) # net/ has its assertions already
  target_link_libraries(test-schedules PRIVATE weft-net)
else()
  target_sources(test-schedules PRIVATE ${WEFT_NET_LOGIC})
endif()
target_link_libraries(test-schedules PRIVATE weft-base PkgConfig::TESTS)
target_compile_options(test-schedules PRIVATE -O1)
target_compile_definitions(test-schedules PRIVATE WEFT_ASSERTS=1)
target_link_options(test-schedules PRIVATE
  LINKER:--wrap=clock_gettime,--wrap=getrandom,--wrap=sched_yield,--wrap=usleep,--wrap=weft_handshake_send)
if(WEFT_SANITIZE STREQUAL thread) # the fault schedules have one thread, so TSan has nothing to find
  set_target_properties(test-schedules PROPERTIES EXCLUDE_FROM_ALL ON)
elseif(WEFT_SANITIZE)
  weft_test(schedules schedules TEST_SCHEDULES=400)
else()
  weft_test(schedules schedules)
endif()

add_executable(bench-stalls bench/stalls.c faults/lan.c guest/guest.c)
target_link_libraries(bench-stalls PRIVATE test-support)

if(TARGET net-ib)
  add_subdirectory(sim)
  add_executable(bench-stalls-simulated bench/stalls_simulated.c)
  target_link_libraries(bench-stalls-simulated PRIVATE test-support sim-verbs)
  set(simulated LD_LIBRARY_PATH=$<TARGET_FILE_DIR:sim-verbs>)
  weft_suite(rdma rdma/connecting.c rdma/data.c rdma/devices.c rdma/failover.c rdma/flush.c
    rdma/gpu.c rdma/gpu_memory.c rdma/habits.c rdma/judging.c rdma/multipath.c rdma/regions.c
    rdma/staging.c rdma/warnings.c)
  target_link_libraries(test-rdma PRIVATE sim-verbs weft-gdr)
  target_compile_definitions(test-rdma PRIVATE SIM_FOLDER="$<TARGET_FILE_DIR:sim-verbs>")
  weft_test(rdma-simulated-mlx5 rdma ${simulated})
  # The simulated drivers differ in their answers and not in threads or memory, so the sanitizers
  # need only one.
  if(NOT WEFT_SANITIZE)
    set(any_driver blocking|judging|multipath|retry_timeout|connect_timeout|staging)
    weft_test(rdma-simulated-bnxt_re rdma ${simulated} SIM_DRIVER=bnxt_re EXCEPT ${any_driver})
    weft_test(rdma-simulated-ofed-pod rdma ${simulated} SIM_DRIVER=ofed-pod EXCEPT ${any_driver})
    foreach(driver mlx5 bnxt_re ofed-pod) # strangers come only by TCP
      weft_test(conformance-simulated-${driver} conformance ${simulated} SIM_DRIVER=${driver}
        TEST_TRANSPORT=ib TEST_SEND_DEVICE=sim0 TEST_RECV_DEVICE=sim1 TEST_MESSAGES=400
        TEST_NEWEST_ABI=1 EXCEPT strangers)
    endforeach()
  endif()
  add_dependencies(test-conformance sim-verbs sim-verbs-old)
  weft_test(conformance-simulated-old-libibverbs conformance
    LD_LIBRARY_PATH=$<TARGET_FILE_DIR:sim-verbs-old> TEST_TRANSPORT=ib TEST_NEWEST_ABI=1
    ONLY memory)
  weft_test(conformance-simulated-fused-reordering conformance ${simulated} SIM_INFINIBAND=1
    SIM_SCATTER=1 WEFT_FUSE=sim0,sim1 TEST_TRANSPORT=ib TEST_SEND_DEVICE=sim0+sim1
    TEST_RECV_DEVICE=sim2 TEST_MESSAGES=400)
endif()

if(CUDAToolkit_FOUND AND TARGET net-ib AND NOT WEFT_SANITIZE)
  add_subdirectory(one_sided)
  add_subdirectory(releases)
endif()

add_subdirectory(dpdk)
add_subdirectory(plugins)
add_subdirectory(rma)
add_subdirectory(soak)
if(NOT WEFT_SANITIZE)
  add_subdirectory(hardware)
  add_subdirectory(hip)
endif()

if(TARGET net-ib-cm AND TARGET gdr-drm)
  weft_suite(guest guest/choice.c guest/fabric.c guest/failover.c guest/guest.c guest/library.c
    guest/memory.c guest/rma.c guest/verbs.c ${world})
  target_link_libraries(test-guest PRIVATE test-rma-groups weft-library weft-plans weft-reduce m)
  target_include_directories(test-guest SYSTEM PRIVATE ${DRM_INCLUDE_DIRS})
endif()

add_executable(example-minimal ../examples/minimal.c)
target_link_libraries(example-minimal PRIVATE weft-library)
if(TARGET gpu-bench)
  add_executable(test-minimal-nvidia ../examples/minimal.c)
  target_include_directories(test-minimal-nvidia SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  target_link_libraries(test-minimal-nvidia PRIVATE ${NCCL_LIBRARY})
endif()
find_package(MPI QUIET COMPONENTS C)
if(MPI_C_FOUND AND NOT WEFT_SANITIZE)
  add_executable(example-plane-waves ../examples/plane_waves.c)
  target_link_libraries(example-plane-waves PRIVATE weft-library MPI::MPI_C)
  if(TARGET gpu-cuda)
    add_executable(example-plane-waves-gpu ../examples/plane_waves.c)
    target_compile_definitions(example-plane-waves-gpu PRIVATE ON_GPU)
    target_link_libraries(example-plane-waves-gpu PRIVATE weft-library MPI::MPI_C CUDA::cudart_static)
  endif()
  add_executable(mpi-bench bench/mpi_bench.c)
  target_link_libraries(mpi-bench PRIVATE MPI::MPI_C)
endif()

if(TARGET weft)
  add_executable(test-faulty-perf cli/faulty_perf.c)
  target_link_libraries(test-faulty-perf PRIVATE weft-perf weft-plugin)
  # The linker cannot wrap a call that link-time optimisation sees, so this file is compiled again.
  target_sources(test-faulty-perf PRIVATE ../tools/weft/perf/one_sided.c)
  target_link_options(test-faulty-perf PRIVATE LINKER:--wrap=weft_rma_put,--wrap=weft_rma_get)
  add_executable(test-scripted-matrix cli/scripted_matrix.c)
  target_link_libraries(test-scripted-matrix PRIVATE weft-matrix weft-plugin)
  add_executable(test-drill cli/drill.c)
  target_link_libraries(test-drill PRIVATE test-abi weft-library)
  add_executable(test-drill-profiler cli/drill_profiler.c)
  target_compile_definitions(test-drill-profiler PRIVATE PLUGIN="$<TARGET_FILE:nccl-net-weft>")
  target_link_libraries(test-drill-profiler PRIVATE ${CMAKE_DL_LIBS})
  add_dependencies(test-drill-profiler nccl-net-weft)
  add_executable(fleet-traces bench/fleet_traces.c)
  target_link_libraries(fleet-traces PRIVATE weft-base)
  add_executable(test-training cli/training.c)
  target_link_libraries(test-training PRIVATE weft-library)
  add_executable(test-drill-one-sided cli/drill_one_sided.c)
  target_link_libraries(test-drill-one-sided PRIVATE weft-net)
  # The command has one thread, so TSan runs only the tests that start jobs. The sanitizers leave
  # out the clean DPDK paths, which run no code that a lossy one does not. TSan leaves out unpacking,
  # because it cannot see the lock of the pool that DPDK's ports share.
  if(WEFT_SANITIZE STREQUAL thread)
    weft_script_test(command test_*.py -k Recorder -k Counters -k Dumps)
    weft_script_test(dpdk-command dpdk_check.py -k conformance_over_memif_with)
  elseif(WEFT_SANITIZE)
    weft_script_test(command test_*.py)
    weft_script_test(dpdk-command dpdk_check.py -k memif_with_faults -k Starting -k BadFrames)
    weft_script_test(planted-faults faults_check.py -k dead_rail_has)
  else()
    weft_script_test(command test_*.py)
    weft_script_test(dpdk-command dpdk_check.py)
    weft_script_test(planted-faults faults_check.py)
    weft_script_test(runner runner_check.py)
    weft_script_test(fortran fortran_check.py)
  endif()
  if(TARGET net-ib AND NOT WEFT_SANITIZE)
    weft_script_test(build build_check.py)
    weft_script_test(wheel wheel_check.py)
  endif()
endif()

add_subdirectory(replay)

# Name the tests that this build leaves out.
if(NOT TARGET weft)
  weft_skipped_test(command "the weft command was not built")
endif()
if(NOT TARGET net-ib)
  weft_skipped_test(rdma-simulated "the verbs module was not built")
endif()
if(NOT TARGET net-dpdk)
  weft_skipped_test(dpdk "the DPDK module was not built")
endif()
if(NOT TARGET test-gpu-simulated)
  weft_skipped_test(gpu-simulated "the simulated GPU needs the CUDA toolkit and the verbs module")
endif()
if(NOT WEFT_SANITIZE)
  weft_skipped_test(gpu "tests/gpu/run and tests/releases/run.py need a real GPU")
  weft_skipped_test(hardware "tests/hardware/run needs real adapters or GPUs")
endif()

# The sanitized builds run neither the guest nor the benchmarks.
foreach(target test-guest bench-stalls nccl-perf message-cost rma-cost connection-cost)
  if(WEFT_SANITIZE AND TARGET ${target})
    set_target_properties(${target} PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
endforeach()

# The longest tests start first, so that no core is left idle at the end.
foreach(name library dpdk-command command planted-faults build wheel)
  if(TEST ${name})
    set_tests_properties(${name} PROPERTIES COST 100)
  endif()
endforeach()
