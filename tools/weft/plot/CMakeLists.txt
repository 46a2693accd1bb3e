target_sources(weft PRIVATE command.c curves.c heat.c picture.c script.c)
target_link_libraries(weft PRIVATE m)
