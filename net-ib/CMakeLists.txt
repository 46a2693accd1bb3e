add_library(weft-ib OBJECT
  alerts.c connect.c errors.c gid.c helpers.c lane.c memory.c optional.c pairs.c probe.c qp.c
  survey.c sysfs.c)
target_link_libraries(weft-ib PUBLIC weft-gdr PkgConfig::VERBS)

weft_module(net-ib)
target_link_libraries(net-ib PRIVATE weft-ib)

if(WEFT_HAVE_RDMACM)
  weft_module(net-ib-cm cm.c)
  target_link_libraries(net-ib-cm PRIVATE weft-ib PkgConfig::RDMACM)
endif()
