/* The RMA tables as NCCL sees them, called through byte offsets as abi.h calls the net table. */
#ifndef WEFT_TESTS_RMA_ABI_H
#define WEFT_TESTS_RMA_ABI_H

#include "tests/support/abi.h"

#define RMA_OLDEST 13
#define RMA_NEWEST 17

/* The byte offset of each entry until v15. From v16, those after RMA_DEVICES are 8 further on. */
enum rma_entry {
	RMA_NAME = 0,
	RMA_INIT = 8,
	RMA_DEVICES = 16,
	RMA_GET_PROPERTIES = 24,
	RMA_LISTEN = 32,
	RMA_CONNECT = 40,
	RMA_CREATE_CONTEXT = 48,
	RMA_REG_MR = 56,
	RMA_REG_MR_DMABUF = 64,
	RMA_DEREG_MR = 72,
	RMA_DESTROY_CONTEXT = 80,
	RMA_CLOSE_COLL = 88,
	RMA_CLOSE_LISTEN = 96,
	RMA_IPUT = 104,
	RMA_IPUT_SIGNAL = 112,
	RMA_IGET = 120,
	RMA_IFLUSH = 128,
	RMA_TEST = 136,
	RMA_PROGRESS = 144,
	RMA_QUERY_LAST_ERROR = 152,
	RMA_FINALIZE = 160,
};

/* NCCL's flags of a registration. */
enum {
	STRICT_ORDER = 1,
	NEVER_RESET = 2
};
/* NCCL's operations on a signal. */
enum {
	SIGNAL_INC = 1,
	SIGNAL_ADD = 2
};

struct rma {
	int version;
	const char *table;
	void *ctx;
	void *connect_ctx; /* what connect is given: NCCL's host RMA passes the net table's */
};

/* A put's source is local, and a get's is remote. */
struct rma_op {
	bool is_get;
	int context;
	uint32_t rank;
	void *src, *dst;
	uint64_t src_offset, dst_offset;
	size_t len;
	uint32_t signal_op; /* 0 for no signal */
	void *signal;
	uint64_t signal_offset, signal_value;
	bool weak;      /* from v14 */
	bool aggregate; /* from v15 */
};

void *rma_entry(const struct rma *rma, enum rma_entry entry);
#define RMA_CALL(rma, entry, ...) ((int (*)(__VA_ARGS__))rma_entry(rma, entry))

/* Load the table, and init it with the capturing logger. */
int rma_init(struct rma *rma, int version);
int rma_devices(const struct rma *rma);
int rma_properties(const struct rma *rma, int device, struct props *props);
/* Call v16's getRmaProperties. */
int rma_group_properties(const struct rma *rma, void *group, void *props);

/* The calls of the table. Each fills its outputs with rubbish first, as NCCL may leave them. */
int rma_listen(const struct rma *rma, int device, void *handle, void **listen_comm);
/* Only v17 is given abort_flag. */
int rma_connect(const struct rma *rma, void **handles, int ranks, int rank, void *listen_comm,
		volatile uint32_t *abort_flag, void **group);
int rma_create_context(const struct rma *rma, void *group, int contexts, int traffic_class,
		       void **block);
/* Under v13, *mhandle is the handle that kernels are given, which is what NCCL passes back. */
int rma_reg(const struct rma *rma, void *group, void *data, size_t len, int type, uint64_t flags,
	    void **mhandle);
int rma_reg_dmabuf(const struct rma *rma, void *group, void *data, size_t len, uint64_t offset,
		   int fd, uint64_t flags, void **mhandle);
int rma_dereg(const struct rma *rma, void *group, void *mhandle);
/* Call iput, iputSignal or iget. */
int rma_post(const struct rma *rma, void *block, const struct rma_op *op, void **request);
int rma_iflush(const struct rma *rma, void *block, void *mhandle, uint32_t rank, void **request);
int rma_test(const struct rma *rma, void *group, void *request, int *done);
/* Call an entry whose only argument is the object, such as RMA_PROGRESS or RMA_CLOSE_COLL. */
int rma_call(const struct rma *rma, enum rma_entry entry, void *object);
/* Call queryLastError. Returns what it stored, or -1 if it failed or stored no bool. */
int rma_last_error(const struct rma *rma, void *block);

#endif
