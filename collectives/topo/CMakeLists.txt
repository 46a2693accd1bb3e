add_library(weft-topo STATIC detect.c machine.c node.c paths.c query.c read.c write.c)
target_link_libraries(weft-topo PUBLIC weft-xml weft-plans)
