#include "tests/gpu/adapter.h"

#include "gdr/gdr.h"

struct sim_device *adapters[ADAPTERS];

/* A real adapter writes in order and cudaMemcpy does not, so writes to the GPU go through gdr/. */
static void move_for_adapter(void *to, const void *from, size_t len)
{
	struct weft_stager *stager = weft_gdr_stager(to);
	char *bytes = malloc(len);

	MUST(bytes);
	gpu_copy(bytes, from, len);
	if (stager)
		MUST(!weft_gdr_write(stager, to, bytes, len));
	else
		gpu_copy(to, bytes, len);
	free(bytes);
}

void adapters_add(enum adapter_place place)
{
	char bus[16], topology[512];

	unsetenv("WEFT_TRANSPORTS");
	setenv("WEFT_STALL_MS", "60000", 1);
	CUDA(cudaDeviceGetPCIBusId(bus, sizeof(bus), 0));
	snprintf(topology, sizeof(topology),
		 "<system version='1'><cpu numaid='0'>"
		 "<pci busid='ffff:01:00.0'><pci busid='%s'><gpu/></pci>%s"
		 "<pci busid='ffff:03:00.0'><nic><net name='a'/></nic></pci></pci>"
		 "</cpu><cpu numaid='1'><nic><net name='b'/></nic></cpu></system>",
		 bus, place == ON_GPUS_SWITCH ? "" : "</pci><pci busid='ffff:02:00.0'>");
	set_file("NCCL_TOPO_FILE", topology);
	sim_write("sys/module/nvidia_peermem/version", "1");
	sim_gpu_copy = move_for_adapter;
	adapters[0] = plug(sim_add_device("a", ROCE, 1), "nic0");
	adapters[1] = plug(sim_add_device("b", ROCE, 1), "nic1");
}

void adapters_set_ports(bool up)
{
	for (int i = 0; i < ADAPTERS; i++)
		set_port(adapters[i], up);
}

#ifdef SIMULATED
/* The simulated GPU's memory is mapped from files named sim-gpu. */
static bool is_gpu_memory(const void *pointer)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	bool found = false;
	char line[512];

	MUST(maps);
	while (!found && fgets(line, sizeof(line), maps)) {
		char *dash;
		uintptr_t start = strtoull(line, &dash, 16);
		uintptr_t end = strtoull(dash + 1, NULL, 16);

		found = start <= (uintptr_t)pointer && (uintptr_t)pointer < end &&
			strstr(line, "memfd:sim-gpu");
	}
	fclose(maps);
	return found;
}
#else
static bool is_gpu_memory(const void *pointer)
{
	struct cudaPointerAttributes attributes;

	CUDA(cudaPointerGetAttributes(&attributes, pointer));
	return attributes.type == cudaMemoryTypeDevice;
}
#endif

int adapters_gpu_regions(void)
{
	const struct sim_fabric *fabric = sim_fabric();
	int count = 0;

	sim_lock();
	for (uint32_t i = 0; i < fabric->mr_slots.end; i++)
		if (fabric->mrs[i].key && is_gpu_memory(fabric->mrs[i].memory))
			count++;
	sim_unlock();
	return count;
}
