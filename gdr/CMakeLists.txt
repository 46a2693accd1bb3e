add_library(weft-gdr STATIC dmabuf.c host_register.c loaded.c own_context.c pci.c peermem.c
  scratch.c stage.c stager.c)
target_link_libraries(weft-gdr PUBLIC weft-base)

if(WEFT_HAVE_DRM)
  weft_module(gdr-drm prime.c)
  target_link_libraries(gdr-drm PRIVATE PkgConfig::DRM)
endif()
