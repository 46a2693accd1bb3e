#include "tests/bench/simulated.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/bench/nccl_table.h"

/*
 * NCCL chooses a RoCE GID by reading /sys, where the simulated adapter is not, so it is told which
 * to use. That spares it a search of the table for each connection.
 */
static void tell_nccl_the_gid(const struct sim_device *device)
{
	char index[16];

	snprintf(index, sizeof(index), "%d", device->ports[0].address_index);
	setenv("NCCL_IB_GID_INDEX", index, 1);
}

/* Returns whether the plugin is Weft. */
static bool add_devices(const char *plugin, struct sim_device *devices[2])
{
	bool infiniband = getenv("SIM_INFINIBAND");

	setenv("NCCL_SOCKET_IFNAME", "lo", 1);
	devices[0] = sim_add_device("a", infiniband, 1);
	devices[1] = sim_add_device("b", infiniband, 1);
	if (!strcmp(plugin, "weft"))
		return true;
	if (!infiniband)
		tell_nccl_the_gid(devices[0]);
	return false;
}

const struct nccl_net_v11 *simulated_table(const char *plugin, struct sim_device *devices[2])
{
	return add_devices(plugin, devices) ? &ncclNetPlugin_v11 : nccl_table(plugin, "ncclNetIb");
}

const struct nccl_rma_v17 *simulated_rma_table(const char *plugin, struct sim_device *devices[2])
{
	setenv("WEFT_RMA", "on", 1); /* No net table is started first, as one is under NCCL. */
	return add_devices(plugin, devices) ? &ncclRmaPlugin_v17 : nccl_rma_table(plugin);
}
