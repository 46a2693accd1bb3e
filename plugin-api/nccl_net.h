/*
 * NCCL's net plugin ABI, versions 6 to 12, which RCCL shares. Each version's tables and structs
 * are built from shared parts; the conformance suite holds them to NCCL's byte offsets.
 */
#ifndef WEFT_PLUGIN_API_NCCL_NET_H
#define WEFT_PLUGIN_API_NCCL_NET_H

#include <stddef.h>
#include <stdint.h>

#include "base/log.h"

typedef enum {
	ncclSuccess,
	ncclUnhandledCudaError,
	ncclSystemError,
	ncclInternalError,
	ncclInvalidArgument,
	ncclInvalidUsage,
	ncclRemoteError,
	ncclInProgress,
} ncclResult_t;

#define NCCL_NET_HANDLE_BYTES 128
#define NCCL_PTR_HOST 1
#define NCCL_PTR_CUDA 2
#define NCCL_PTR_DMABUF 4
#define NCCL_NET_DEVICE_HOST 0
#define NCCL_NET_DEVICE_UNPACK 1
#define NCCL_NET_DEVICE_UNPACK_VERSION 7
/* From v9, NCCL puts this in *request before irecv if the GPU polls the buffer (LL or LL128). */
#define NCCL_NET_OPTIONAL_RECV_COMPLETION 1

typedef ncclResult_t (*nccl_profiler)(void **event, int type, void *phandle, int64_t plugin,
				      void *data);

struct nccl_net_config {
	int traffic_class; /* -1 if unset */
};

/* From v7, if the device unpacks, accept's dev_comm points to a pointer to this struct. */
struct nccl_device_handle {
	int type, version;
	uint64_t state; /* an address on the GPU */
	size_t size;
	int needs_proxy_progress;
};

struct nccl_vprops_v9 {
	int count;
	int devices[4];
};

struct nccl_vprops_v12 {
	int count;
	int devices[8];
};

#define NCCL_PROPS_HEAD                                                                            \
	const char *name;                                                                          \
	const char *pci_path;                                                                      \
	uint64_t guid;                                                                             \
	int ptr_support

#define NCCL_PROPS_LINK                                                                            \
	int speed; /* Mbit/s */                                                                    \
	int port;                                                                                  \
	float latency; /* microseconds */                                                          \
	int max_comms;                                                                             \
	int max_recvs

#define NCCL_PROPS_DEVICE                                                                          \
	int device_type;                                                                           \
	int device_version

#define NCCL_PROPS_V9(vprops_type)                                                                 \
	NCCL_PROPS_HEAD;                                                                           \
	int reg_is_global;                                                                         \
	int force_flush;                                                                           \
	NCCL_PROPS_LINK;                                                                           \
	NCCL_PROPS_DEVICE;                                                                         \
	struct vprops_type vprops;                                                                 \
	size_t max_p2p_bytes;                                                                      \
	size_t max_coll_bytes

struct nccl_props_v6 {
	NCCL_PROPS_HEAD;
	NCCL_PROPS_LINK;
};

struct nccl_props_v7 {
	NCCL_PROPS_HEAD;
	NCCL_PROPS_LINK;
	NCCL_PROPS_DEVICE;
};

struct nccl_props_v8 {
	NCCL_PROPS_HEAD;
	int reg_is_global;
	NCCL_PROPS_LINK;
	NCCL_PROPS_DEVICE;
};

struct nccl_props_v9 { /* v10 has the same layout. */
	NCCL_PROPS_V9(nccl_vprops_v9);
};

struct nccl_props_v11 {
	NCCL_PROPS_V9(nccl_vprops_v9);
	int max_multi_request;
};

struct nccl_props_v12 {
	NCCL_PROPS_V9(nccl_vprops_v12);
	int max_multi_request;
	int16_t rail_id, plane_id;
};

/*
 * Each type of call is named for the version that introduced its form. dev_comm is opaque: see
 * plugin.h.
 */
typedef ncclResult_t nccl_init_v6(weft_logger logger);
typedef ncclResult_t nccl_init_v10(weft_logger logger, nccl_profiler profiler);
typedef ncclResult_t nccl_init_v11(void **ctx, uint64_t comm_id, struct nccl_net_config *config,
				   weft_logger logger, nccl_profiler profiler);
typedef ncclResult_t nccl_listen_v6(int dev, void *handle, void **listen_comm);
typedef ncclResult_t nccl_listen_v11(void *ctx, int dev, void *handle, void **listen_comm);
typedef ncclResult_t nccl_connect_v6(int dev, void *handle, void **send_comm);
typedef ncclResult_t nccl_connect_v7(int dev, void *handle, void **send_comm, void **dev_comm);
typedef ncclResult_t nccl_connect_v10(int dev, struct nccl_net_config *config, void *handle,
				      void **send_comm, void **dev_comm);
typedef ncclResult_t nccl_connect_v11(void *ctx, int dev, void *handle, void **send_comm,
				      void **dev_comm);
