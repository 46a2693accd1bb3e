/*
 * The operations of a GPU module, gpu-cuda or gpu-hip, which are all that the library needs of a
 * GPU's runtime. They are thread-safe, and act on the calling thread's current GPU. Unless its
 * comment says otherwise, an operation that returns an int returns 0 or -ENOEXEC, and logs its
 * failure. No operation waits for running kernels unless its comment says so.
 */
#ifndef WEFT_DEVICE_RUNTIME_H
#define WEFT_DEVICE_RUNTIME_H

#include <stddef.h>

#include "device/work.h"

struct weft_gpu_info {
	char bus[16];         /* its bus id, which every process sees alike */
	char name[48];        /* its architecture */
	int units;            /* multiprocessors or compute units, each of which holds a block */
	int memory_gb_per_s;  /* its memory's peak rate, or 0 if that is not known */
	bool needs_flush;     /* a NIC's write may become visible after its completion */
	bool can_overlap;     /* a kernel may start before its stream's last one has ended */
	bool has_cheap_fence; /* polled memory is uncached, so it needs no L2 write-back */
	bool can_wait_value;  /* it has stream_wait_value() */
	bool has_external_events; /* a graph's replay can record an event that is outside the graph
				   */
	bool release_waits;       /* releasing its memory waits for all its kernels */
	uint8_t link_access;      /* the enum weft_peer_access over NVLink or xGMI */
};

#define WEFT_GPU_LINKS 64

/* What the topology needs to know of a GPU. */
struct weft_gpu_topo {
	char name[48];  /* its architecture */
	int capability; /* 90 for sm_90, 942 for gfx942, 910 for gfx90a */
	/* For a GPU that is hidden from the process, `device` is -1 and `units` is 0. */
	int device, units;
	bool multicast; /* it supports NVLS; false for a hidden GPU */
	bool fabric;    /* it can have memory that other hosts map; false for a hidden GPU */
	bool is_amd;
	uint64_t clique;             /* equal for GPUs that share NVLink, on any host; or 0 */
	int c2c_count, c2c_mb_per_s; /* the rate is each link's */
	int link_count;
	struct weft_gpu_link {
		char bus[16]; /* empty for the NVSwitches, which count as one */
		int count;
		bool to_switch;
	} links[WEFT_GPU_LINKS];
};

/* How well one GPU can address another's memory. Each level includes the lower ones. */
enum weft_peer_access {
	WEFT_PEER_ACCESS_NONE,
	WEFT_PEER_ACCESS_BASIC,
	WEFT_PEER_ACCESS_FAST_READS,  /* reading is as quick as writing */
	WEFT_PEER_ACCESS_WHOLE_LINES, /* 128 bytes that a warp stores appear at once */
	WEFT_PEER_ACCESS_UNKNOWN,     /* not a level: the other GPU is hidden from the process */
};

/* What enter() has changed, for leave() to restore. */
struct weft_gpu_guard {
	int device, capture_mode;
	void *context; /* CUDA's, or NULL */
};

enum weft_memory_kind {
	WEFT_MEMORY_APPLICATION, /* as from NCCL's ncclMemAlloc */
	WEFT_MEMORY_CACHED,      /* for the library's data that only its own GPU uses */
	WEFT_MEMORY_POLLED,      /* for flags that are read while they are written */
};

/* What another rank needs to map some memory, besides any descriptor. It goes on the wire. */
struct weft_gpu_handle {
	char *base;             /* of the allocation, in the exporting process */
	uint64_t bytes, offset; /* of the allocation, and of the memory in it */
	char ipc[64];           /* the runtime's handle, if there is no descriptor */
};

struct weft_kernel_call {
	enum weft_kernel kernel;
	void *arguments;
	unsigned blocks;
	/* If this is not 0, a block of a short kernel has work for only so many threads. */
	unsigned threads;
	void *stream;
	bool overlaps;     /* it may start before the stream's last kernel has ended */
	void *begun_event; /* to record once its blocks have begun, or NULL */
};

struct weft_stream_state {
	uint64_t id;
	uint64_t capture; /* 0 unless it is being captured */
};

