add_library(weft-ib OBJECT
  async_event.c connect.c datapath.c discover.c ep.c errors.c fork.c gid.c
  gid_pair.c keepalive.c mr.c optional.c path_mtu.c sysfs.c)
target_link_libraries(weft-ib PUBLIC weft-gdr PkgConfig::VERBS)

weft_module(net-ib)
target_link_libraries(net-ib PRIVATE weft-ib)

if(WEFT_HAVE_RDMACM)
  weft_module(net-ib-cm rdma_cm.c)
  target_link_libraries(net-ib-cm PRIVATE weft-ib PkgConfig::RDMACM)
endif()
