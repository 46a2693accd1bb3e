/*
 * The table of a GPU module, gpu-cuda or gpu-hip: what the library needs of a GPU's runtime. Calls
 * are thread-safe, act on the calling thread's current GPU, and return 0 or -ENOEXEC, which they
 * log. Only those marked so wait for running kernels.
 */
#ifndef WEFT_DEVICE_RUNTIME_H
#define WEFT_DEVICE_RUNTIME_H

#include <stddef.h>

#include "device/work.h"

#define WEFT_IPC_BYTES 64

struct weft_gpu_info {
	char bus[16];         /* the same in every process, however they number their GPUs */
	char name[48];        /* its architecture */
	int units;            /* multiprocessors or compute units, each of which holds a block */
	bool needs_flush;     /* what a NIC wrote may not be there when its completion is */
	bool can_overlap;     /* consecutive kernels of a stream */
	bool has_cheap_fence; /* for polled memory, which is uncached */
};

#define WEFT_GPU_LINKS 64

struct weft_gpu_topo {
	char name[48];  /* its architecture */
	int capability; /* 90 for sm_90, 942 for gfx942, 910 for gfx90a */
	/* These four are known only of a GPU that the process sees. Another's device is -1. */
	int device, units;
	bool multicast, fabric; /* it can have NVLS objects, and memory for other hosts */
	bool is_amd;
	uint64_t clique; /* the same for GPUs that share NVLink, also between hosts; or 0 */
	int c2c_count, c2c_mb_per_s; /* the rate is each link's */
	int link_count;
	struct weft_gpu_link {
		char bus[16]; /* empty for the NVSwitches, which count as one */
		int count;
		bool to_switch;
	} links[WEFT_GPU_LINKS];
};

enum weft_peer_access {
	WEFT_PEER_ACCESS_NONE,
	WEFT_PEER_ACCESS_BASIC,
	WEFT_PEER_ACCESS_FAST_READS,  /* over a link on which reading is as quick as writing */
	WEFT_PEER_ACCESS_WHOLE_LINES, /* and 128 bytes that a warp stores appear at once */
};

/* What enter() changed. */
struct weft_gpu_guard {
	int device, capture_mode;
	bool moved;
};

struct weft_stream_state {
	uint64_t id;
	uint64_t capture; /* 0 unless it is being captured */
};

struct weft_gpu_runtime {
	bool all_reduce_only; /* the kernels reduce nothing but floats */
	/* The current GPU; or -1, with the reason in why. */
	int (*current)(char *why, size_t size);
	/* These three log nothing. The last takes any GPU of the host. */
	int (*count)(void);
	bool (*bus_id)(int device, char bus[16]);
	bool (*discover)(const char *bus, struct weft_gpu_topo *out);
	/* Make a GPU current, and allow calls that another thread's capture would forbid. */
	int (*enter)(int device, struct weft_gpu_guard *guard);
	void (*leave)(struct weft_gpu_guard *guard);
	/* Also loads the kernels, which at a first launch would wait for the whole GPU. */
	int (*describe)(struct weft_gpu_info *info);
	/* With `open`, a GPU that it can reach may from now on be addressed. */
	enum weft_peer_access (*peer_access)(const char *bus, bool open);
	/* Whether a kernel has faulted, so that no other will ever end. */
	int (*check)(void);

	/* `polled` memory is for flags that are read while they are written. */
	int (*allocate)(size_t bytes, bool polled, void **out);
	int (*release)(void *memory); /* waits */
	/* Have it there on return. Without a source, write zeros. */
	int (*upload)(void *to, const void *from, size_t bytes);
	int (*host_register)(void *host, size_t bytes, void **address);
	void (*host_unregister)(void *host); /* waits */
	int (*export_memory)(void *memory, char handle[WEFT_IPC_BYTES]);
	/* The same for the allocation that an application's buffer is in, if it can be; this logs
	 * nothing. */
	bool (*export_buffer)(const void *memory, size_t bytes, char handle[WEFT_IPC_BYTES],
			      uint64_t *offset);
	int (*import_memory)(const char handle[WEFT_IPC_BYTES], void **out);
	void (*close_import)(void *memory); /* waits */

	/* It does not wait for the null stream, and lasts as long as the process. */
	int (*stream_create)(void **stream);
	int (*stream_state)(void *stream, struct weft_stream_state *state);
	int (*launch)(struct weft_launch *launch, unsigned blocks, void *stream);
	int (*event_create)(void **event);
	void (*event_destroy)(void *event);
	/* In a capture, an `external` one acts on the event itself at each replay. */
	int (*event_record)(void *event, void *stream, bool external);
	int (*stream_wait)(void *stream, void *event, bool external);
	bool (*event_is_pending)(void *event);

	/* A range for profilers. */
	void (*range_push)(const char *name);
	void (*range_pop)(void);
};

#endif
