# Finds what the HIP module needs: the runtime, and a clang that knows some of GPU_TARGETS. Sets
# HIP_FOUND, HIP_TARGETS and ROCM_RELEASE, which is the oldest release that the module will run on.
set(ROCM_PATH "$ENV{ROCM_PATH}" CACHE PATH "ROCm's prefix, if it is not /opt/rocm or the system's")
set(EXPLICIT_ROCM_VERSION "" CACHE STRING "The oldest ROCm release to run on, as x.y.z, if not 6.1")
set(hints ${ROCM_PATH} /opt/rocm)
find_path(HIP_INCLUDE_DIR hip/hip_runtime_api.h HINTS ${hints} PATH_SUFFIXES include)
find_library(HIP_LIBRARY amdhip64 HINTS ${hints} PATH_SUFFIXES lib)
find_program(HIP_CLANG NAMES amdclang clang-22 clang-21 clang-20 clang-19 clang HINTS ${hints}
             PATH_SUFFIXES bin llvm/bin)

string(STRIP "${EXPLICIT_ROCM_VERSION}" ROCM_RELEASE)
if(NOT ROCM_RELEASE MATCHES "^([0-9]+\\.[0-9]+\\.[0-9]+)?$")
  message(FATAL_ERROR "EXPLICIT_ROCM_VERSION is '${EXPLICIT_ROCM_VERSION}'. Accepted: x.y.z, such as 6.4.0.")
endif()
if(NOT HIP_INCLUDE_DIR OR NOT HIP_LIBRARY OR NOT HIP_CLANG OR WEFT_HIP MATCHES "^[Oo][Ff][Ff]$")
  return()
endif()
# The installed release does not count, since a program may bring its own. Before 6.1, a thread in
# the relaxed capture mode could not wait for a stream while another was being captured.
if(ROCM_RELEASE VERSION_LESS 6.1)
  set(ROCM_RELEASE 6.1.0)
endif()

set(HIP_COMPILE ${HIP_CLANG} -x hip -nogpuinc -nogpulib)
# hip_accepts(result options...): whether the primitives compile and link with the options.
function(hip_accepts result)
  execute_process(COMMAND ${HIP_COMPILE} ${ARGN} -std=c++17 -I${PROJECT_SOURCE_DIR} -include device/work.h
                          -c ${PROJECT_SOURCE_DIR}/device/dialect.h -o ${PROJECT_BINARY_DIR}/hip-probe.o
                  RESULT_VARIABLE failed OUTPUT_QUIET ERROR_QUIET)
  string(COMPARE EQUAL "${failed}" 0 accepted)
  set(${result} ${accepted} PARENT_SCOPE)
endfunction()

set(HIP_TARGETS "")
foreach(target ${GPU_TARGET_LIST})
  if(target MATCHES "^gfx")
    hip_accepts(known --offload-arch=${target})
    if(known)
      list(APPEND HIP_TARGETS ${target})
    else()
      message(STATUS "Weft: ${HIP_CLANG} cannot build for ${target}, which is left out")
    endif()
  endif()
endforeach()
if(HIP_TARGETS)
  set(HIP_FOUND TRUE)
endif()
