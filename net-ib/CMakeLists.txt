weft_module(net-ib errors.c gid.c lane.c memory.c qp.c survey.c)
target_link_libraries(net-ib PRIVATE PkgConfig::VERBS)
