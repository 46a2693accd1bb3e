add_library(weft-reduce STATIC reduce.c)

# weft_loops(name compiler-options...). No contraction, so that every set gives the same bits.
function(weft_loops name)
  add_library(weft-loops-${name} OBJECT loops.c)
  target_compile_definitions(weft-loops-${name} PRIVATE LOOPS=weft_loops_${name})
  target_compile_options(weft-loops-${name} PRIVATE -ffp-contract=off -fno-trapping-math ${ARGN})
  set_target_properties(weft-loops-${name} PROPERTIES INTERPROCEDURAL_OPTIMIZATION OFF)
  target_sources(weft-reduce PRIVATE $<TARGET_OBJECTS:weft-loops-${name}>)
endfunction()

weft_loops(portable)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  weft_loops(avx2 -mavx2 -mf16c -mprfchw)
  weft_loops(avx512 -mavx512bw -mavx512vl -mavx512dq -mf16c -mprfchw)
endif()
