/* NCCL's CollNet plugin ABI, versions 6 to 12. Types and operators are numbered as in nccl.h. */
#ifndef WEFT_PLUGIN_API_NCCL_COLLNET_H
#define WEFT_PLUGIN_API_NCCL_COLLNET_H

#include "plugin-api/nccl_net.h"

struct nccl_part_v8 {
	void *mhandle, *address;
	uint32_t bytes;
};

struct nccl_part_v9 {
	void *mhandle, *address;
	size_t bytes;
};

typedef int nccl_count_v6;
typedef size_t nccl_count_v9;

#define NCCL_COLLNET_HEAD(init_v, props_v, listen_v, reg_v, count_v)                               \
	const char *name;                                                                          \
	nccl_init_##init_v *init;                                                                  \
	ncclResult_t (*devices)(int *count);                                                       \
	ncclResult_t (*get_properties)(int dev, struct nccl_props_##props_v *props);               \
	nccl_listen_##listen_v *listen;                                                            \
	ncclResult_t (*connect)(void **handles, int ranks, int rank, void *listen_comm,            \
				void **comm);                                                      \
	ncclResult_t (*reduce_support)(int type, int op, int *supported);                          \
	nccl_reg_mr_##reg_v *reg_mr;                                                               \
	ncclResult_t (*reg_mr_dma_buf)(void *comm, void *data, size_t len, int type,               \
				       uint64_t offset, int fd, void **mhandle);                   \
	ncclResult_t (*dereg_mr)(void *comm, void *mhandle);                                       \
	ncclResult_t (*iallreduce)(void *comm, void *send, void *recv, nccl_count_##count_v count, \
				   int type, int op, void *send_mhandle, void *recv_mhandle,       \
				   void **request)

/*
 * All ranks' shares are laid end to end, and the parts hold a range of them, which NCCL calls a
 * window. The other buffer holds, from its start, the bytes of that range that lie in this rank's
 * share.
 */
#define NCCL_COLLNET_WINDOWS(part_v)                                                               \
	ncclResult_t (*iallgather)(void *comm, void *send, int count,                              \
				   struct nccl_part_##part_v *parts, size_t share, size_t offset,  \
				   size_t bytes, void *send_mhandle, void **request);              \
	ncclResult_t (*ireducescatter)(void *comm, int count, struct nccl_part_##part_v *parts,    \
				       void *recv, size_t share, size_t offset, size_t bytes,      \
				       int type, int op, void *recv_mhandle, void **request)

#define NCCL_COLLNET_TAIL                                                                          \
	ncclResult_t (*iflush)(void *comm, void *data, int len, void *mhandle, void **request);    \
	ncclResult_t (*test)(void *request, int *done, int *size);                                 \
	ncclResult_t (*close_coll)(void *comm);                                                    \
	ncclResult_t (*close_listen)(void *comm)

typedef ncclResult_t nccl_init_coll(void **ctx, uint64_t comm_id, weft_logger logger);

struct nccl_collnet_v6 {
	NCCL_COLLNET_HEAD(v6, v6, v6, v6, v6);
	NCCL_COLLNET_TAIL;
};

struct nccl_collnet_v7 {
	NCCL_COLLNET_HEAD(v6, v7, v6, v6, v6);
	NCCL_COLLNET_TAIL;
};

struct nccl_collnet_v8 {
	NCCL_COLLNET_HEAD(v6, v8, v6, v8, v6);
	NCCL_COLLNET_WINDOWS(v8);
	NCCL_COLLNET_TAIL;
};

struct nccl_collnet_v9 { /* v10 has the same layout. */
	NCCL_COLLNET_HEAD(v6, v9, v6, v8, v9);
	NCCL_COLLNET_WINDOWS(v9);
	NCCL_COLLNET_TAIL;
	ncclResult_t (*make_vdevice)(int *dev, struct nccl_vprops_v9 *vprops);
};

struct nccl_collnet_v11 {
	NCCL_COLLNET_HEAD(coll, v11, v11, v8, v9);
	NCCL_COLLNET_WINDOWS(v9);
	NCCL_COLLNET_TAIL;
	ncclResult_t (*make_vdevice)(int *dev, struct nccl_vprops_v9 *vprops);
	ncclResult_t (*finalize)(void *ctx);
};

struct nccl_collnet_v12 {
	NCCL_COLLNET_HEAD(coll, v12, v11, v8, v9);
	NCCL_COLLNET_WINDOWS(v9);
	NCCL_COLLNET_TAIL;
	ncclResult_t (*make_vdevice)(int *dev, struct nccl_vprops_v12 *vprops);
	ncclResult_t (*finalize)(void *ctx);
};

/* Weft's tables forward to the software CollNet in collnet/. */
extern const struct nccl_collnet_v6 ncclCollNetPlugin_v6;
extern const struct nccl_collnet_v7 ncclCollNetPlugin_v7;
extern const struct nccl_collnet_v8 ncclCollNetPlugin_v8;
extern const struct nccl_collnet_v9 ncclCollNetPlugin_v9, ncclCollNetPlugin_v10;
extern const struct nccl_collnet_v11 ncclCollNetPlugin_v11;
extern const struct nccl_collnet_v12 ncclCollNetPlugin_v12;

#endif
