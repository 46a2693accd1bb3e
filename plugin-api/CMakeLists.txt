add_library(weft-tuning STATIC tuner/table.c)
target_link_libraries(weft-tuning PUBLIC weft-base)

# The module does not link net/ or gdr/. It calls its host's copy through collnet/ops.h.
weft_module(collnet collnet/listen.c collnet/module.c collnet/pipe.c collnet/ring.c)
target_link_libraries(collnet PRIVATE weft-reduce)
# Whatever links weft-plugin has the module built too. An object library passes on no dependency of
# its own, but an interface library does.
add_library(weft-needs-collnet INTERFACE)
add_dependencies(weft-needs-collnet collnet)

add_library(weft-plugin OBJECT adapters.c collnet_tables.c plugin.c rma_tables.c unpack.c
  tuner/tuner.c)
target_link_libraries(weft-plugin PUBLIC weft-net weft-tuning weft-needs-collnet)

# NCCL 2.28 and 2.29 unload the plugin with their last communicator, forget its name, and then look
# for libnccl-net.so. A library that stays loaded under that SONAME is what they find.
foreach(host nccl rccl)
  add_library(${host}-net-weft MODULE)
  target_link_libraries(${host}-net-weft PRIVATE weft-plugin)
  target_link_options(${host}-net-weft PRIVATE
    LINKER:-soname,lib${host}-net.so LINKER:-z,nodelete
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  install(TARGETS ${host}-net-weft LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endforeach()
# RCCL would load the table unasked, and its layouts there have not been checked.
target_sources(nccl-net-weft PRIVATE profiler.c)
