target_sources(weft-library PRIVATE find.c ipc_map.c ipc_reg.c launch.c link.c memory.c net_link.c open.c
  program.c proxy_net.c proxy_thread.c upload.c)
