/*
 * A host's devices and the links between them, as a tree of the elements of NCCL's topology XML. A
 * topology belongs to one thread. No answer depends on the order in which devices were found.
 *
 * A topology can also hold other hosts of an NVLink clique. Its own host is the one that was
 * detected, or else the first that was read.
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
	const char *name;
	const char *pci_path; /* in sysfs, or NULL */
	uint64_t guid;
	int device, mbps, port;
	bool takes_gpu_memory, reduces;
};

/* Returns an empty topology, or NULL if there is no memory. */
struct weft_topo *weft_topo_create(void);
/* The topology may be NULL. */
void weft_topo_free(struct weft_topo *topo);

/*
 * Add a file's elements. An element that is already there gains the attributes that it lacks.
 * Elements of different hosts are kept apart by their host_hash. After a failure, `why` has the
 * line and the cause.
 */
bool weft_topo_read(struct weft_topo *topo, FILE *file, char *why, size_t size);
/*
 * Add the file that NCCL_TOPO_FILE names. If `path` is empty, add NVIDIA's virtualTopology.xml if
 * it exists. As in NCCL, a file that is empty or cannot be read adds nothing; that draws one
 * warning in a process. For a malformed file this returns -EINVAL, after logging the cause.
 */
int weft_topo_load(struct weft_topo *topo, const char *path);
void weft_topo_write(const struct weft_topo *topo, FILE *file);

/* The GPUs and NICs that a job really has on this host. */
struct weft_topo_live {
	uint64_t host;                          /* its hash */
	const struct weft_gpu_runtime *runtime; /* or NULL */
	const char (*buses)[16]; /* of the GPUs; ranks that share a GPU repeat its bus id */
	const int *ranks;        /* the rank of each element of `buses` */
	int gpu_count;
	const struct weft_topo_nic *nics;
	int nic_count;
};

/*
 * Complete the topology from hwloc and from `live`. Attributes that came from a file are kept.
 * Afterwards the topology has only this host, with only the GPUs and NICs in `live`. Returns 0 or a
 * negative errno, which it logs.
 */
int weft_topo_detect(struct weft_topo *topo, const struct weft_topo_live *live);

/*
 * Store the bus ids of at most `capacity` GPUs of the own host, in rising order. Returns how many
 * GPUs the host has.
 */
int weft_topo_gpus(const struct weft_topo *topo, char (*buses)[16], int capacity);

/*
 * Describe one of the own host's `local_ranks` ranks. `buses` has the bus id of each local rank's
 * GPU. For a rank on host memory `buses` is NULL, and `cpus` has the processors that it runs on.
 */
void weft_topo_describe_rank(const struct weft_topo *topo, const char (*buses)[16], int local_ranks,
			     int local_rank, const cpu_set_t *cpus,
			     struct weft_rank_topo *rank_topo);
/* The name of the NIC with that number in the plugin, or NULL. */
const char *weft_topo_nic_name(const struct weft_topo *topo, int device);
/* Get the processors next to the NIC with that number. Returns false if they are not known. */
bool weft_topo_nic_cpus(const struct weft_topo *topo, int device, cpu_set_t *cpus);

/* What NVLink offers a GPU of the own host. All fields are zero if that is not known. */
struct weft_topo_fabric {
	uint64_t clique; /* equal for GPUs that share NVLink, on any host; or 0 */
	bool multicast;  /* it supports NVLS */
	bool memory;     /* it can have memory that other hosts of the clique map */
};

struct weft_topo_fabric weft_topo_fabric(const struct weft_topo *topo, const char *bus);

/* Whether C2C joins the GPU of the own host to its CPU, as on Grace. */
bool weft_topo_gpu_has_c2c(const struct weft_topo *topo, const char *bus);
/*
 * The furthest type of path over which NCCL lets GPUs use each other's memory, unless it is told
 * otherwise. Across a host bridge that is slow, or hangs, on many boards.
 */
enum weft_path_type weft_topo_default_p2p_level(const struct weft_topo *topo);

/*
 * The path from a GPU of the own host to a GPU of any host. To know other hosts, a topology reads
 * after detection what they have written. Between hosts the path is WEFT_PATH_NVL within a clique,
 * and otherwise WEFT_PATH_NET.
 */
struct weft_topo_path weft_topo_gpu_path(const struct weft_topo *topo, const char *bus,
					 uint64_t host, const char *other);

#endif
