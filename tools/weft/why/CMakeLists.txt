# A library, for the fuzzer.
add_library(weft-why STATIC blame.c culprits.c jobs.c links.c locate.c members.c notes.c report.c
  stragglers.c)
target_link_libraries(weft-why PUBLIC weft-traces)
target_sources(weft PRIVATE command.c)
target_link_libraries(weft PRIVATE weft-why)
