add_library(weft-net STATIC
  accept.c bulk.c care.c conn.c connect.c device.c dial.c door.c fault.c flush.c mr.c open.c recv.c
  region.c scope.c send.c service.c stripe.c wire.c)
target_link_libraries(weft-net PUBLIC weft-net-socket weft-gdr weft-base)
