/*
 * `weft perf` over a plugin that flips one bit of each message. A put or a get loses its bytes
 * from that offset on, but for its last stamp, and a signal with no data counts twice.
 *
 *   test-faulty-perf OFFSET [options]
 */
#include <stdlib.h>

#include "net/rma.h"
#include "tools/weft/perf/perf.h"

static size_t offset;

static ncclResult_t flip_and_send(void *comm, void *data, size_t len, int tag, void *mhandle,
				  void *phandle, void **request)
{
	ncclResult_t result;

	((char *)data)[offset] ^= 1;
	result = ncclNetPlugin_v11.isend(comm, data, len, tag, mhandle, phandle, request);
	((char *)data)[offset] ^= 1; /* a small message has been copied by now */
	return result;
}

/* NOLINTBEGIN(*-reserved-identifier): the linker's --wrap gives these names. */
typedef int operation(struct weft_rma_group *group, const struct weft_rma_op *op,
		      struct weft_rma_req **out);
operation __real_weft_rma_put, __real_weft_rma_get, __wrap_weft_rma_put, __wrap_weft_rma_get;

/* The request of the first part is left for the group to free. */
static int leave_gap(operation *real, struct weft_rma_group *group, const struct weft_rma_op *op,
		     struct weft_rma_req **out)
{
	struct weft_rma_op head = *op, tail = *op;
	size_t skipped = op->len - 8;
	int err;

	if (op->len <= offset) {
		head.signal_value *= 2;
		return real(group, &head, out);
	}
	head.len = offset;
	head.signal = NULL;
	tail.len -= skipped;
	tail.local_offset += skipped;
	tail.remote_offset += skipped;
	err = real(group, &head, out);
	return err ? err : real(group, &tail, out);
}

int __wrap_weft_rma_put(struct weft_rma_group *group, const struct weft_rma_op *op,
			struct weft_rma_req **out)
{
	return leave_gap(__real_weft_rma_put, group, op, out);
}

int __wrap_weft_rma_get(struct weft_rma_group *group, const struct weft_rma_op *op,
			struct weft_rma_req **out)
{
	return leave_gap(__real_weft_rma_get, group, op, out);
}
/* NOLINTEND(*-reserved-identifier) */

static const char *transport_of(int device)
{
	(void)device;
	return "tcp";
}

int main(int argc, char **argv)
{
	struct nccl_net_v11 table = ncclNetPlugin_v11;

	setenv("WEFT_TRANSPORTS", "tcp", 1);
	table.isend = flip_and_send;
	offset = strtoul(argv[1], NULL, 10);
	return perf_main(argc - 1, argv + 1, &(struct perf_plugin){ &table, transport_of, true });
}