struct weft_gpu_runtime {
	bool all_reduce_only; /* the kernels reduce nothing but floats */
	/* Returns the current GPU, or -1 with the reason in `why`. It must succeed before all else.
	 */
	int (*current)(char *why, size_t size);
	/*
	 * count(), bus_id() and discover() log nothing. discover() takes any GPU of the host, even
	 * a hidden one.
	 */
	int (*count)(void);
	bool (*bus_id)(int device, char bus[16]);
	bool (*discover)(const char *bus, struct weft_gpu_topo *out);
	/*
	 * Make a GPU current, and allow calls that another thread's capture would forbid. Leaving
	 * makes no context on any other GPU.
	 */
	int (*enter)(int device, struct weft_gpu_guard *guard);
	void (*leave)(struct weft_gpu_guard *guard);
	/*
	 * This also loads the kernels, because loading at a first launch would wait for the whole
	 * GPU.
	 */
	int (*describe)(struct weft_gpu_info *info);
	/* `in_process` says that a rank of this process is on the other GPU. */
	enum weft_peer_access (*peer_access)(const char *bus, bool in_process);
	/* Fails if a kernel has faulted, after which no other kernel will ever end. */
	int (*check)(void);
	int (*synchronize)(void); /* waits for kernels */

	int (*allocate)(size_t bytes, enum weft_memory_kind kind, void **out);
	/*
	 * Give up an allocation or an import, with any GPU current. No kernel of this process may
	 * still use it, but it lasts while another process has it imported. See release_waits.
	 * Returns -EINVAL, and logs nothing, for any other pointer.
	 */
	int (*release)(void *memory);
	/* The bytes have arrived when this returns. If `from` is NULL, it writes zeros. */
	int (*upload)(void *to, const void *from, size_t bytes);
	/* Start to write zeros, and ask whether any that were started have yet to be written. */
	int (*clear)(void *to, size_t bytes);
	bool (*is_clearing)(void);
	/* Copy from pinned memory in the order of a stream. A capture reads it at each replay. */
	int (*upload_on)(void *stream, void *to, const void *from, size_t bytes);
	int (*host_register)(void *host, size_t bytes, void **address);
	void (*host_unregister)(void *host); /* waits for kernels */
	/*
	 * *fd gets a descriptor, which the importer needs and the caller closes; or -1, and then a
	 * rank of the same process must use the memory where it is. Returns -ENOENT, and logs
	 * nothing, if the range is not within one allocation of allocate().
	 */
	int (*export_memory)(const void *memory, size_t bytes, struct weft_gpu_handle *handle,
			     int *fd);
	/* Gives the start of the allocation. It logs nothing if the GPU cannot reach the memory. */
	int (*import_memory)(const struct weft_gpu_handle *handle, int fd, void **out);

	/* The stream does not wait for the null stream, and lasts as long as the process. */
	int (*stream_create)(void **stream);
	int (*stream_state)(void *stream, struct weft_stream_state *state);
	/* Make the stream wait, on no multiprocessor, until a word of pinned memory has reached a
	 * value. */
	int (*stream_wait_value)(void *stream, uint64_t *gpu_address, uint64_t value);
	int (*launch)(const struct weft_kernel_call *call);
	int (*event_create)(void **event);
	void (*event_destroy)(void *event);
	/*
	 * During a capture, `external` makes each replay of the CUDA graph act on the event itself.
	 * That needs has_external_events.
	 */
	int (*event_record)(void *event, void *stream, bool external);
	int (*stream_wait)(void *stream, void *event, bool external);
	bool (*event_is_pending)(void *event);

	/* Open and close a named range for profilers, through NVTX or ROCTX. */
	void (*range_push)(const char *name);
	void (*range_pop)(void);

	/* Only the `weft` command uses the rest. */
	int (*download)(void *to, const void *from, size_t bytes); /* returns once they arrive */
	int (*stream_synchronize)(void *stream);                   /* waits for its kernels */
	/* Until capture_end(), what the calling thread puts on the stream goes into a graph. */
	int (*capture_begin)(void *stream);
	/* Gives a graph that is ready to launch. The capture is over even if this fails. */
	int (*capture_end)(void *stream, void **graph);
	int (*graph_launch)(void *graph, void *stream);
	void (*graph_destroy)(void *graph); /* its launches must have ended */
};

#endif
