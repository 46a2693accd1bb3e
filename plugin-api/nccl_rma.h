/*
 * NCCL's RMA plugin ABI, versions 13 to 17, which carries its GIN proxy and its host RMA. The
 * conformance suite holds each table to NCCL's byte offsets.
 *
 * A group is NCCL's collComm: a set of ranks, on one device of each. A block is what
 * create_context makes: a number of contexts in a group. One mhandle names a region on every rank,
 * and an offset counts from the start of the region on the rank where the bytes are.
 */
#ifndef WEFT_PLUGIN_API_NCCL_RMA_H
#define WEFT_PLUGIN_API_NCCL_RMA_H

#include <stdbool.h>

#include "plugin-api/nccl_net.h"

/* The device type that get_properties must report. */
#define NCCL_NET_DEVICE_GIN_PROXY 2

/* Flags of a registration. */
#define NCCL_RMA_MR_STRICT_ORDER 1 /* The region may hold signals. */
#define NCCL_RMA_MR_SIGNALS_ONLY                                                                   \
	2 /* It starts as zeros, and only the plugin's signals change it. */

/* What a signal does to its word. */
#define NCCL_RMA_SIGNAL_INC 1 /* It adds 1, whatever the value is. */
#define NCCL_RMA_SIGNAL_ADD 2

/* From v15, a flag of an operation: another for the same rank follows at once. */
#define NCCL_RMA_AGGREGATE 1

/* In every config, traffic_class is negative if it is unset. */
struct nccl_rma_config_v13 {
	int signals, counters, contexts, queue_depth, traffic_class;
};

struct nccl_rma_config_v14 {
	int contexts, traffic_class;
	int rank_stride; /* Only ranks at multiples of this from the caller are addressed. */
};

struct nccl_rma_config_v17 {
	int contexts, traffic_class;
	int *peers; /* Only these ranks are addressed. */
	int peer_count;
};

struct nccl_rma_props_v16 {
	bool any_signal_flushes_all_puts; /* That includes the puts of other ranks. */
};

/* Each type of call is named for the version that introduced its form. */
typedef ncclResult_t nccl_rma_connect_v13(void *ctx, void **handles, int ranks, int rank,
					  void *listen_comm, void **group);
typedef ncclResult_t nccl_rma_connect_v17(void *ctx, void **handles, int ranks, int rank,
					  void *listen_comm, void **group,
					  volatile uint32_t *abort_flag);

typedef ncclResult_t nccl_rma_create_v13(void *group, struct nccl_rma_config_v13 *config,
					 void **block, struct nccl_device_handle **dev_handle);
typedef ncclResult_t nccl_rma_create_v14(void *group, struct nccl_rma_config_v14 *config,
					 void **block);
typedef ncclResult_t nccl_rma_create_v17(void *group, struct nccl_rma_config_v17 *config,
					 void **block);

typedef ncclResult_t nccl_rma_reg_v13(void *group, void *data, size_t len, int type, uint64_t flags,
				      void **mhandle, void **gin_handle);
typedef ncclResult_t nccl_rma_reg_v14(void *group, void *data, size_t len, int type, uint64_t flags,
				      void **mhandle);
typedef ncclResult_t nccl_rma_reg_dma_buf_v13(void *group, void *data, size_t len, int type,
					      uint64_t offset, int fd, uint64_t flags,
					      void **mhandle, void **gin_handle);
typedef ncclResult_t nccl_rma_reg_dma_buf_v14(void *group, void *data, size_t len, int type,
					      uint64_t offset, int fd, uint64_t flags,
					      void **mhandle);

/* A put's source is local and a get's is remote. The destination is the other one. */
#define NCCL_RMA_TRANSFER                                                                          \
	void *block, int context, uint64_t src_offset, void *src_mhandle, size_t len,              \
		uint64_t dst_offset, void *dst_mhandle, uint32_t rank
#define NCCL_RMA_SIGNAL                                                                            \
	uint64_t signal_offset, void *signal_mhandle, uint64_t signal_value, uint32_t signal_op

