# The files by which others find an installed Weft. Every path is relative, so the tree can be moved.
include(CMakePackageConfigHelpers)

install(FILES LICENSE README.md DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(DIRECTORY docs/ DESTINATION ${CMAKE_INSTALL_DOCDIR}/docs)

# weft_install_link(link target): both paths are relative to the prefix.
function(weft_install_link link target)
  get_filename_component(folder ${link} DIRECTORY)
  file(RELATIVE_PATH relative /${folder} /${target})
  get_filename_component(made ${PROJECT_BINARY_DIR}/links/${link} ABSOLUTE)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/links/${folder})
  file(CREATE_LINK ${relative} ${made} SYMBOLIC)
  install(FILES ${made} DESTINATION ${folder})
endfunction()

if(TARGET weft-library)
  set(lib ${CMAKE_INSTALL_LIBDIR})
  install(EXPORT weft NAMESPACE weft:: FILE weft-config.cmake DESTINATION ${lib}/cmake/weft)
  write_basic_package_version_file(weft-config-version.cmake COMPATIBILITY AnyNewerVersion)
  install(FILES ${PROJECT_BINARY_DIR}/weft-config-version.cmake DESTINATION ${lib}/cmake/weft)

  file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(tools/package/weft.pc.in weft.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/weft.pc DESTINATION ${lib}/pkgconfig)

  # This prefix is for build scripts that look for NCCL. A program linked against it loads libweft.so.
  weft_install_link(${lib}/weft/nccl/include/nccl.h ${CMAKE_INSTALL_INCLUDEDIR}/weft/nccl.h)
  foreach(name libnccl.so libnccl.so.2 libweft.so)
    weft_install_link(${lib}/weft/nccl/lib/${name} ${lib}/libweft.so)
  endforeach()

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
  execute_process(COMMAND getconf GNU_LIBC_VERSION OUTPUT_VARIABLE libc ERROR_QUIET)
  string(REGEX MATCH "[0-9.]+" libc "${libc}")
  set(CPACK_GENERATOR DEB)
  set(CPACK_STRIP_FILES ON)
  set(CPACK_PACKAGE_CONTACT "The Weft developers")
  set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "${PROJECT_DESCRIPTION}")
  set(CPACK_PACKAGE_DESCRIPTION "A network plugin for NCCL and RCCL, a collective library with\nNCCL's API, and the weft command.")
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION net)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "libc6 (>= ${libc}), libexpat1, libhwloc15, libjson-c5")
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "ibverbs-providers, libibverbs1, libmicrohttpd12, librdmacm1")
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS "dpdk, gnuplot-nox, graphviz")
  include(CPack)
endif()
