/* NCCL's profiler plugin ABI, versions 4 and 5, as far as Weft reads it. */
#ifndef WEFT_PLUGIN_API_NCCL_PROFILER_H
#define WEFT_PLUGIN_API_NCCL_PROFILER_H

#include "plugin-api/nccl_net.h"

/* The types of events. A mask of them tells NCCL which to report, and it adds their parents. */
#define NCCL_EVENT_GROUP (1 << 0)
#define NCCL_EVENT_COLL (1 << 1)     /* a collective is launched */
#define NCCL_EVENT_KERNEL (1 << 6)   /* a kernel's block works on a call */
#define NCCL_EVENT_COLL_API (1 << 9) /* from version 5: a collective is called */

#define NCCL_STATE_KERNEL_STOP 22

struct nccl_event {
	union {
		uint8_t type_v4;
		uint64_t type_v5;
	};
	void *parent;
	int rank;
	union {
		struct {
			uint64_t sequence; /* It counts each function's calls, but none in a graph.
					    */
			const char *func;
			const void *input, *output;
			size_t count;
			int root;
			const char *type;
		} coll;
		struct {
			const char *func;
			size_t count;
			const char *type;
			int root;
			void *stream;
			bool captured;
		} coll_api;
		struct {
			uint8_t channel;
			uint64_t gpu_ns;
		} kernel;
	};
};

/* With NCCL_STATE_KERNEL_STOP, this is the argument. */
struct nccl_kernel_state {
	uint64_t gpu_ns;
};

typedef ncclResult_t nccl_profiler_init_v4(void **ctx, int *mask, const char *name,
					   uint64_t comm_id, int hosts, int ranks, int rank,
					   weft_logger logger);
typedef ncclResult_t nccl_profiler_init_v5(void **ctx, uint64_t comm_id, int *mask,
					   const char *name, int hosts, int ranks, int rank,
					   weft_logger logger);

#define NCCL_PROFILER(init_v)                                                                      \
	const char *name;                                                                          \
	init_v *init;                                                                              \
	ncclResult_t (*start_event)(void *ctx, void **handle, const struct nccl_event *event);     \
	ncclResult_t (*stop_event)(void *handle);                                                  \
	ncclResult_t (*record_state)(void *handle, int state,                                      \
				     const struct nccl_kernel_state *arguments);                   \
	ncclResult_t (*finalize)(void *ctx)

struct nccl_profiler_v4 {
	NCCL_PROFILER(nccl_profiler_init_v4);
};

struct nccl_profiler_v5 {
	NCCL_PROFILER(nccl_profiler_init_v5);
};

#endif
