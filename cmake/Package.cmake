# The files by which others find an installed Weft. Every path is relative, so the tree can be moved.
include(CMakePackageConfigHelpers)

install(FILES LICENSE README.md CHANGELOG.md DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(DIRECTORY docs/ DESTINATION ${CMAKE_INSTALL_DOCDIR}/docs)

# The licences of others' code in the binaries. xxHash's is the first comment of its header.
set(WEFT_NOTICES "" CACHE PATH "A folder with the licences of libraries that are linked statically")
file(READ ${XXHASH_INCLUDE_DIR}/xxhash.h notice LIMIT 4096)
string(REGEX REPLACE "\\*/.*" "*/\n" notice "${notice}")
file(WRITE ${PROJECT_BINARY_DIR}/xxhash.txt "${notice}")
install(FILES ${PROJECT_BINARY_DIR}/xxhash.txt DESTINATION ${CMAKE_INSTALL_DOCDIR}/notices)
if(WEFT_NOTICES)
  install(DIRECTORY ${WEFT_NOTICES}/ DESTINATION ${CMAKE_INSTALL_DOCDIR}/notices)
endif()

if(TARGET weft-library)
  set(lib ${CMAKE_INSTALL_LIBDIR})
  install(EXPORT weft NAMESPACE weft:: FILE weft-config.cmake DESTINATION ${lib}/cmake/weft)
  write_basic_package_version_file(weft-config-version.cmake COMPATIBILITY AnyNewerVersion)
  install(FILES ${PROJECT_BINARY_DIR}/weft-config-version.cmake DESTINATION ${lib}/cmake/weft)

  file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(tools/package/weft.pc.in weft.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/weft.pc DESTINATION ${lib}/pkgconfig)

  # Compilers cannot read each other's compiled modules, so Fortran's is installed as source.
  install(FILES fortran/nccl.f90 DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/weft)

  # scikit-build-core puts the Python package into a wheel itself.
  if(NOT SKBUILD)
    file(MAKE_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/weft/python)
    file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python/weft ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/weft/python/weft SYMBOLIC)
    install(DIRECTORY python/weft DESTINATION ${lib}/weft/python PATTERN __pycache__ EXCLUDE)
  endif()
endif()

if(TARGET weft)
  install(FILES tools/package/completion.bash RENAME weft
          DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
  install(DIRECTORY tools/monitoring DESTINATION ${CMAKE_INSTALL_DATADIR}/weft)
  if(NOT CMAKE_CROSSCOMPILING)
    install(CODE "set(weft \"$<TARGET_FILE:weft>\")
      set(release ${PROJECT_VERSION})
      set(pages \"${PROJECT_BINARY_DIR}/man\")
      include(\"${PROJECT_SOURCE_DIR}/tools/package/manual.cmake\")")
    install(DIRECTORY ${PROJECT_BINARY_DIR}/man/ DESTINATION ${CMAKE_INSTALL_MANDIR})
  endif()
endif()

# A module loads only where its libraries are installed, so the package does not require them.
if(CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  set(CPACK_GENERATOR DEB)
  set(CPACK_STRIP_FILES ON)
  set(CPACK_PACKAGE_CONTACT "The Weft developers")
  set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "${PROJECT_DESCRIPTION}")
  set(CPACK_PACKAGE_DESCRIPTION "A network plugin for NCCL and RCCL, a collective library with\nNCCL's API, and the weft command.")
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION net)
  set(CPACK_PROJECT_CONFIG_FILE ${PROJECT_SOURCE_DIR}/tools/package/deb.cmake)
  set(CPACK_WEFT_BUILD ${PROJECT_BINARY_DIR})
  set(CPACK_WEFT_OBJDUMP ${CMAKE_OBJDUMP})
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "ibverbs-providers, libibverbs1, libmicrohttpd12, librdmacm1")
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS "dpdk, gnuplot-nox, graphviz")
  get_property(targets GLOBAL PROPERTY WEFT_MODULES)
  set(binaries "")
  foreach(target ${targets} nccl-net-weft weft-library weft)
    if(TARGET ${target})
      string(APPEND binaries "$<TARGET_FILE:${target}>\n")
    endif()
  endforeach()
  file(GENERATE OUTPUT binaries.txt CONTENT "${binaries}")
  include(CPack)
endif()
