target_sources(weft PRIVATE buffers.c command.c convert.c files.c matching.c members.c perform.c
  report.c rounds.c run.c script.c steps.c)
target_link_libraries(weft PRIVATE weft-record)
