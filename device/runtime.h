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

#define WEFT_IPC_BYTES 64

struct weft_gpu_info {
	char bus[16];         /* its bus id, which every process sees alike */
	char name[48];        /* its architecture */
	int units;            /* multiprocessors or compute units, each of which holds a block */
	bool needs_flush;     /* a NIC's write may become visible after its completion */
	bool can_overlap;     /* a kernel may start before its stream's last one has ended */
	bool has_cheap_fence; /* polled memory is uncached, so it needs no L2 write-back */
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
};

/* What enter() has changed, for leave() to restore. */
struct weft_gpu_guard {
	int device, capture_mode;
	bool moved; /* another GPU was current */
};

struct weft_stream_state {
	uint64_t id;
	uint64_t capture; /* 0 unless it is being captured */
};

struct weft_gpu_runtime {
	bool all_reduce_only; /* the kernels reduce nothing but floats */
	/* Returns the current GPU, or -1 with the reason in `why`. */
	int (*current)(char *why, size_t size);
	/*
	 * count(), bus_id() and discover() log nothing. discover() takes any GPU of the host, even
	 * a hidden one.
	 */
	int (*count)(void);
	bool (*bus_id)(int device, char bus[16]);
	bool (*discover)(const char *bus, struct weft_gpu_topo *out);
	/* Make a GPU current, and allow calls that another thread's capture would forbid. */
	int (*enter)(int device, struct weft_gpu_guard *guard);
	void (*leave)(struct weft_gpu_guard *guard);
	/*
	 * This also loads the kernels, because loading at a first launch would wait for the whole
	 * GPU.
	 */
	int (*describe)(struct weft_gpu_info *info);
	/*
	 * With `enable`, the other GPU's memory may from now on be addressed, if that is possible.
	 */
	enum weft_peer_access (*peer_access)(const char *bus, bool enable);
	/* Fails if a kernel has faulted, after which no other kernel will ever end. */
	int (*check)(void);

	/* `polled` memory is for flags that are read while they are written. */
	int (*allocate)(size_t bytes, bool polled, void **out);
	int (*release)(void *memory); /* waits for kernels */
	/* The bytes have arrived when this returns. If `from` is NULL, it writes zeros. */
	int (*upload)(void *to, const void *from, size_t bytes);
	int (*host_register)(void *host, size_t bytes, void **address);
	void (*host_unregister)(void *host); /* waits for kernels */
	int (*export_memory)(void *memory, char handle[WEFT_IPC_BYTES]);
	/*
	 * Export the allocation that an application's buffer lies in, and give the buffer's offset
	 * there. Returns whether that was possible, and logs nothing.
	 */
	bool (*export_buffer)(const void *memory, size_t bytes, char handle[WEFT_IPC_BYTES],
			      uint64_t *offset);
	int (*import_memory)(const char handle[WEFT_IPC_BYTES], void **out);
	void (*close_import)(void *memory); /* waits for kernels */

	/* The stream does not wait for the null stream, and lasts as long as the process. */
	int (*stream_create)(void **stream);
	int (*stream_state)(void *stream, struct weft_stream_state *state);
	int (*launch)(struct weft_launch *launch, unsigned blocks, void *stream);
	int (*event_create)(void **event);
	void (*event_destroy)(void *event);
	/*
	 * During a capture, `external` makes each replay of the CUDA graph act on the event itself.
	 */
	int (*event_record)(void *event, void *stream, bool external);
	int (*stream_wait)(void *stream, void *event, bool external);
	bool (*event_is_pending)(void *event);

	/* Open and close a named range for profilers, through NVTX or ROCTX. */
	void (*range_push)(const char *name);
	void (*range_pop)(void);
};

#endif
