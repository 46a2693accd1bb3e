# Optional parts. Each -DWEFT_<PART> is AUTO (build it if possible), ON (require it) or OFF.
find_package(Threads REQUIRED)
find_package(PkgConfig QUIET)

set(WEFT_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=: address,undefined or thread")
option(WEFT_ASSERTS "Check invariants at run time. Debug and sanitized builds always do" OFF)
option(WEFT_QUICK_LINKS "With gcc, link tests and benchmarks with no link-time optimisation" OFF)
option(WEFT_WERROR "Treat compiler warnings as errors" OFF)

# weft_part(NAME what packages pkg-config-modules...) sets WEFT_HAVE_<NAME> and PkgConfig::<NAME>.
# If no pkg-config module is named, the caller sets <NAME>_FOUND to say whether the part can be built.
function(weft_part name what packages)
  set(WEFT_${name} AUTO CACHE STRING "Build ${what}: AUTO, ON or OFF")
  set_property(CACHE WEFT_${name} PROPERTY STRINGS AUTO ON OFF)
  string(TOUPPER "${WEFT_${name}}" wanted)
  if(NOT wanted MATCHES "^(AUTO|ON|OFF|YES|NO|TRUE|FALSE|1|0)$")
    message(FATAL_ERROR "WEFT_${name} is '${WEFT_${name}}'. Accepted: AUTO, ON, OFF.")
  endif()
  set(WEFT_HAVE_${name} FALSE PARENT_SCOPE)
  if(NOT wanted)
    message(STATUS "Weft: ${what}: no (WEFT_${name} is OFF)")
    return()
  endif()
  if(ARGN)
    set(packages "pkg-config and ${packages}")
  endif()
  if(ARGN AND PKG_CONFIG_FOUND)
    pkg_check_modules(${name} QUIET IMPORTED_TARGET ${ARGN})
  endif()
  if(${name}_FOUND AND (WEFT_HAVE_LIBRARY OR NOT packages MATCHES "the library needs"))
    message(STATUS "Weft: ${what}: yes")
    set(WEFT_HAVE_${name} TRUE PARENT_SCOPE)
  elseif(wanted STREQUAL "AUTO")
    message(STATUS "Weft: ${what}: no (install ${packages})")
  else()
    message(SEND_ERROR "WEFT_${name} requires ${what}: install ${packages}.") # and go on, to name them all
  endif()
endfunction()

# libibverbs 1.13 is rdma-core 35, which has the GID table, dma-buf and fork status calls.
weft_part(VERBS "the verbs module" "libibverbs-dev 35 or later" "libibverbs>=1.13")
weft_part(RDMACM "connecting through rdma_cm" "librdmacm-dev" librdmacm)
weft_part(DRM "dma-buf export through libdrm" "libdrm-dev" libdrm)
weft_part(DPDK "the DPDK module" "libdpdk-dev 22.11 or later" "libdpdk>=22.11")
weft_part(LIBRARY "the collective library" "libhwloc-dev and libexpat1-dev" "hwloc>=2.1" expat)
weft_part(COMMAND "the weft command" "libjson-c-dev and what the library needs" "json-c>=0.15")
weft_part(HTTP "the server of metrics" "libmicrohttpd-dev" "libmicrohttpd>=0.9.73")
if(NOT CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  set(WEFT_TESTS OFF CACHE STRING "Build the tests: AUTO, ON or OFF")
endif()
weft_part(TESTS "the tests" "libcriterion-dev, libjson-c-dev and what the library needs" criterion
          "json-c>=0.15")

set(GPU_TARGETS "sm_80;sm_90;gfx90a;gfx942;gfx950" CACHE STRING
    "GPU architectures. Newer NVIDIA ones compile the last sm_ target's PTX when they load it")
string(TOLOWER "${GPU_TARGETS}" GPU_TARGET_LIST)
string(REGEX MATCHALL "[^;, ]+" GPU_TARGET_LIST "${GPU_TARGET_LIST}")
foreach(target ${GPU_TARGET_LIST})
  if(NOT target MATCHES "^(sm_[0-9]+[a-z]?|gfx9[0-9a-f]+(:.+)?)$")
    message(FATAL_ERROR "GPU_TARGETS has '${target}'. Accepted: NVIDIA's, such as sm_90, and AMD's "
                        "with wavefronts of 64, such as gfx942.")
  endif()
endforeach()

set(CUDA_TARGETS ${GPU_TARGET_LIST})
list(FILTER CUDA_TARGETS INCLUDE REGEX "^sm_")
find_package(CUDAToolkit 12 QUIET)
if(CUDAToolkit_FOUND AND CUDA_TARGETS)
  set(CUDA_FOUND TRUE)
endif()
weft_part(CUDA "the CUDA module" "the CUDA toolkit 12 or later, and have an sm_ in GPU_TARGETS")

include(${CMAKE_CURRENT_LIST_DIR}/Hip.cmake)
weft_part(HIP "the HIP module" "HIP's runtime, lld, llvm and a clang that knows a gfx in GPU_TARGETS")
