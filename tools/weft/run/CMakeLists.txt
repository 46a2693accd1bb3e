target_sources(weft PRIVATE command.c memory.c open_mpi.c settings.c)
set_property(TARGET weft APPEND PROPERTY COMPILE_DEFINITIONS WEFT_LIB_TO_RUN="${lib_to_run}")
