add_library(weft-plans STATIC algorithms.c build.c check.c choose.c collnet.c fold.c graph.c loads.c
  msccl.c races.c rank_topo.c relay.c routes.c)
target_link_libraries(weft-plans PUBLIC weft-xml)
