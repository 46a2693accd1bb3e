#include "tests/support/rma_abi.h"

#include <string.h>

#include "tests/support/capture.h"

#define V16_GET_RMA_PROPERTIES 24

#define TRANSFER_TYPES void *, int, uint64_t, void *, size_t, uint64_t, void *, uint32_t
#define TRANSFER_VALUES                                                                            \
	block, op->context, op->src_offset, op->src, op->len, op->dst_offset, op->dst, op->rank
#define SIGNAL_TYPES TRANSFER_TYPES, uint64_t, void *, uint64_t, uint32_t
#define SIGNAL_VALUES                                                                              \
	TRANSFER_VALUES, op->signal_offset, op->signal, op->signal_value, op->signal_op

static char rubbish;

static void *pointer_at(const char *at)
{
	void *pointer;

	memcpy(&pointer, at, sizeof(pointer));
	return pointer;
}

static int shift_of(const struct rma *rma)
{
	return rma->version < 16 ? 0 : 8;
}

void *rma_entry(const struct rma *rma, enum rma_entry entry)
{
	return pointer_at(rma->table + entry + (entry > RMA_DEVICES ? shift_of(rma) : 0));
}

int rma_init(struct rma *rma, int version)
{
	*rma = (struct rma){ version, plugin_table("Rma", version), &rubbish, &rubbish };
	return RMA_CALL(rma, RMA_INIT, void **, uint64_t, void *)(&rma->ctx, 1, capture_log);
}

int rma_devices(const struct rma *rma)
{
	int count = -1;

	return RMA_CALL(rma, RMA_DEVICES, int *)(&count) == OK ? count : -1;
}

/* The entry has the offset and the struct that it has in the net table's v12. */
int rma_properties(const struct rma *rma, int device, struct props *props)
{
	const struct net as_net = { .version = 12, .table = rma->table + shift_of(rma) };

	return net_properties(&as_net, device, props);
}

int rma_group_properties(const struct rma *rma, void *group, void *props)
{
	void *entry = pointer_at(rma->table + V16_GET_RMA_PROPERTIES);

	return ((int (*)(void *, void *))entry)(group, props);
}

int rma_listen(const struct rma *rma, int device, void *handle, void **listen_comm)
{
	*listen_comm = &rubbish;
	return RMA_CALL(rma, RMA_LISTEN, void *, int, void *, void **)(rma->ctx, device, handle,
								       listen_comm);
}

int rma_connect(const struct rma *rma, void **handles, int ranks, int rank, void *listen_comm,
		volatile uint32_t *abort_flag, void **group)
{
	*group = &rubbish;
	if (rma->version < 17)
		return RMA_CALL(rma, RMA_CONNECT, void *, void **, int, int, void *, void **)(
			rma->connect_ctx, handles, ranks, rank, listen_comm, group);
	return RMA_CALL(rma, RMA_CONNECT, void *, void **, int, int, void *, void **,
			volatile uint32_t *)(rma->connect_ctx, handles, ranks, rank, listen_comm,
					     group, abort_flag);
}

int rma_create_context(const struct rma *rma, void *group, int contexts, int traffic_class,
		       void **block)
{
	int v13[] = { 0, 0, contexts, 0, traffic_class }, v14[] = { contexts, traffic_class, 1 };
	/* The last three words are a NULL list of peers, and its count. */
	_Alignas(8) int v17[6] = { contexts, traffic_class };
	void *dev_handle;

	*block = &rubbish;
	/* NCCL 2.30.7 gives a place for a device handle, and 2.30.4 does not. */
	if (rma->version == 13)
		return RMA_CALL(rma, RMA_CREATE_CONTEXT, void *, int *, void **,
				void **)(group, v13, block, contexts > 1 ? &dev_handle : NULL);
	return RMA_CALL(rma, RMA_CREATE_CONTEXT, void *, int *,
			void **)(group, rma->version < 17 ? v14 : v17, block);
}

