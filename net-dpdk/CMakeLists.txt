# The protocol needs no DPDK, so it is built, tested and fuzzed everywhere.
add_library(weft-flow STATIC args.c congestion.c flow.c flow_ack.c flow_group.c flow_rx.c
  flow_tx.c frame.c)
target_link_libraries(weft-flow PUBLIC weft-base)

if(WEFT_HAVE_DPDK)
  weft_module(net-dpdk discover.c eal.c ep.c memif.c port.c queue.c queue_tx.c threads.c)
  target_link_libraries(net-dpdk PRIVATE weft-flow PkgConfig::DPDK)
  target_link_options(net-dpdk PRIVATE LINKER:--as-needed)
endif()
