/* A communicator on a GPU, as the files of gpu/ share it. */
#ifndef WEFT_COLLECTIVES_GPU_H
#define WEFT_COLLECTIVES_GPU_H

#include <semaphore.h>

#include "collectives/fifo/fifo.h"
#include "device/runtime.h"

#define WEFT_PROGRAM_BUCKETS 64

/* A plan, and its copy on the GPU once its links are there. It lasts as long as a graph may. */
struct weft_program {
	struct weft_plan *plan;
	const struct weft_device_step *steps;
	uint64_t *progress;
	uint32_t stride;
	int protocol, channel;
	struct weft_program *next;
};

struct weft_net_ring {
	struct weft_network *network;
	void *listening, *connection, *registration;
	void *requests[WEFT_MSCCL_RING_SLOTS];
	void *spent[WEFT_MSCCL_RING_SLOTS]; /* the same, for after they are done */
	uint64_t unpack;                    /* as in its head */
	uint32_t posted, finished, consumed;
	bool flushing; /* the oldest request is a flush of its receive */
	bool refused;  /* a receive, which matters only if the kernel comes to want it */
};

/* The GPU's side of a FIFO. */
struct weft_link {
	char *rings, *host; /* as the GPU sees them, and as the proxy does */
	char *slots;        /* on the GPU, if they are apart */
	bool flushes;
	struct weft_ring_count *counts;
	unsigned flags;
	struct weft_fifo *fifo;
	struct weft_program program; /* of a send or a receive */
	struct weft_link *next;      /* of the proxy's */
	struct weft_net_ring net[];
};

/* Memory of any kind that the runtime must be told to let go of. */
struct weft_holding {
	enum {
		WEFT_ALLOCATED,
		WEFT_PINNED,
		WEFT_IMPORTED
	} kind;
	int device;
	void *memory;
	size_t bytes;
	struct weft_holding *next;
};

/* What a window is for. It is free while its serial is 0, and being retired while it has no memory.
 */
struct weft_window_use {
	const char *memory;
	size_t bytes;
	uint64_t serial;
	uint64_t last_launch; /* that may have lent it */
	unsigned seats;       /* that were asked to map it */
};

struct weft_windows {
	bool wanted;              /* some rank could read through one */
	pthread_mutex_t changing; /* held while others answer, so launches take only the next */
	struct weft_lock looking; /* covers top, and each use's memory and bytes */
	unsigned top;
	uint64_t serials;
	_Atomic uint64_t awaited; /* the tag of the answers that are worth keeping */
	struct weft_window_use uses[WEFT_IPC_REGS];
	pthread_mutex_t mapping;
	struct weft_mapping *mapped; /* other ranks' */
	_Atomic int answering;       /* threads */
};

struct weft_gpu {
	const struct weft_gpu_runtime *runtime;
	struct weft_gpu_info info;

	/* What all ranks agree on. */
	int blocks;
	bool networked;
	enum weft_peer_access peer_access; /* the worst */
	int rings[WEFT_P2P_BAND + 1];      /* of each band's links */
	bool lends;                        /* some link may */
	uint8_t *reaches;                  /* by rank: how it reaches the other GPUs of its host */

	/* memory.c */
	struct weft_holding *holdings;
	char *spare;
	size_t spare_bytes;

	struct weft_windows windows;
	struct weft_kernel_status *status;
	struct weft_launch_hdr launch_hdr; /* with the board as the GPU sees it */
	char *scratch;
	size_t scratch_bytes;
	struct weft_program *programs[WEFT_PROGRAM_BUCKETS], alone;

	/* launch.c */
	_Atomic uint64_t launched;
	_Atomic bool captured; /* ever */
	struct weft_stream_state last, last_captured;
	void *joining, *in_graph, *between_graphs; /* events */

	/* proxy.c */
	struct weft_link *_Atomic proxied;
	_Atomic bool asleep, closing;
	bool unpacks;               /* some link does */
	bool has_proxy, host_slots; /* the latter since GPU memory could not be registered */
	sem_t bell, ended;
};

static inline int weft_rings_of(const struct weft_comm *comm, int channel)
{
	return comm->gpu->rings[weft_band_of(channel)];
}

static inline unsigned weft_slots_of(int channel)
{
	return weft_traffic_of(channel) == WEFT_TRAFFIC_MSCCL ? WEFT_MSCCL_RING_SLOTS
							      : WEFT_RING_SLOTS;
}

static inline size_t weft_ring_bytes(const struct weft_comm *comm, int channel)
{
	return WEFT_RING_BYTES(weft_slots_of(channel), comm->slot_bytes[weft_band_of(channel)]);
}

static inline bool weft_gpu_is_busy(const struct weft_gpu *gpu)
{
	return __atomic_load_n(&gpu->status->finished, __ATOMIC_ACQUIRE) !=
	       atomic_load(&gpu->launched);
}

/* memory.c. With the GPU current. What these return is zeroed, and lasts as the communicator does.
 */
int weft_gpu_allocate(struct weft_comm *comm, size_t bytes, void **out);
/* For small things, which share an allocation. */
int weft_gpu_carve(struct weft_comm *comm, size_t bytes, void **out);
/* Take over a mapping, or with *host NULL make one. */
int weft_gpu_pin(struct weft_comm *comm, void **host, size_t bytes, void **address);
int weft_gpu_keep_import(struct weft_comm *comm, void *memory);
void weft_gpu_memory_open(void);
/* Unless `now`, it goes with the process's last communicator. */
void weft_gpu_memory_close(struct weft_comm *comm, bool now);

/* link.c, and for a network proxy.c */
extern const struct weft_carrier weft_proxy_carrier;
/* Give the FIFO its link, with so many network rings. */
int weft_link_make(struct weft_fifo *fifo, unsigned path, int net_rings);
void weft_link_close(struct weft_fifo *fifo);

/* Whether that rank reads this one's buffers in place only if they are registered. */
bool weft_link_is_windowed(const struct weft_comm *comm, int rank);

/* windows.c */
/* The number of the one that the address is in, or 0. */
uint16_t weft_window_of(struct weft_gpu *gpu, const void *memory);
/* Have others unmap what was deregistered while kernels were running, if those have ended. */
void weft_windows_retire(struct weft_comm *comm);
void weft_windows_close(struct weft_comm *comm);

/* program.c */
/* Choose the call's plan and protocol, and start to connect its links. */
int weft_program_find(struct weft_call *call);
/* Once they are connected, with the GPU current. The work has yet to be given its blocks. */
int weft_program_work(struct weft_call *call, struct weft_work *work);
void weft_programs_free(struct weft_gpu *gpu);

/* proxy.c: advance the network's rings. Returns whether any moved; *owing is if more must. */
bool weft_proxy_pump(struct weft_comm *comm, bool *owing);

/* tend.c: the thread that does that, and watches the kernels. */
int weft_tend_start(struct weft_comm *comm);
/* Unless the communicator has failed, it first sends what kernels have left it. */
void weft_tend_stop(struct weft_gpu *gpu);

#endif
