# The HIP module with no GPU: its host code on a stand-in runtime, and its kernels' compiled code.
if(NOT TARGET gpu-hip)
  weft_skipped_test(hip-simulated "the HIP module was not built")
  return()
endif()

add_custom_command(OUTPUT stubs.c DEPENDS gpu-hip stubs.cmake VERBATIM
  COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DMODULE=$<TARGET_FILE:gpu-hip> -P ${CMAKE_CURRENT_SOURCE_DIR}/stubs.cmake)
add_library(sim-hip-stubs OBJECT stubs.c)
set_target_properties(sim-hip-stubs PROPERTIES C_VISIBILITY_PRESET default)

# The kernels' arithmetic, compiled for the CPU.
add_custom_command(OUTPUT float8_kernel.o VERBATIM
  DEPENDS float8_kernel.cpp float8_kernel.h ../../device/elements.h ../../base/minifloat.h ../../base/reduction.h
  COMMAND ${HIP_CLANG} -std=c++17 -O1 -ffp-contract=off -fPIC -fno-exceptions -I${PROJECT_SOURCE_DIR}
          -c ${CMAKE_CURRENT_SOURCE_DIR}/float8_kernel.cpp -o float8_kernel.o)

weft_suite(hip-simulated float8.c float8_kernel.o loading.c topology.c)
target_link_libraries(test-hip-simulated PRIVATE weft-reduce m)
target_compile_definitions(test-hip-simulated PRIVATE STAND_INS="${CMAKE_CURRENT_BINARY_DIR}"
  REAL_RUNTIME="${HIP_LIBRARY}" MODULE="$<TARGET_FILE:gpu-hip>")
set_target_properties(test-hip-simulated PROPERTIES ENABLE_EXPORTS ON)

# weft_hip_stand_in(release version) builds <release>/libamdhip64.so. As the real ones do, it has a
# SONAME with the major release, and versioned symbols.
function(weft_hip_stand_in release version)
  string(REGEX MATCH "^[0-9]+" major ${release})
  add_library(sim-hip-${release} MODULE runtime.c $<TARGET_OBJECTS:sim-hip-stubs>)
  target_compile_definitions(sim-hip-${release} PRIVATE VERSION=${version} __HIP_PLATFORM_AMD__)
  target_include_directories(sim-hip-${release} SYSTEM PRIVATE ${HIP_INCLUDE_DIR})
  target_link_options(sim-hip-${release} PRIVATE LINKER:-soname,libamdhip64.so.${major},--default-symver,-Bsymbolic)
  set_target_properties(sim-hip-${release} PROPERTIES OUTPUT_NAME amdhip64 C_VISIBILITY_PRESET default
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${release})
  add_dependencies(test-hip-simulated sim-hip-${release})
endfunction()

weft_hip_stand_in(6.0 60032831)
weft_hip_stand_in(6.1 60140091)
weft_hip_stand_in(7.0 70051831)
if(ROCM_RELEASE VERSION_LESS 6.2)
  weft_test(hip-simulated hip-simulated LD_LIBRARY_PATH=${CMAKE_CURRENT_BINARY_DIR}/6.1)
else()
  weft_skipped_test(hip-simulated "EXPLICIT_ROCM_VERSION rules out the stand-in's release")
endif()

add_test(NAME hip-code COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/code_check.py)
list(JOIN HIP_COMPILE " " compile)
list(JOIN HIP_TARGETS " " targets)
set_tests_properties(hip-code PROPERTIES ENVIRONMENT "TEST_HIP_COMPILE=${compile};TEST_HIP_TARGETS=${targets}")
