# Further names of the libraries. Each is a symbolic link, except in a wheel, which cannot hold one.
# There it is a library with no code that needs the real one. The loader then searches the real one
# for every symbol, and a process still has only one copy of it.

# weft_alias(alias file): both paths are relative to the folder of libraries.
function(weft_alias alias file)
  get_filename_component(folder ${alias} DIRECTORY)
  get_filename_component(name ${alias} NAME)
  file(RELATIVE_PATH relative /${folder} /${file})
  set(made ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${alias})
  file(MAKE_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${folder})
  if(SKBUILD)
    # The linker records a library's SONAME as the name to load. A stand-in supplies the path.
    string(MAKE_C_IDENTIFIER ${alias} id)
    set(link ${CMAKE_C_COMPILER} -shared -nostdlib -Wl,-z,noexecstack)
    add_custom_command(OUTPUT ${made} VERBATIM
      COMMAND ${link} -x c /dev/null -Xlinker -soname=$ORIGIN/${relative} -o ${id}.so
      COMMAND ${link} -Wl,--no-as-needed ${id}.so -Wl,-soname,${name} -o ${made})
    add_custom_target(${id} ALL DEPENDS ${made})
  else()
    file(CREATE_LINK ${relative} ${made} SYMBOLIC)
  endif()
  install(FILES ${made} DESTINATION ${CMAKE_INSTALL_LIBDIR}/${folder})
endfunction()

# `weft run` puts this folder on a job's search path, where lib/ might hide the job's own libraries.
if(TARGET weft AND NOT SKBUILD)
  foreach(name libnccl-net-weft.so librccl-net-weft.so libweft.so)
    weft_alias(${lib_to_run}/${name} ${name})
  endforeach()
endif()

if(TARGET weft-library)
  # NCCL's and RCCL's names are in a folder of their own, so that installing Weft replaces neither.
  foreach(name libnccl.so.2 libnccl.so librccl.so.1 librccl.so)
    weft_alias(weft/${name} libweft.so)
  endforeach()

  # This prefix is for build scripts that look for NCCL. A program linked against it loads libweft.so.
  install(FILES collectives/nccl.h DESTINATION ${CMAKE_INSTALL_LIBDIR}/weft/nccl/include)
  weft_alias(weft/nccl/lib/libnccl.so.2 libweft.so)
  weft_alias(weft/nccl/lib/libweft.so libweft.so)
  if(SKBUILD) # The linker takes no symbols from a library's dependencies, but it follows a script.
    file(WRITE ${PROJECT_BINARY_DIR}/libnccl.so "INPUT(../../../libweft.so)\n")
    install(FILES ${PROJECT_BINARY_DIR}/libnccl.so DESTINATION ${CMAKE_INSTALL_LIBDIR}/weft/nccl/lib)
  else()
    weft_alias(weft/nccl/lib/libnccl.so libweft.so)
  endif()
endif()
