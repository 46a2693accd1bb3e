/* `weft perf` measures Weft's own table. */
#include "net/net.h"
#include "tools/weft/perf/perf.h"

static const char *transport_of(int device)
{
	return weft_device_get(WEFT_PORTS, device)->rails[0]->transport->name;
}

int cli_perf(int argc, char **argv)
{
	return perf_main(argc, argv, &(struct perf_plugin){ &ncclNetPlugin_v11, transport_of });
}
