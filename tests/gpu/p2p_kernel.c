/* The kernel of sends and receives, on links that are made by hand and need no ranks. */
#include "device/work.h"
#include "tests/gpu/harness.h"

#define SLOT_BYTES WEFT_ZCOPY_MIN_GPU
/* A send and a receive on each are more tasks than a block has threads. */
#define LINKS (WEFT_BLOCK_THREADS / 2 + 3)

void weft_kernel_p2p_few(void);

struct link_end {
	struct weft_ring_count count;
	struct weft_device_operand operand;
};

/* The simulated GPU can use any memory. */
static struct link {
	union {
		struct weft_ring_hdr hdr;
		_Alignas(128) char bytes[WEFT_RING_BYTES(WEFT_RING_SLOTS, SLOT_BYTES)];
	} ring;
	struct link_end writer, reader;
} links[LINKS];

static struct weft_kernel_state state;
static struct {
	struct weft_kernel_status hdr;
	uint64_t note_of_rank_0;
} status;

TestSuite(p2p_kernel, .init = gpu_setup);

static struct weft_p2p_message message_on(struct link *link, bool sends, void *buffer, size_t bytes)
{
	struct link_end *end = sends ? &link->writer : &link->reader;

	end->operand =
		(struct weft_device_operand){ .rings = link->ring.bytes,
					      .slots = link->ring.bytes,
					      .counts = &end->count,
					      .link_flags = WEFT_LINK_ZCOPY,
					      .role = sends ? WEFT_DESTINATION : WEFT_SOURCE };
	return (struct weft_p2p_message){ .link = &end->operand,
					  .tasks = 1,
					  .buffer = buffer,
					  .bytes = bytes,
					  .zcopy = sends && bytes >= WEFT_ZCOPY_MIN_GPU,
					  .chunk_bytes = SLOT_BYTES,
					  .next = WEFT_NO_MESSAGE };
}

/* Start one block on a table, whose first messages are the heads of the queues. */
static void launch(struct weft_p2p_message *table, uint32_t queues)
{
	const cudaLaunchConfig_t config = { .gridDim = { 1, 1, 1 },
					    .blockDim = { WEFT_BLOCK_THREADS, 1, 1 } };
	struct weft_p2p_launch arguments = { .group = { .table = table,
							.queues = queues,
							.tasks = queues,
							.slot_bytes = SLOT_BYTES } };

	arguments.group.hdr = (struct weft_launch_hdr){ .state = &state, .status = &status.hdr };
	for (uint32_t i = 0; i < queues; i++)
		table[i].first_task = i;
	CUDA(cudaLaunchKernelExC(&config, (void *)weft_kernel_p2p_few, (void *[]){ &arguments }));
}

static void await_kernel(void)
{
	UNTIL(cudaStreamQuery(NULL) == cudaSuccess)
		;
}

/* The first receives can end only after the last sends, for which no thread is left over. */
Test(p2p_kernel, a_block_serves_more_tasks_than_it_has_threads)
{
	static struct weft_p2p_message table[2 * LINKS];
	static int sent[LINKS], received[LINKS];

	for (int i = 0; i < LINKS; i++) {
		sent[i] = i + 1;
		table[i] = message_on(&links[i], false, &received[i], sizeof(int));
		table[2 * LINKS - 1 - i] = message_on(&links[i], true, &sent[i], sizeof(int));
	}
	launch(table, 2 * LINKS);
	await_kernel();
	cr_assert_arr_eq(received, sent, sizeof(sent));
}

/* Send a buffer in place and then a byte by copy. The kernel must stay to wait for the reader. */
static void lend(void)
{
	static struct weft_p2p_message table[2];
	static char buffer[SLOT_BYTES];

	table[0] = message_on(links, true, buffer, sizeof(buffer));
	table[0].next = 1;
	table[1] = message_on(links, true, buffer, 1);
	launch(table, 1);
	UNTIL(__atomic_load_n(&status.note_of_rank_0, __ATOMIC_ACQUIRE))
		MUST(cudaStreamQuery(NULL) == cudaErrorNotReady);
	MUST(links->ring.hdr.zcopy_addrs[0] == (uintptr_t)buffer);
}

Test(p2p_kernel, a_send_in_place_ends_once_it_has_been_read)
{
	lend();
	__atomic_store_n(&links->ring.hdr.taken, 2, __ATOMIC_RELEASE);
	await_kernel();
	cr_assert(!links->ring.hdr.zcopy_revoked && !state.stopped);
}

Test(p2p_kernel, a_stopped_send_in_place_is_revoked_and_fails_its_receive)
{
	static struct weft_p2p_message receive;
	static char buffer[SLOT_BYTES];

	lend();
	__atomic_store_n(&status.hdr.stop, 1, __ATOMIC_RELEASE);
	await_kernel();
	status.hdr.stop = state.stopped = 0; /* They now stand for the reader's. */
	receive = message_on(links, false, buffer, sizeof(buffer));
	launch(&receive, 1);
	await_kernel();
	cr_assert_eq(status.hdr.fault, WEFT_FAULT_ZCOPY_REVOKED);
}
