/* Weft's or NCCL's table on two simulated adapters, for the benchmarks that compare them. */
#ifndef WEFT_TESTS_BENCH_SIMULATED_H
#define WEFT_TESTS_BENCH_SIMULATED_H

#include "plugin-api/nccl_rma.h"
#include "tests/sim/sim.h"

/*
 * Add devices 0 and 1, which are RoCE or with SIM_INFINIBAND=1 InfiniBand. Returns Weft's table for
 * "weft", or else the IB table of the NCCL library at that path, not yet initialised.
 */
const struct nccl_net_v11 *simulated_table(const char *plugin, struct sim_device *devices[2]);
/* The same for the RMA tables. */
const struct nccl_rma_v17 *simulated_rma_table(const char *plugin, struct sim_device *devices[2]);

#endif
