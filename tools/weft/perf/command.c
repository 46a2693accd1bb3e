/* `weft perf` measures Weft's own table. */
#include "net/net.h"
#include "tools/weft/perf/matrix/matrix.h"

static const char *transport_of(int device)
{
	return weft_device_get(WEFT_PORTS, device)->rails[0]->transport->name;
}

int cli_perf(int argc, char **argv)
{
	const struct perf_plugin plugin = { &ncclNetPlugin_v11, transport_of, true };
	struct perf_options options;
	int status = perf_parse_options(argc, argv, &options);

	if (status)
		return status;
	return options.matrix && !options.help ? matrix_run(&options, &plugin)
					       : perf_run(&options, &plugin);
}
