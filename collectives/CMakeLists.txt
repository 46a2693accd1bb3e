add_subdirectory(xml)
add_subdirectory(plans)

add_library(weft-peer STATIC oob/peer.c)
target_link_libraries(weft-peer PUBLIC weft-base)

add_subdirectory(topo)

add_library(weft-library SHARED
  api/calls.c api/device.c api/group.c api/handles.c api/init.c api/local.c api/memory.c
  api/operators.c api/process.c api/state.c bootstrap/agree.c oob/inbox.c bootstrap/meet.c
  oob/outbox.c oob/root.c bootstrap/survey.c comm.c cpu/ballot.c cpu/execute.c cpu/step.c fifo/fifo.c
  fifo/heads.c fifo/heap.c fifo/network.c fifo/registry.c fifo/shared.c fifo/switch.c fifo/table.c
  gpu/launch.c gpu/link.c gpu/memory.c gpu/open.c gpu/program.c gpu/proxy.c gpu/tend.c gpu/windows.c
  run.c show.c tuning/advice.c tuning/folder.c tuning/tuner.c watch.c)
target_link_libraries(weft-library PRIVATE weft-peer weft-plans weft-topo weft-reduce weft-plugin)
target_include_directories(weft-library INTERFACE $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}/weft>)
# Its threads stay for the life of the process, so it must too.
target_link_options(weft-library PRIVATE LINKER:-z,nodelete
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(weft-library PROPERTIES OUTPUT_NAME weft EXPORT_NAME weft)
add_library(weft::weft ALIAS weft-library)
configure_file(nccl.h ${PROJECT_BINARY_DIR}/include/nccl.h COPYONLY)
install(TARGETS weft-library EXPORT weft LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(FILES nccl.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/weft)

# NCCL's and RCCL's names are in a folder of their own, so that installing Weft replaces neither.
file(MAKE_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/weft)
foreach(name libnccl.so.2 libnccl.so librccl.so.1 librccl.so)
  file(CREATE_LINK ../libweft.so ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/weft/${name} SYMBOLIC)
  install(FILES ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/weft/${name} DESTINATION ${CMAKE_INSTALL_LIBDIR}/weft)
endforeach()

add_subdirectory(record)
