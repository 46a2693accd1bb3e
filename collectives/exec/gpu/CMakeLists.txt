target_sources(weft-library PRIVATE connect.c detached.c find.c ipc_map.c ipc_reg.c launch.c link.c
  memory.c net_link.c open.c order.c p2p.c preconnect.c program.c proxy_net.c proxy_thread.c reach.c
  reclaim.c suspend.c upload.c)
