add_library(weft-plans STATIC algorithms.c blocks.c build.c check.c choose.c collnet.c fold.c gpu_model.c
  graph.c loads.c msccl.c races.c rank_topo.c relay.c routes.c small_shares.c two_levels.c)
target_link_libraries(weft-plans PUBLIC weft-xml)
