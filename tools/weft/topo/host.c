/* Getting a topology from a file, or from this host as a job on all of its GPUs would detect it. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/settings.h"
#include "base/text.h"
#include "net/net.h"
#include "tools/weft/cli.h"
#include "tools/weft/topo/view.h"

static int list_gpus(const struct weft_gpu_runtime *runtime, char (*buses)[16], int *ranks)
{
	int devices = runtime ? runtime->count() : 0, count = 0;

	for (int device = 0; device < devices && count < TOPO_GPUS; device++) {
		ranks[count] = device;
		if (runtime->bus_id(device, buses[count]))
			count++;
	}
	return count;
}

static int list_nics(struct weft_topo_nic *nics)
{
	int count = weft_device_count(WEFT_PORTS);

	for (int i = 0; i < count; i++) {
		const struct weft_device *device = weft_device_get(WEFT_PORTS, i);

		nics[i] = (struct weft_topo_nic){
			.name = device->name,
			.pci_path = device->rails[0]->pci_path,
			.guid = device->rails[0]->guid,
			.device = i,
			.mbps = device->mbps,
			.port = device->rails[0]->port,
			.takes_gpu_memory = device->takes_gpu_pointers || device->takes_dmabufs,
		};
	}
	return count;
}

static int detect(struct weft_topo *topo, char *why, size_t size)
{
	struct weft_topo_nic nics[WEFT_MAX_DEVICES];
	char buses[TOPO_GPUS][16];
	int ranks[TOPO_GPUS], err;
	struct weft_topo_live live = { .buses = (const char (*)[16])buses,
				       .ranks = ranks,
				       .nics = nics };
	struct weft_config config;

	weft_net_open(NULL);
	weft_config_read(&config, environ);
	err = weft_topo_load(topo, config.topo_file);
	if (err)
		return err;
	weft_text_copy(why, size, "WEFT_DEVICE is cpu");
	live.runtime = config.cpu_only ? NULL : topo_find_runtime(why, size);
	live.gpu_count = list_gpus(live.runtime, buses, ranks);
	live.nic_count = list_nics(nics);
	return weft_topo_detect(topo, &live);
}

static int read_file(struct weft_topo *topo, const char *path)
{
	FILE *file = fopen(path, "re");
	char why[320];
	bool good;

	if (!file)
		return cli_error(CLI_FAILED, "cannot open %s: %s", path, strerror(errno));
	good = weft_topo_read(topo, file, why, sizeof(why));
	fclose(file);
	return good ? CLI_OK : cli_error(CLI_FAILED, "%s, %s", path, why);
}

int topo_read_or_detect(struct weft_topo *topo, const char *path, char *why, size_t size)
{
	weft_text_copy(why, size, "none is listed");
	if (path)
		return read_file(topo, path);
	return detect(topo, why, size) ? cli_error(CLI_FAILED, "cannot describe this host")
				       : CLI_OK;
}
