# Whole jobs, with a process for each rank and a network namespace for each host.
if(WEFT_SANITIZE STREQUAL thread)
  weft_skipped_test(hosts "this sanitizer cannot follow the forks of a process that has threads")
  return()
endif()
weft_suite(hosts addresses.c drawn_hosts.c ends.c exits.c plugin_ends.c plugin_pair.c ranks.c
  schedules.c sharing.c start.c switch.c ../faults/lan.c)
target_link_libraries(test-hosts PRIVATE weft-library)
add_dependencies(test-hosts other-plugins)
set_target_properties(test-hosts PROPERTIES ENABLE_EXPORTS ON) # for schedules.c's sched_yield()
if(NOT WEFT_SANITIZE)
  add_executable(bench-startup ../bench/startup.c ranks.c ../faults/lan.c)
  target_link_libraries(bench-startup PRIVATE weft-library test-support)
endif()

set(settings WEFT_TRANSPORTS=tcp LD_LIBRARY_PATH=${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
# Reading the real machine would take a third of each rank's time.
list(APPEND settings HWLOC_SYNTHETIC=pu:2 HWLOC_PLUGINS_PATH=)
if(WEFT_SANITIZE)
  list(APPEND settings TEST_SCHEDULES=40 TEST_DRAWS=3)
endif()
weft_test(hosts hosts JOBS 12 EXCEPT start_schedules ${settings})
weft_test(hosts-schedules hosts ONLY start_schedules ${settings})
if(NOT WEFT_SANITIZE) # its ranks keep every core busy, and would starve the other suites
  set_tests_properties(hosts-schedules PROPERTIES RUN_SERIAL ON)
endif()