typedef ncclResult_t nccl_accept_v6(void *listen_comm, void **recv_comm);
typedef ncclResult_t nccl_accept_v7(void *listen_comm, void **recv_comm, void **dev_comm);
typedef ncclResult_t nccl_reg_mr_v6(void *comm, void *data, int len, int type, void **mhandle);
typedef ncclResult_t nccl_reg_mr_v8(void *comm, void *data, size_t len, int type, void **mhandle);
typedef ncclResult_t nccl_isend_v6(void *comm, void *data, int len, int tag, void *mhandle,
				   void **request);
typedef ncclResult_t nccl_isend_v9(void *comm, void *data, size_t len, int tag, void *mhandle,
				   void **request);
typedef ncclResult_t nccl_isend_v10(void *comm, void *data, size_t len, int tag, void *mhandle,
				    void *phandle, void **request);
typedef ncclResult_t nccl_irecv_v6(void *comm, int n, void **data, int *lens, int *tags,
				   void **mhandles, void **request);
typedef ncclResult_t nccl_irecv_v9(void *comm, int n, void **data, size_t *lens, int *tags,
				   void **mhandles, void **request);
typedef ncclResult_t nccl_irecv_v10(void *comm, int n, void **data, size_t *lens, int *tags,
				    void **mhandles, void **phandles, void **request);

/*
 * These are the members that every version has. The arguments name the form of each member that has
 * changed between versions.
 */
#define NCCL_NET_V6(init_v, props_v, listen_v, connect_v, accept_v, reg_v, data_v)                 \
	const char *name;                                                                          \
	nccl_init_##init_v *init;                                                                  \
	ncclResult_t (*devices)(int *count);                                                       \
	ncclResult_t (*get_properties)(int dev, struct nccl_props_##props_v *props);               \
	nccl_listen_##listen_v *listen;                                                            \
	nccl_connect_##connect_v *connect;                                                         \
	nccl_accept_##accept_v *accept;                                                            \
	nccl_reg_mr_##reg_v *reg_mr;                                                               \
	ncclResult_t (*reg_mr_dma_buf)(void *comm, void *data, size_t len, int type,               \
				       uint64_t offset, int fd, void **mhandle);                   \
	ncclResult_t (*dereg_mr)(void *comm, void *mhandle);                                       \
	nccl_isend_##data_v *isend;                                                                \
	nccl_irecv_##data_v *irecv;                                                                \
	ncclResult_t (*iflush)(void *comm, int n, void **data, int *lens, void **mhandles,         \
			       void **request);                                                    \
	ncclResult_t (*test)(void *request, int *done, int *sizes);                                \
	ncclResult_t (*close_send)(void *comm);                                                    \
	ncclResult_t (*close_recv)(void *comm);                                                    \
	ncclResult_t (*close_listen)(void *comm)

#define NCCL_NET_V7_ADDS                                                                           \
	ncclResult_t (*get_device_mr)(void *comm, void *mhandle, void **device_mhandle);           \
	ncclResult_t (*irecv_consumed)(void *comm, int n, void *request)

#define NCCL_NET_V11_ADDS                                                                          \
	ncclResult_t (*finalize)(void *ctx);                                                       \
	ncclResult_t (*set_net_attr)(void *ctx, void *attr)

struct nccl_net_v6 {
	NCCL_NET_V6(v6, v6, v6, v6, v6, v6, v6);
};

struct nccl_net_v7 {
	NCCL_NET_V6(v6, v7, v6, v7, v7, v6, v6);
	NCCL_NET_V7_ADDS;
};

struct nccl_net_v8 {
	NCCL_NET_V6(v6, v8, v6, v7, v7, v8, v6);
	NCCL_NET_V7_ADDS;
};

struct nccl_net_v9 {
	NCCL_NET_V6(v6, v9, v6, v7, v7, v8, v9);
	NCCL_NET_V7_ADDS;
	ncclResult_t (*make_vdevice)(int *dev, struct nccl_vprops_v9 *vprops);
};

struct nccl_net_v10 {
	NCCL_NET_V6(v10, v9, v6, v10, v7, v8, v10);
	NCCL_NET_V7_ADDS;
	ncclResult_t (*make_vdevice)(int *dev, struct nccl_vprops_v9 *vprops);
};

struct nccl_net_v11 {
	NCCL_NET_V6(v11, v11, v11, v11, v7, v8, v10);
	NCCL_NET_V7_ADDS;
	ncclResult_t (*make_vdevice)(int *dev, struct nccl_vprops_v9 *vprops);
	NCCL_NET_V11_ADDS;
};

struct nccl_net_v12 {
	NCCL_NET_V6(v11, v12, v11, v11, v7, v8, v10);
	NCCL_NET_V7_ADDS;
	ncclResult_t (*make_vdevice)(int *dev, struct nccl_vprops_v12 *vprops);
	NCCL_NET_V11_ADDS;
};

/* These are Weft's net tables, which the plugin exports. */
extern const struct nccl_net_v6 ncclNetPlugin_v6;
extern const struct nccl_net_v7 ncclNetPlugin_v7;
extern const struct nccl_net_v8 ncclNetPlugin_v8;
extern const struct nccl_net_v9 ncclNetPlugin_v9;
extern const struct nccl_net_v10 ncclNetPlugin_v10;
extern const struct nccl_net_v11 ncclNetPlugin_v11;
extern const struct nccl_net_v12 ncclNetPlugin_v12;

#endif
