/* NCCL's tuner plugin ABI, versions 2 to 6. */
#ifndef WEFT_PLUGIN_API_NCCL_TUNER_H
#define WEFT_PLUGIN_API_NCCL_TUNER_H

#include "plugin-api/nccl_net.h"

enum nccl_algorithm {
	NCCL_TREE,
	NCCL_RING,
	NCCL_COLLNET_DIRECT,
	NCCL_COLLNET_CHAIN,
	NCCL_NVLS,
	NCCL_NVLS_TREE,
	NCCL_PAT,
	NCCL_ALGORITHMS
};

#define NCCL_PROTOCOLS 3
#define NCCL_UNAVAILABLE (-1.0f) /* a cost that must be left alone */

struct nccl_nvl_domains {
	int count, fewest_ranks, most_ranks;
};

/*
 * The constants of NCCL's cost model, which init may write. The size is RCCL's, which is the
 * largest.
 */
struct nccl_tuner_constants {
	double values[201];
};

typedef ncclResult_t nccl_tuner_init_v2(size_t ranks, size_t hosts, weft_logger logger, void **ctx);
typedef ncclResult_t nccl_tuner_init_v5(void **ctx, uint64_t comm_id, size_t ranks, size_t hosts,
					weft_logger logger, struct nccl_nvl_domains *domains,
					struct nccl_tuner_constants *constants);
typedef ncclResult_t nccl_tuner_advise_v2(void *ctx, int func, size_t bytes, int has_collnet,
					  int has_nvls, int calls, int *algorithm, int *protocol,
					  int *channels);
/*
 * costs holds microseconds, at index algorithm * protocols + protocol. NCCL takes the lowest cost.
 */
typedef ncclResult_t nccl_tuner_advise_v3(void *ctx, int func, size_t bytes, int calls,
					  float *costs, int algorithms, int protocols,
					  int *channels);
typedef ncclResult_t nccl_tuner_advise_v4(void *ctx, int func, size_t bytes, int calls,
					  float *costs, int algorithms, int protocols,
					  int registered, int *channels);

#define NCCL_TUNER(init_v, advise_v)                                                               \
	const char *name;                                                                          \
	nccl_tuner_init_##init_v *init;                                                            \
	nccl_tuner_advise_##advise_v *advise;                                                      \
	ncclResult_t (*finalize)(void *ctx)

struct nccl_tuner_v2 {
	NCCL_TUNER(v2, v2);
};

struct nccl_tuner_v3 {
	NCCL_TUNER(v2, v3);
};

struct nccl_tuner_v4 {
	NCCL_TUNER(v2, v4);
};

struct nccl_tuner_v5 {
	NCCL_TUNER(v5, v4);
};

struct nccl_tuner_v6 {
	NCCL_TUNER(v5, v4);
	ncclResult_t (*chunk_size)(void *ctx, int func, size_t bytes, int algorithm, int protocol,
				   int channels, size_t *chunk);
};

#endif
