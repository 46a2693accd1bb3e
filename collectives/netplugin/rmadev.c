/* Calling an RMA plugin through version 13 to 17 of its table. */
#include "collectives/netplugin/rmadev.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "collectives/netplugin/load.h"
#include "collectives/netplugin/netdev.h"
#include "gdr/gdr.h"
#include "plugin-api/nccl_rma.h"
#include "plugin-api/plugin.h"

struct weft_rmadev {
	/* Version 16 has moved most members, so those of older tables are copied to its places. */
	struct nccl_rma_v17 table;
	int version, ptr_support;
	bool is_own;
	void *ctx, *listener, *group, *block;
};

/* A member of the table, in the form that an older version gives it. */
#define IN_FORM(form, member) ((nccl_rma_##form *)(void (*)(void))rmadev->table.member)

static int to_errno(ncclResult_t result)
{
	switch (result) {
	case ncclSuccess:
		return 0;
	case ncclRemoteError:
		return -ENOTCONN;
	case ncclInvalidArgument:
	case ncclInvalidUsage:
		return -EPERM;
	default:
		return -EIO;
	}
}

/* Returns the number of the table's devices, or 0 if it declines. */
static int start_table(struct weft_rmadev *rmadev, const void *table, int version, uint64_t comm_id)
{
	const size_t old_tail = offsetof(struct nccl_rma_v15, get_properties);
	int count = 0;

	memcpy(&rmadev->table, table, version >= 16 ? sizeof(rmadev->table) : old_tail);
	if (version < 16)
		memcpy((char *)&rmadev->table + offsetof(struct nccl_rma_v17, get_properties),
		       (const char *)table + old_tail, sizeof(struct nccl_rma_v15) - old_tail);
	rmadev->version = version;
	if (rmadev->table.init(&rmadev->ctx, comm_id, weft_log_current()))
		return 0;
	if (!rmadev->table.devices(&count) && count > 0)
		return count;
	rmadev->table.finalize(rmadev->ctx);
	return 0;
}

int weft_rmadev_open(const struct weft_config *config, int device, uint64_t comm_id, void *handle,
		     struct weft_rmadev **out)
{
	struct weft_rmadev *rmadev = calloc(1, sizeof(*rmadev));
	struct nccl_props_v12 props = { 0 };
	int version, devices = 0, err;
	const void *table = weft_netplugin_dlsym(config ? weft_netplugin_library(config) : NULL,
						 "ncclRmaPlugin", 13, 17, &version);

	if (!rmadev)
		return weft_fail(ENOMEM, "cannot allocate an RMA group");
	if (table)
		devices = start_table(rmadev, table, version, comm_id);
	if (!devices) {
		weft_plugin_require_rma();
		rmadev->is_own = true;
		devices = start_table(rmadev, &ncclRmaPlugin_v17, 17, comm_id);
	}
	if (!devices) {
		free(rmadev);
		return -ENODEV;
	}
	if (!rmadev->table.get_properties(device % devices, &props))
		rmadev->ptr_support = props.ptr_support;
	err = to_errno(
		rmadev->table.listen(rmadev->ctx, device % devices, handle, &rmadev->listener));
	if (err)
		weft_rmadev_close(rmadev);
	else
		*out = rmadev;
	return err;
}

void weft_rmadev_close(struct weft_rmadev *rmadev)
{
	if (!rmadev)
		return;
	if (rmadev->block)
		rmadev->table.destroy_context(rmadev->block);
	if (rmadev->group)
		rmadev->table.close_group(rmadev->group);
	if (rmadev->listener)
		rmadev->table.close_listen(rmadev->listener);
	rmadev->table.finalize(rmadev->ctx);
	free(rmadev);
}

bool weft_rmadev_is_own(const struct weft_rmadev *rmadev)
{
	return rmadev->is_own;
}

const char *weft_rmadev_name(const struct weft_rmadev *rmadev)
{
	return rmadev->table.name;
}

/* One context carries all of the application's, since its order is stricter than theirs. */
static ncclResult_t create_block(struct weft_rmadev *rmadev, int traffic_class)
{
	if (rmadev->version >= 17)
		return rmadev->table.create_context(
			rmadev->group, &(struct nccl_rma_config_v17){ 1, traffic_class, NULL, 0 },
			&rmadev->block);
	if (rmadev->version >= 14)
		return IN_FORM(create_v14, create_context)(
			rmadev->group, &(struct nccl_rma_config_v14){ 1, traffic_class, 1 },
			&rmadev->block);
	return IN_FORM(create_v13, create_context)(
		rmadev->group, &(struct nccl_rma_config_v13){ 0, 0, 1, 0, traffic_class },
		&rmadev->block, NULL);
}

