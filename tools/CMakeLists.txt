# The measurement is a library of its own, because the benchmarks run NCCL's transports under it.
add_library(weft-perf STATIC weft/cli.c weft/control.c weft/launcher.c weft/rendezvous.c)
target_link_libraries(weft-perf PUBLIC weft-base PkgConfig::COMMAND)

add_executable(weft weft/bench/command.c weft/bench/launch.c weft/bench/measure.c
  weft/bench/options.c weft/bench/pattern.c weft/bench/ranks.c weft/bench/report.c
  weft/bench/timeout.c weft/env/command.c weft/env/judge.c weft/env/names.c weft/env/paths.c
  weft/env/settings.c weft/env/sources.c weft/env/variables.c weft/info.c weft/main.c weft/plan/check.c
  weft/plan/command.c weft/plan/report.c weft/plan/show.c weft/topo/command.c weft/topo/dot.c
  weft/topo/host.c weft/topo/json.c weft/topo/text.c weft/topo/labels.c weft/topo/view.c
  weft/tune/command.c weft/tune/measure.c weft/tune/save.c)
target_link_libraries(weft PRIVATE weft-perf weft-plugin weft-library weft-peer weft-reduce weft-topo)
foreach(command doctor perf plot replay run)
  add_subdirectory(weft/${command})
endforeach()

# The version is looked up at every build, and its header changes only if it has.
set(header ${CMAKE_CURRENT_BINARY_DIR}/build_version.h)
add_custom_target(weft-find-version BYPRODUCTS ${header} VERBATIM
  COMMAND ${CMAKE_COMMAND} -Dheader=${header} -P ${CMAKE_CURRENT_SOURCE_DIR}/package/version.cmake)
set(parts plugin)
foreach(part LIBRARY VERBS RDMACM DPDK DRM CUDA HIP HTTP)
  if(WEFT_HAVE_${part})
    string(TOLOWER "${parts} ${part}" parts)
  endif()
endforeach()
add_library(weft-version OBJECT weft/version.c ${header})
add_dependencies(weft-version weft-find-version)
target_compile_options(weft-version PRIVATE -include ${header})
target_compile_definitions(weft-version PRIVATE WEFT_PARTS="${parts}")
target_link_libraries(weft-version PRIVATE PkgConfig::COMMAND)
target_link_libraries(weft PRIVATE weft-version)

set_target_properties(weft PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})
install(TARGETS weft RUNTIME DESTINATION ${CMAKE_INSTALL_BINDIR})
add_subdirectory(weft/trace)
add_subdirectory(weft/why)
