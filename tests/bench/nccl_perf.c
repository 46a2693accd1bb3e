/* `weft perf` over NCCL's own transports:  nccl-perf LIBNCCL ncclNetSocket|ncclNetIb [options] */
#include <string.h>

#include "tests/bench/nccl_table.h"
#include "tools/weft/perf/perf.h"

static const char *transport;

static const char *transport_of(int device)
{
	(void)device;
	return transport;
}

int main(int argc, char **argv)
{
	if (argc < 3)
		return cli_error(CLI_USAGE, "usage: nccl-perf LIBNCCL TABLE [options]");
	transport = strcmp(argv[2], "ncclNetIb") != 0 ? "tcp" : "ib";
	return perf_main(
		argc - 2, argv + 2,
		&(struct perf_plugin){ nccl_table(argv[1], argv[2]), transport_of, false });
}
