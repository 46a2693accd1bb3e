target_sources(weft-perf PRIVATE link.c marks.c measure.c memory.c one_sided.c options.c path.c
  perftest.c report.c run.c sync.c trial.c ../results.c ../topo/runtime.c)
target_link_libraries(weft-perf PUBLIC weft-net weft-gdr)

# The matrix is a library of its own, because a test runs it with scripted workers.
add_library(weft-matrix STATIC command.c matrix/agent.c matrix/baseline.c matrix/blame.c
  matrix/json.c matrix/judge.c matrix/limits.c matrix/plan.c matrix/rendezvous.c matrix/rounds.c
  matrix/run.c matrix/tables.c matrix/words.c)
target_link_libraries(weft-matrix PUBLIC weft-perf)
target_sources(weft PRIVATE matrix/worker.c)
target_link_libraries(weft PRIVATE weft-matrix PkgConfig::LIBRARY)
