/*
 * Not every toolkit has NVML's header, so this file declares the few types and calls that it needs.
 */
#include "device/nvml.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#define MAX_LINKS 36
#define REMOTE_IS_GPU 0
#define REMOTE_IS_SWITCH 2
#define FABRIC_COMPLETED 3

/* The ids of NVML's fields. */
enum {
	NVLINK_STATE = 165,
	C2C_COUNT = 170,
	C2C_STATUS,
	C2C_RATE
};

struct pci_info {
	char short_id[16];
	unsigned domain, bus, device, ids, subsystem_ids;
	char id[32];
};

struct field {
	unsigned id, scope;
	long long time, latency;
	int type, status;
	union {
		unsigned value;
		long long widest;
	};
};

struct fabric_info {
	unsigned char cluster[16];
	int status;
	unsigned clique;
	unsigned char state;
};

/* Every call returns 0 on success. Old drivers lack remote_type and fabric. */
static struct {
	int (*find)(const char *bus, void **gpu);
	int (*capability)(void *gpu, int *major, int *minor);
	int (*fields)(void *gpu, int count, struct field *fields);
	int (*link_state)(void *gpu, unsigned link, int *active);
	int (*remote_pci)(void *gpu, unsigned link, struct pci_info *pci);
	int (*remote_type)(void *gpu, unsigned link, int *type);
	int (*fabric)(void *gpu, struct fabric_info *info);
	bool usable;
} nvml;

static void load_nvml(void)
{
	void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
	int (*init)(void) = library ? dlsym(library, "nvmlInit_v2") : NULL;

	if (!init || init())
		return;
	nvml.remote_type = dlsym(library, "nvmlDeviceGetNvLinkRemoteDeviceType");
	nvml.fabric = dlsym(library, "nvmlDeviceGetGpuFabricInfo");
	nvml.find = dlsym(library, "nvmlDeviceGetHandleByPciBusId_v2");
	nvml.capability = dlsym(library, "nvmlDeviceGetCudaComputeCapability");
	nvml.fields = dlsym(library, "nvmlDeviceGetFieldValues");
	nvml.link_state = dlsym(library, "nvmlDeviceGetNvLinkState");
	nvml.remote_pci = dlsym(library, "nvmlDeviceGetNvLinkRemotePciInfo_v2");
	nvml.usable =
		nvml.find && nvml.capability && nvml.fields && nvml.link_state && nvml.remote_pci;
}

/* Returns 0 if the GPU does not have the field. */
static unsigned read_field(void *gpu, unsigned id, unsigned scope)
{
	struct field field = { .id = id, .scope = scope };

	return nvml.fields(gpu, 1, &field) || field.status ? 0 : field.value;
}

/* From Hopper on, the state is a field. */
static bool is_active(void *gpu, unsigned link)
{
	int active = 0;

	return read_field(gpu, NVLINK_STATE, link) == 1 ||
	       (!nvml.link_state(gpu, link, &active) && active == 1);
}

/*
 * Count one active link. A far end with no bus id is a switch that a virtual machine cannot see, or
 * that is in another chassis.
 */
static void add_link(void *gpu, unsigned link, struct weft_gpu_topo *out)
{
	struct weft_gpu_link found = { .to_switch = true };
	struct pci_info pci = { 0 };
	int type = -1, i = 0;

	if (nvml.remote_type && nvml.remote_type(gpu, link, &type))
		type = -1;
	if (type != REMOTE_IS_SWITCH && !nvml.remote_pci(gpu, link, &pci) &&
	    (type == REMOTE_IS_GPU || pci.bus < 0xff)) {
		snprintf(found.bus, sizeof(found.bus), "%04x:%02x:%02x.0", pci.domain & 0xfffffff,
			 pci.bus & 0xff, pci.device & 0xff);
		found.to_switch = false;
	}
	while (i < out->link_count && strcmp(out->links[i].bus, found.bus) != 0)
		i++;
	if (i == out->link_count)
		out->links[out->link_count++] = found;
	out->links[i].count++;
}

/*
 * Returns an FNV-1a hash of the cluster's UUID and the clique's id, which is never 0; or 0 if the
 * GPU is in no fabric.
 */
static uint64_t read_clique(void *gpu)
{
	struct fabric_info info = { 0 };
	uint64_t hash = 14695981039346656037u;
	bool named = false;

	if (!nvml.fabric || nvml.fabric(gpu, &info) || info.state != FABRIC_COMPLETED ||
	    info.status)
		return 0;
	for (size_t i = 0; i < sizeof(info.cluster); i++) {
		hash = (hash ^ info.cluster[i]) * 1099511628211u;
		named |= info.cluster[i] != 0;
	}
	return named ? (hash ^ info.clique) | 1ULL << 63 : 0;
}

void weft_nvml_discover(const char *bus, struct weft_gpu_topo *out)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int major, minor;
	void *gpu;

	pthread_once(&once, load_nvml);
	if (!nvml.usable || nvml.find(bus, &gpu))
		return;
	if (!nvml.capability(gpu, &major, &minor))
		out->capability = 10 * major + minor;
	for (unsigned link = 0; link < MAX_LINKS; link++)
		if (is_active(gpu, link))
			add_link(gpu, link, out);
	for (unsigned link = read_field(gpu, C2C_COUNT, 0); link--;) {
		if (read_field(gpu, C2C_STATUS, link) == 1) {
			out->c2c_count++;
			out->c2c_mb_per_s = (int)read_field(gpu, C2C_RATE, link);
		}
	}
	out->clique = read_clique(gpu);
}
