/*
 * A host's devices and the links between them, as a tree of the elements of NCCL's topology XML.
 * A topology belongs to one thread. Nothing here depends on the order in which devices were found.
 */
#ifndef WEFT_COLLECTIVES_TOPO_H
#define WEFT_COLLECTIVES_TOPO_H

#include <sched.h>
#include <stdint.h>
#include <stdio.h>

#include "collectives/plans/rank_topo.h"
#include "device/runtime.h"

struct weft_topo;

/* One device of a net plugin. */
struct weft_topo_nic {
	const char *name, *pci_path; /* the latter may be NULL */
	uint64_t guid;
	int device, mbps, port;
	bool takes_gpu_memory, reduces;
};

/* NULL without memory. */
struct weft_topo *weft_topo_create(void);
/* Takes NULL too. */
void weft_topo_free(struct weft_topo *topo);

/*
 * Add a file's elements. Those that are there already gain the attributes that they lack, and
 * other hosts' stay apart by their host_hash. On failure why has the line and the cause.
 */
bool weft_topo_read(struct weft_topo *topo, FILE *file, char *why, size_t size);
/* The same for NCCL_TOPO_FILE's value, or if that is empty for the usual place, if it exists. Logs
 * its failure. */
int weft_topo_load(struct weft_topo *topo, const char *path);
void weft_topo_write(const struct weft_topo *topo, FILE *file);

/*
 * Complete it from hwloc, with the GPUs of the runtime at those bus ids, and with the NICs. What a
 * file has said stands. Afterwards these are its only GPUs and NICs, and all is of that host.
 */
struct weft_topo_live {
	uint64_t host;
	const struct weft_gpu_runtime *runtime; /* or NULL */
	const char (*buses)[16];
	const int *ranks; /* of each bus id, which may repeat */
	int gpu_count;
	const struct weft_topo_nic *nics;
	int nic_count;
};

int weft_topo_detect(struct weft_topo *topo, const struct weft_topo_live *live);

/* The bus ids of its first host's GPUs, in rising order. Returns how many there are. */
int weft_topo_gpus(const struct weft_topo *topo, char (*buses)[16], int most);

/*
 * Describe the place of the rank in that seat, where buses has the GPU of each seat. A rank on host
 * memory has NULL for them, and runs on cpus.
 */
void weft_topo_describe_rank(const struct weft_topo *topo, const char (*buses)[16], int seats,
			     int seat, const cpu_set_t *cpus, struct weft_rank_topo *rank_topo);
/* The name of the NIC with that number in the plugin, or NULL. */
const char *weft_topo_nic_name(const struct weft_topo *topo, int device);
/* The processors next to it; false if they are not known. */
bool weft_topo_nic_cpus(const struct weft_topo *topo, int device, cpu_set_t *cpus);

/* What NVLink offers a GPU of its first host; all zero if that is not known. */
struct weft_topo_fabric {
	uint64_t clique; /* the same for GPUs that share NVLink, also between hosts; or 0 */
	bool multicast;  /* NVLS */
	bool memory;     /* that other hosts of the clique can map */
};

struct weft_topo_fabric weft_topo_fabric(const struct weft_topo *topo, const char *bus);

/*
 * From a GPU of its first host to one of any. Hosts fuse by reading, after detection, what the
 * others have written. Between hosts the way is then WEFT_PATH_NVL within a clique, or else
 * WEFT_PATH_NET.
 */
struct weft_topo_path weft_topo_gpu_path(const struct weft_topo *topo, const char *bus,
					 uint64_t host, const char *other);

#endif
