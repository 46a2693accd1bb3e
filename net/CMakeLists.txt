# All but what reaches the kernel, which the fault schedules of tests/schedules replace.
set(logic backoff.c bulk.c care.c choose.c claim.c conn.c fault.c fence.c flush.c grant.c greet.c home.c
  lead.c loopback.c mend.c mr.c notes.c offer.c pairing.c path.c pin.c recv.c region.c remains.c
  replay.c report.c scope.c send.c show.c stage.c stripe.c unpack.c watch.c wire.c)
add_library(weft-net STATIC ${logic} bounce.c device.c dial.c door.c open.c service.c trial.c)
target_link_libraries(weft-net PUBLIC weft-net-socket weft-gdr weft-base)
list(TRANSFORM logic PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set(WEFT_NET_LOGIC ${logic} PARENT_SCOPE)
