add_library(weft-xml STATIC xml.c)
target_link_libraries(weft-xml PUBLIC weft-base PkgConfig::LIBRARY)
