/*
 * `weft perf` over a plugin that flips one bit of each message:
 *
 *   test-faulty-perf OFFSET [options]
 */
#include <stdlib.h>

#include "tools/weft/perf/perf.h"

static size_t offset;

static ncclResult_t flip_and_send(void *comm, void *data, size_t len, int tag, void *mhandle,
				  void *phandle, void **request)
{
	ncclResult_t result;

	((char *)data)[offset] ^= 1;
	result = ncclNetPlugin_v11.isend(comm, data, len, tag, mhandle, phandle, request);
	((char *)data)[offset] ^= 1; /* a small message has been copied by now */
	return result;
}

static const char *transport_of(int device)
{
	(void)device;
	return "tcp";
}

int main(int argc, char **argv)
{
	struct nccl_net_v11 table = ncclNetPlugin_v11;

	setenv("WEFT_TRANSPORTS", "tcp", 1);
	table.isend = flip_and_send;
	offset = strtoul(argv[1], NULL, 10);
	return perf_main(argc - 1, argv + 1, &(struct perf_plugin){ &table, transport_of });
}
