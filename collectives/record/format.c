#include "collectives/record/format.h"

#include <string.h>

#define F(name) WEFT_FIELD(name)
#define ON_STREAM (F(comm) | F(stream) | F(graph))
#define QUEUED (ON_STREAM | F(type))
#define SIGNALS (ON_STREAM | F(peer) | F(signal) | F(context) | F(flags))
#define FIXED_COUNT (QUEUED | F(send) | F(recv) | F(count))
#define LISTED_COUNTS (QUEUED | F(send) | F(recv) | F(items))
#define REGISTERS (F(comm) | F(memory) | F(bytes))

const struct weft_record_layout weft_record_layouts[] = {
	[WEFT_RECORD_PROCESS] = { .name = "Process", F(pid) | F(token) | F(items), 1, { "host" } },
	[WEFT_RECORD_RETURN] = { .name = "Return", F(call) | F(result) | F(handle) },
	[WEFT_RECORD_COMM_READY] = { .name = "Made",
				     F(call) | F(comm) | F(id) | F(rank) | F(ranks) | F(gpu) |
					     F(device) | F(blocking) | F(max_ctas) | F(pid) |
					     F(token) | F(items),
				     1,
				     { "host" } },
	[WEFT_RECORD_ALL_REDUCE] = { .name = "AllReduce", FIXED_COUNT | F(op) },
	[WEFT_RECORD_BROADCAST] = { .name = "Broadcast", FIXED_COUNT | F(root) },
	[WEFT_RECORD_REDUCE] = { .name = "Reduce", FIXED_COUNT | F(op) | F(root) },
	[WEFT_RECORD_ALL_GATHER] = { .name = "AllGather", FIXED_COUNT },
	[WEFT_RECORD_REDUCE_SCATTER] = { .name = "ReduceScatter", FIXED_COUNT | F(op) },
	[WEFT_RECORD_ALL_TO_ALL] = { .name = "AlltoAll", FIXED_COUNT },
	[WEFT_RECORD_GATHER] = { .name = "Gather", FIXED_COUNT | F(root) },
	[WEFT_RECORD_SCATTER] = { .name = "Scatter", FIXED_COUNT | F(root) },
	[WEFT_RECORD_SEND] = { .name = "Send", QUEUED | F(send) | F(count) | F(peer) },
	[WEFT_RECORD_RECV] = { .name = "Recv", QUEUED | F(recv) | F(count) | F(peer) },
	[WEFT_RECORD_WITH_BIAS] = { .name = "AllReduceWithBias", FIXED_COUNT | F(op) | F(bias) },
	[WEFT_RECORD_ALL_TO_ALL_V] = { .name = "AllToAllv",
				       LISTED_COUNTS,
				       8,
				       { "recv_counts", "recv_displacements", "send_counts",
					 "send_displacements" } },
	[WEFT_RECORD_ALL_GATHER_V] = { .name = "AllGatherv",
				       LISTED_COUNTS,
				       8,
				       { "recv_counts", "recv_displacements" } },
	[WEFT_RECORD_GROUP_START] = { .name = "GroupStart" },
	[WEFT_RECORD_GROUP_END] = { .name = "GroupEnd" },
	[WEFT_RECORD_GROUP_SIMULATE] = { .name = "GroupSimulateEnd" },
	[WEFT_RECORD_UNIQUE_ID] = { .name = "GetUniqueId" },
	[WEFT_RECORD_INIT_RANK] = { .name = "CommInitRank", F(rank) | F(ranks) },
	[WEFT_RECORD_INIT_ALL] = { .name = "CommInitAll", F(ranks) },
	[WEFT_RECORD_SPLIT] = { .name = "CommSplit", F(comm) | F(color) | F(key) },
	[WEFT_RECORD_SHRINK] = { .name = "CommShrink",
				 F(comm) | F(flags) | F(items),
				 4,
				 { "excluded" } },
	[WEFT_RECORD_FINALIZE] = { .name = "CommFinalize", F(comm) },
	[WEFT_RECORD_DESTROY] = { .name = "CommDestroy", F(comm) },
	[WEFT_RECORD_ABORT] = { .name = "CommAbort", F(comm) },
	[WEFT_RECORD_REVOKE] = { .name = "CommRevoke", F(comm) | F(flags) },
	[WEFT_RECORD_COUNT] = { .name = "CommCount", F(comm) },
	[WEFT_RECORD_DEVICE] = { .name = "CommCuDevice", F(comm) },
	[WEFT_RECORD_USER_RANK] = { .name = "CommUserRank", F(comm) },
	[WEFT_RECORD_ASYNC_ERROR] = { .name = "CommGetAsyncError", F(comm) | F(state) },
	[WEFT_RECORD_ALLOC] = { .name = "MemAlloc", F(bytes) },
	[WEFT_RECORD_FREE] = { .name = "MemFree", F(memory) },
	[WEFT_RECORD_REGISTER] = { .name = "CommRegister", REGISTERS },
	[WEFT_RECORD_DEREGISTER] = { .name = "CommDeregister", F(comm) | F(handle) },
	[WEFT_RECORD_WINDOW_REGISTER] = { .name = "CommWindowRegister", REGISTERS | F(flags) },
	[WEFT_RECORD_WINDOW_DEREGISTER] = { .name = "CommWindowDeregister", F(comm) | F(handle) },
	[WEFT_RECORD_OP_CREATE] = { .name = "RedOpCreatePreMulSum",
				    F(comm) | F(type) | F(residence) },
	[WEFT_RECORD_OP_DESTROY] = { .name = "RedOpDestroy", F(comm) | F(op) },
	[WEFT_RECORD_GROW_ID] = { .name = "CommGetUniqueId", F(comm) },
	[WEFT_RECORD_GROW] = { .name = "CommGrow", F(comm) | F(rank) | F(ranks) },
	[WEFT_RECORD_SUSPEND] = { .name = "CommSuspend", F(comm) | F(flags) },
	[WEFT_RECORD_RESUME] = { .name = "CommResume", F(comm) },
	[WEFT_RECORD_COLL_CONFIG] = { .name = "CollConfig",
				      F(call) | F(max_ctas) | F(items),
				      1,
				      { "alg_selection" } },
	[WEFT_RECORD_PUT_SIGNAL] = { .name = "PutSignal",
				     SIGNALS | F(send) | F(count) | F(type) | F(handle) |
					     F(offset) },
	[WEFT_RECORD_SIGNAL] = { .name = "Signal", SIGNALS },
	[WEFT_RECORD_WAIT_SIGNAL] = { .name = "WaitSignal",
				      ON_STREAM | F(items),
				      4,
				      { "descriptors" } },
};

uint32_t weft_record_checksum(uint32_t checksum, const void *bytes, size_t len)
{
	for (size_t i = 0; i < len; i++)
		checksum = (checksum ^ ((const uint8_t *)bytes)[i]) * 16777619u;
	return checksum;
}

const char *weft_record_extension(const char *path)
{
	const char *name = basename(path), *dot = strrchr(name, '.');

	return dot && dot > name ? dot : strchr(name, '\0');
}
