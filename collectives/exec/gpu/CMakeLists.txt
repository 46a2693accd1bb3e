target_sources(weft-library PRIVATE
  setup/find.c setup/open.c setup/preconnect.c setup/reach.c setup/suspend.c
  connect.c detached.c ipc_map.c ipc_reg.c launch.c link.c memory.c net_link.c one_sided.c order.c p2p.c
  program.c proxy_net.c proxy_thread.c reclaim.c share.c upload.c)
