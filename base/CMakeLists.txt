add_library(weft-base STATIC
  addr.c assert.c conffile.c console.c cpu.c descriptors.c filter.c lock.c log.c loop.c module.c notice.c ordered.c settings.c
  settings_table.c socket.c text.c trace.c trace_files.c host/addrs.c host/routes.c)
target_link_libraries(weft-base PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
