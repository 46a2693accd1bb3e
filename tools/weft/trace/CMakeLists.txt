# A library, for the fuzzer.
add_library(weft-traces STATIC load.c stream.c words.c)
target_link_libraries(weft-traces PUBLIC weft-perf weft-plans weft-reduce)
target_sources(weft PRIVATE files.c operations.c prometheus.c remote.c source.c stats.c stats_json.c
  table.c top.c)
target_link_libraries(weft PRIVATE weft-traces)

if(WEFT_HAVE_HTTP)
  weft_module(http http.c)
  target_link_libraries(http PRIVATE PkgConfig::HTTP)
  add_dependencies(weft http)
endif()