typedef ncclResult_t nccl_rma_transfer_v13(NCCL_RMA_TRANSFER, void **request);
typedef ncclResult_t nccl_rma_transfer_v15(NCCL_RMA_TRANSFER, uint32_t flags, void **request);
/* A strong signal follows all earlier puts of its context, and a weak one only its own. */
typedef ncclResult_t nccl_rma_put_signal_v13(NCCL_RMA_TRANSFER, NCCL_RMA_SIGNAL, void **request);
typedef ncclResult_t nccl_rma_put_signal_v14(NCCL_RMA_TRANSFER, NCCL_RMA_SIGNAL, bool strong,
					     void **request);
typedef ncclResult_t nccl_rma_put_signal_v15(NCCL_RMA_TRANSFER, NCCL_RMA_SIGNAL, bool strong,
					     uint32_t flags, void **request);

#define NCCL_RMA_HEAD                                                                              \
	const char *name;                                                                          \
	ncclResult_t (*init)(void **ctx, uint64_t comm_id, weft_logger logger);                    \
	ncclResult_t (*devices)(int *count)

#define NCCL_RMA_V16_ADDS                                                                          \
	ncclResult_t (*get_rma_properties)(void *group, struct nccl_rma_props_v16 *props)

/* The arguments name the form of each member that has changed between versions. */
#define NCCL_RMA_TAIL(connect_v, create_v, reg_v, transfer_v, signal_v)                            \
	ncclResult_t (*get_properties)(int dev, struct nccl_props_v12 *props);                     \
	nccl_listen_v11 *listen;                                                                   \
	nccl_rma_connect_##connect_v *connect;                                                     \
	nccl_rma_create_##create_v *create_context;                                                \
	nccl_rma_reg_##reg_v *reg_mr;                                                              \
	nccl_rma_reg_dma_buf_##reg_v *reg_mr_dma_buf;                                              \
	ncclResult_t (*dereg_mr)(void *group, void *mhandle);                                      \
	ncclResult_t (*destroy_context)(void *block);                                              \
	ncclResult_t (*close_group)(void *group);                                                  \
	ncclResult_t (*close_listen)(void *listen_comm);                                           \
	nccl_rma_transfer_##transfer_v *iput;                                                      \
	nccl_rma_put_signal_##signal_v *iput_signal;                                               \
	nccl_rma_transfer_##transfer_v *iget;                                                      \
	ncclResult_t (*iflush)(void *block, int context, void *mhandle, uint32_t rank,             \
			       void **request);                                                    \
	ncclResult_t (*test)(void *group, void *request, int *done);                               \
	ncclResult_t (*progress)(void *block);                                                     \
	ncclResult_t (*query_last_error)(void *block, bool *failed);                               \
	ncclResult_t (*finalize)(void *ctx)

struct nccl_rma_v13 {
	NCCL_RMA_HEAD;
	NCCL_RMA_TAIL(v13, v13, v13, v13, v13);
};

struct nccl_rma_v14 {
	NCCL_RMA_HEAD;
	NCCL_RMA_TAIL(v13, v14, v14, v13, v14);
};

struct nccl_rma_v15 {
	NCCL_RMA_HEAD;
	NCCL_RMA_TAIL(v13, v14, v14, v15, v15);
};

struct nccl_rma_v16 {
	NCCL_RMA_HEAD;
	NCCL_RMA_V16_ADDS;
	NCCL_RMA_TAIL(v13, v14, v14, v15, v15);
};

struct nccl_rma_v17 {
	NCCL_RMA_HEAD;
	NCCL_RMA_V16_ADDS;
	NCCL_RMA_TAIL(v17, v17, v14, v15, v15);
};

/* These are Weft's RMA tables, which the plugin exports. */
extern const struct nccl_rma_v13 ncclRmaPlugin_v13;
extern const struct nccl_rma_v14 ncclRmaPlugin_v14;
extern const struct nccl_rma_v15 ncclRmaPlugin_v15;
extern const struct nccl_rma_v16 ncclRmaPlugin_v16;
extern const struct nccl_rma_v17 ncclRmaPlugin_v17;

#endif
