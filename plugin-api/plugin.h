/*
 * The net plugin's calls in their newest form, implemented over net/. adapters.c fits them to the
 * older versions of the ABI.
 *
 * Every output is always written, because NCCL leaves old values in them. dev_comm is touched only
 * if unpacking has been offered, because RCCL may pass a pointer to something else there.
 */
#ifndef WEFT_PLUGIN_API_PLUGIN_H
#define WEFT_PLUGIN_API_PLUGIN_H

#include "net/net.h"
#include "plugin-api/nccl_net.h"

/* Translate a result of net/ to NCCL's. -EAGAIN becomes a success. */
ncclResult_t weft_plugin_result(int err);

nccl_init_v11 weft_plugin_init;
ncclResult_t weft_plugin_finalize(void *ctx);
/* Whether a communicator uses the net table, in a version that has contexts. */
bool weft_plugin_has_context(void);
/* Open a context that is never finalized, for the versions of the ABI that have no contexts. */
ncclResult_t weft_plugin_init_permanent(void **ctx, enum weft_view view, weft_logger logger);
ncclResult_t weft_plugin_properties(enum weft_view view, int dev, struct nccl_props_v12 *props);
ncclResult_t weft_plugin_properties_v6(int dev, struct nccl_props_v6 *props);
ncclResult_t weft_plugin_properties_v7(int dev, struct nccl_props_v7 *props);
ncclResult_t weft_plugin_properties_v8(int dev, struct nccl_props_v8 *props);
ncclResult_t weft_plugin_properties_v9(int dev, struct nccl_props_v9 *props);
ncclResult_t weft_plugin_properties_v11(int dev, struct nccl_props_v11 *props);
ncclResult_t weft_plugin_properties_v12(int dev, struct nccl_props_v12 *props);
ncclResult_t weft_plugin_make_vdevice(int *dev, const int *members, int count, int max_count);
nccl_listen_v11 weft_plugin_listen;
ncclResult_t weft_plugin_connect(void *ctx, int dev, const struct nccl_net_config *config,
				 void *handle, void **send_comm);
nccl_accept_v7 weft_plugin_accept;
/* Refuse a type that is not one of NCCL_PTR_*, with -EINVAL. */
int weft_plugin_check_pointer_type(int type);
nccl_reg_mr_v8 weft_plugin_reg_mr;
ncclResult_t weft_plugin_reg_mr_dma_buf(void *comm, void *data, size_t len, int type,
					uint64_t offset, int fd, void **mhandle);
ncclResult_t weft_plugin_dereg_mr(void *comm, void *mhandle);
nccl_isend_v10 weft_plugin_isend;
nccl_irecv_v10 weft_plugin_irecv;
ncclResult_t weft_plugin_iflush(void *comm, int n, void **data, int *lens, void **mhandles,
				void **request);
ncclResult_t weft_plugin_test(void *request, int *done, int *sizes);
ncclResult_t weft_plugin_irecv_consumed(void *comm, int n, void *request);
ncclResult_t weft_plugin_close(void *comm);
ncclResult_t weft_plugin_close_listen(void *comm);

/*
 * libweft knows a destroy from an abort. It declares that closing need not wait for the peer, and
 * calls these forms of weft_scope_drain() and weft_scope_abandon() for a context when it wants to.
 */
void weft_plugin_trust_to_drain(void);
int weft_plugin_drain(void *ctx, char text[WEFT_LINE_BYTES]);
void weft_plugin_abandon(void *ctx);
/* Have those two answer for the puts of a group of Weft's RMA table as well. */
void weft_plugin_adopt_rma_group(void *ctx, void *group);

/* rma_tables.c */
/*
 * Declare that the caller has no other way to do one-sided operations, so that the RMA tables' init
 * never declines, whatever WEFT_RMA says. libweft calls this first.
 */
void weft_plugin_require_rma(void);

/* unpack.c */
/*
 * Declare that the caller's kernels can gather any receive that is not marked as polled. libweft
 * calls this, since its own kernels can.
 */
void weft_plugin_trust_kernels(void);
void weft_plugin_offer_unpack(enum weft_view view, const struct weft_device *device,
			      struct nccl_props_v12 *props);
void weft_plugin_accept_unpack(struct weft_conn *conn, void **dev_comm);

#endif