int rma_reg(const struct rma *rma, void *group, void *data, size_t len, int type, uint64_t flags,
	    void **mhandle)
{
	void *for_host;

	*mhandle = &rubbish;
	if (rma->version == 13)
		return RMA_CALL(rma, RMA_REG_MR, void *, void *, size_t, int, uint64_t, void **,
				void **)(group, data, len, type, flags, &for_host, mhandle);
	return RMA_CALL(rma, RMA_REG_MR, void *, void *, size_t, int, uint64_t,
			void **)(group, data, len, type, flags, mhandle);
}

int rma_reg_dmabuf(const struct rma *rma, void *group, void *data, size_t len, uint64_t offset,
		   int fd, uint64_t flags, void **mhandle)
{
	void *for_host;

	*mhandle = &rubbish;
	if (rma->version == 13)
		return RMA_CALL(rma, RMA_REG_MR_DMABUF, void *, void *, size_t, int, uint64_t, int,
				uint64_t, void **, void **)(group, data, len, GPU_MEMORY, offset,
							    fd, flags, &for_host, mhandle);
	return RMA_CALL(rma, RMA_REG_MR_DMABUF, void *, void *, size_t, int, uint64_t, int,
			uint64_t,
			void **)(group, data, len, GPU_MEMORY, offset, fd, flags, mhandle);
}

int rma_dereg(const struct rma *rma, void *group, void *mhandle)
{
	return RMA_CALL(rma, RMA_DEREG_MR, void *, void *)(group, mhandle);
}

static int put_signal(const struct rma *rma, void *block, const struct rma_op *op, void **request)
{
	if (rma->version == 13)
		return RMA_CALL(rma, RMA_IPUT_SIGNAL, SIGNAL_TYPES, void **)(SIGNAL_VALUES,
									     request);
	if (rma->version == 14)
		return RMA_CALL(rma, RMA_IPUT_SIGNAL, SIGNAL_TYPES, bool,
				void **)(SIGNAL_VALUES, !op->weak, request);
	return RMA_CALL(rma, RMA_IPUT_SIGNAL, SIGNAL_TYPES, bool, uint32_t,
			void **)(SIGNAL_VALUES, !op->weak, op->aggregate, request);
}

int rma_post(const struct rma *rma, void *block, const struct rma_op *op, void **request)
{
	enum rma_entry entry = op->is_get ? RMA_IGET : RMA_IPUT;

	*request = &rubbish;
	if (op->signal_op)
		return put_signal(rma, block, op, request);
	if (rma->version < 15)
		return RMA_CALL(rma, entry, TRANSFER_TYPES, void **)(TRANSFER_VALUES, request);
	return RMA_CALL(rma, entry, TRANSFER_TYPES, uint32_t, void **)(TRANSFER_VALUES,
								       op->aggregate, request);
}

int rma_iflush(const struct rma *rma, void *block, void *mhandle, uint32_t rank, void **request)
{
	*request = &rubbish;
	return RMA_CALL(rma, RMA_IFLUSH, void *, int, void *, uint32_t, void **)(block, 0, mhandle,
										 rank, request);
}

int rma_test(const struct rma *rma, void *group, void *request, int *done)
{
	int result;

	*done = 0x5a5a;
	result = RMA_CALL(rma, RMA_TEST, void *, void *, int *)(group, request, done);
	if (result == OK && *done)
		note_request_done();
	return result;
}

int rma_call(const struct rma *rma, enum rma_entry entry, void *object)
{
	return RMA_CALL(rma, entry, void *)(object);
}

int rma_last_error(const struct rma *rma, void *block)
{
	unsigned char failed[2] = { 0x5a, 0x5a };
	int result = RMA_CALL(rma, RMA_QUERY_LAST_ERROR, void *, void *)(block, failed);

	return result == OK && failed[0] <= 1 && failed[1] == 0x5a ? failed[0] : -1;
}
