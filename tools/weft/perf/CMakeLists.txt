target_sources(weft-perf PRIVATE link.c marks.c measure.c memory.c one_sided.c options.c path.c
  perftest.c report.c run.c sync.c trial.c ../topo/runtime.c)
target_link_libraries(weft-perf PUBLIC weft-net weft-gdr)
target_sources(weft PRIVATE command.c matrix/agent.c matrix/judge.c matrix/rendezvous.c matrix/plan.c
  matrix/report.c matrix/rounds.c matrix/run.c matrix/worker.c)
