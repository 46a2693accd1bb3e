add_library(weft-net-socket STATIC copy_thread.c discover.c ep.c recv.c send.c)
target_link_libraries(weft-net-socket PUBLIC weft-base)
