add_library(weft-base STATIC
  addr.c assert.c conffile.c console.c cpu.c descriptors.c filter.c lock.c log.c loop.c module.c notice.c ordered.c
  pool.c semaphore.c settings.c settings_table.c socket.c text.c trace/writer.c trace/calls.c trace/files.c
  trace/links.c trace/sums.c checksum/checksum.c host/addrs.c host/routes.c)
target_link_libraries(weft-base PUBLIC Threads::Threads ${CMAKE_DL_LIBS} m)

find_path(XXHASH_INCLUDE_DIR xxhash.h)
if(NOT XXHASH_INCLUDE_DIR)
  message(FATAL_ERROR "Weft needs the header of xxHash 0.8 or later: install libxxhash-dev.")
endif()
set(instruction_sets base)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  list(APPEND instruction_sets avx2 avx512f)
endif()
foreach(set ${instruction_sets})
  add_library(weft-xxh3-${set} OBJECT checksum/xxh3.c)
  target_include_directories(weft-xxh3-${set} SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
  target_compile_definitions(weft-xxh3-${set} PRIVATE WEFT_XXH3=weft_xxh3_${set})
  # gcc's -O3 unrolls its loops so far that they run at a third of the speed.
  target_compile_options(weft-xxh3-${set} PRIVATE -O2 -fno-lto -fno-sanitize=all
    $<$<NOT:$<STREQUAL:${set},base>>:-m${set}>)
  target_sources(weft-base PRIVATE $<TARGET_OBJECTS:weft-xxh3-${set}>)
endforeach()
