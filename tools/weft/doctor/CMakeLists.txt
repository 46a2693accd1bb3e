target_sources(weft PRIVATE arp.c causes.c command.c flow.c gpu.c gpu_verdict.c host.c limits.c
  lists.c loader.c log.c pairs.c pci.c peer.c ports.c report.c verdict.c
  fleet/compare.c fleet/facts.c fleet/launch.c fleet/merge.c fleet/report.c)
