# The library writes recordings, and the command reads them.
add_library(weft-record STATIC format.c read.c write.c)
target_link_libraries(weft-record PUBLIC weft-peer)
target_link_libraries(weft-library PRIVATE weft-record)
