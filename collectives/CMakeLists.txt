add_subdirectory(xml)
add_subdirectory(plans)

add_library(weft-peer STATIC oob/peer.c)
target_link_libraries(weft-peer PUBLIC weft-base)

add_subdirectory(topo)

# The folders are in the order of the file LAYERS.
add_library(weft-library SHARED
  api/alg_selection.c api/calls.c api/config.c api/device.c api/group.c api/handles.c api/init.c
  api/local.c api/memory.c api/names.c api/one_sided.c api/operators.c api/params.c api/process.c
  api/recorded.c api/state.c api/suspend.c api/windows.c
  init/discover.c init/drain.c init/grow.c init/lifecycle.c init/negotiate.c init/rendezvous.c
  init/sharing.c init/split.c
  exec/exec.c
  exec/cpu/execute.c exec/cpu/one_sided.c exec/cpu/open.c exec/cpu/step.c exec/cpu/zcopy_vote.c
  window/batch.c window/list.c window/post.c window/prepare.c window/server.c window/signals.c
  window/table.c
  tuning/msccl_dir.c tuning/select.c tuning/tuner.c
  fifo/fifo.c fifo/heap.c fifo/net.c fifo/net_conn.c fifo/shm.c fifo/user_mr.c fifo/user_reg.c
  collnet/adapter.c collnet/setup.c
  netplugin/load.c netplugin/netdev.c netplugin/rmadev.c
  comm/allgather.c comm/call_log.c comm/error.c comm/last_error.c comm/liveness.c comm/messages.c comm/roll_call.c
  comm/state.c comm/trace.c
  oob/fd_passing.c oob/mailbox.c oob/root.c oob/unique_id.c)
add_subdirectory(exec/gpu)
target_link_libraries(weft-library PRIVATE weft-peer weft-plans weft-topo weft-reduce weft-plugin)
target_include_directories(weft-library INTERFACE $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}/weft>)
# Its threads stay for the life of the process, so it must too.
target_link_options(weft-library PRIVATE LINKER:-z,nodelete
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# Its calls of its own API must not reach another NCCL in the process.
target_link_options(weft-library PRIVATE LINKER:-Bsymbolic-functions)
# api/names.c needs the links of cmake/Aliases.cmake on a DT_RPATH. The second entry is for a load through one of them.
target_link_options(weft-library PRIVATE LINKER:--disable-new-dtags)
set_target_properties(weft-library PROPERTIES BUILD_WITH_INSTALL_RPATH ON
  INSTALL_RPATH "$ORIGIN/weft;$ORIGIN/../weft")
set_target_properties(weft-library PROPERTIES OUTPUT_NAME weft EXPORT_NAME weft)
add_library(weft::weft ALIAS weft-library)
configure_file(nccl.h ${PROJECT_BINARY_DIR}/include/nccl.h COPYONLY)
install(TARGETS weft-library EXPORT weft LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(FILES nccl.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/weft)

add_subdirectory(record)
