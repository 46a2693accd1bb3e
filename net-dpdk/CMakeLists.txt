# The protocol needs no DPDK, so it is built, tested and fuzzed everywhere.
add_library(weft-flow STATIC acks.c flow.c frame.c inflow.c outflow.c share.c window.c)
target_link_libraries(weft-flow PUBLIC weft-base)

if(WEFT_HAVE_DPDK)
  weft_module(net-dpdk eal.c lane.c link.c memif.c port.c prepare.c survey.c)
  target_link_libraries(net-dpdk PRIVATE weft-flow PkgConfig::DPDK)
  target_link_options(net-dpdk PRIVATE LINKER:--as-needed)
endif()