int weft_rmadev_connect(struct weft_rmadev *rmadev, void **handles, int ranks, int rank,
			int traffic_class, uint32_t *abort_flag)
{
	ncclResult_t result;

	if (rmadev->version >= 17)
		result = rmadev->table.connect(rmadev->ctx, handles, ranks, rank, rmadev->listener,
					       &rmadev->group, abort_flag);
	else
		result = IN_FORM(connect_v13, connect)(rmadev->ctx, handles, ranks, rank,
						       rmadev->listener, &rmadev->group);
	if (result)
		return to_errno(result);
	rmadev->table.close_listen(rmadev->listener);
	rmadev->listener = NULL;
	return to_errno(create_block(rmadev, traffic_class < 0 ? INT_MIN : traffic_class));
}

void weft_rmadev_drain_with(struct weft_rmadev *rmadev, struct weft_netdev *netdevs)
{
	if (rmadev->is_own)
		weft_netdevs_adopt_rma_group(netdevs, rmadev->group);
}

static int register_dmabuf(struct weft_rmadev *rmadev, char *memory, size_t bytes, uint64_t flags,
			   void **region)
{
	size_t page = (size_t)getpagesize(), skew = (uintptr_t)memory % page;
	struct weft_dmabuf dmabuf;
	ncclResult_t result;
	int err = weft_gdr_export(memory - skew, WEFT_ROUND_UP(skew + bytes, page), &dmabuf);

	if (err)
		return err;
	if (rmadev->version >= 14)
		result = rmadev->table.reg_mr_dma_buf(rmadev->group, memory, bytes, NCCL_PTR_CUDA,
						      dmabuf.offset + skew, dmabuf.fd, flags,
						      region);
	else
		result = IN_FORM(reg_dma_buf_v13, reg_mr_dma_buf)(
			rmadev->group, memory, bytes, NCCL_PTR_CUDA, dmabuf.offset + skew,
			dmabuf.fd, flags, region, &(void *){ NULL });
	close(dmabuf.fd);
	return to_errno(result);
}

/* As NCCL does, this passes a GPU's pointer even to a table that claims only host memory. */
int weft_rmadev_register(struct weft_rmadev *rmadev, void *memory, size_t bytes, bool on_gpu,
			 enum weft_region_use use, void **region)
{
	uint64_t flags = use == WEFT_REGION_SIGNALS ? NCCL_RMA_MR_STRICT_ORDER : 0;
	int type = on_gpu ? NCCL_PTR_CUDA : NCCL_PTR_HOST;

	if (on_gpu && (rmadev->ptr_support & (NCCL_PTR_CUDA | NCCL_PTR_DMABUF)) == NCCL_PTR_DMABUF)
		return register_dmabuf(rmadev, memory, bytes, flags, region);
	if (rmadev->version >= 14)
		return to_errno(
			rmadev->table.reg_mr(rmadev->group, memory, bytes, type, flags, region));
	return to_errno(IN_FORM(reg_v13, reg_mr)(rmadev->group, memory, bytes, type, flags, region,
						 &(void *){ NULL }));
}

void weft_rmadev_deregister(struct weft_rmadev *rmadev, void *region)
{
	rmadev->table.dereg_mr(rmadev->group, region);
}

#define TRANSFER                                                                                   \
	rmadev->block, 0, put->from_offset, put->from, put->bytes, put->to_offset, put->to,        \
		(uint32_t)put->rank
#define SIGNAL put->signal_offset, put->signal, 1, NCCL_RMA_SIGNAL_ADD

int weft_rmadev_put(struct weft_rmadev *rmadev, const struct weft_rmadev_put *put, void **request)
{
	uint32_t flags = put->more ? NCCL_RMA_AGGREGATE : 0;

	*request = NULL;
	if (!put->signal)
		return to_errno(rmadev->version >= 15
					? rmadev->table.iput(TRANSFER, flags, request)
					: IN_FORM(transfer_v13, iput)(TRANSFER, request));
	if (rmadev->version >= 15)
		return to_errno(rmadev->table.iput_signal(TRANSFER, SIGNAL, true, flags, request));
	if (rmadev->version == 14)
		return to_errno(
			IN_FORM(put_signal_v14, iput_signal)(TRANSFER, SIGNAL, true, request));
	return to_errno(IN_FORM(put_signal_v13, iput_signal)(TRANSFER, SIGNAL, request));
}

int weft_rmadev_test(struct weft_rmadev *rmadev, void **request)
{
	int done = 0, err = to_errno(rmadev->table.test(rmadev->group, *request, &done));

	if (!err && done)
		*request = NULL;
	return err;
}

void weft_rmadev_progress(struct weft_rmadev *rmadev)
{
	if (rmadev->table.progress)
		rmadev->table.progress(rmadev->block);
}
