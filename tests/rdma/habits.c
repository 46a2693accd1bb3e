/*
 * Habits of NCCL and RCCL that need GPU memory, in the manner of tests/conformance/habits.c. The
 * functions that the comments name are in NCCL's transport/net.cc. With a peer-memory client the
 * simulated adapter takes any address for a GPU's, so the tests can read these buffers.
 */
#include "tests/rdma/simulated.h"

static struct sim_device *receiving_adapter;

static void add_adapters(void)
{
	sim_add_device("a", ROCE, 1);
	receiving_adapter = sim_add_device("b", ROCE, 1);
	sim_write("sys/module/nvidia_peermem/version", "1");
}

static void move_to_gpu(struct end *end)
{
	MUST(net_dereg(end->net, end->comm, end->mhandle) == OK);
	MUST(net_reg(end->net, end->comm, end->memory, end->bytes, GPU_MEMORY, &end->mhandle) ==
	     OK);
}

static void open_in_gpu(struct pair *pair, struct net *net, size_t bytes)
{
	connect_named(pair, net, "a", "b", bytes);
	move_to_gpu(&pair->tx);
	move_to_gpu(&pair->rx);
}

/* Call iflush, which must return a request. */
static void *start_flush(const struct end *rx, int count, void **data, int *sizes)
{
	void *mhandles[] = { rx->mhandle, rx->mhandle }, *request = NULL;

	MUST(NET_CALL(rx->net, IFLUSH, void *, int, void **, int *, void **,
		      void **)(rx->comm, count, data, sizes, mhandles, &request) == OK);
	MUST(request);
	return request;
}

static void check_flushes_of_other_slots(struct net *net)
{
	const size_t slot = 4096;
	void *recvs[8], *flushes[8];
	struct pair pair;
	uint64_t before;

	open_in_gpu(&pair, net, 8 * slot);
	before = receiving_adapter->counts.reads;
	for (size_t i = 0; i < 8; i++)
		recvs[i] = start_recv(&pair.rx, i * slot, slot, 0);
	for (size_t i = 0; i < 8; i++) {
		int size = finish(&pair, start_send(&pair.tx, 0, slot, 0, i), recvs[i], NULL);
		void *other = pair.rx.memory + (i + 3) % 8 * slot;

		flushes[i] = start_flush(&pair.rx, 1, &other, &size);
	}
	for (size_t i = 0; i < 8; i++) {
		await_done(&pair.rx, flushes[i], NULL);
		MUST(pattern_holds(pair.rx.memory + i * slot, slot, i));
	}
	MUST(receiving_adapter->counts.reads == before + 8);
	pair_close(&pair);
}

/*
 * NCCL 2.18.3 and 2.19.3 give iflush the slot that they will post next, not the one that was just
 * filled, so a receive may be open on it. All releases start the flush of one receive before they
 * test that of the last, so eight can be open (recvProxyProgress).
 */
Test(habits, a_flush_names_another_slot_and_eight_are_open_at_once)
{
	add_adapters();
	run_versions(ABI_OLDEST, check_flushes_of_other_slots);
}

static void check_flush_of_group(struct net *net)
{
	void *data[2], *mhandles[2], *request;
	int tags[] = { 0, 1 }, sizes[2];
	size_t capacities[] = { 4096, 0 };
	struct pair pair;
	uint64_t before;

	open_in_gpu(&pair, net, 4096);
	before = receiving_adapter->counts.reads;
	data[0] = pair.rx.memory;
	data[1] = pair.rx.memory + 4096;
	mhandles[0] = mhandles[1] = pair.rx.mhandle;
	MUST(net_irecv(net, pair.rx.comm, 2, data, capacities, tags, mhandles, false, &request) ==
	     OK);
	finish(&pair, start_send(&pair.tx, 0, 100, 0, 1), NULL, NULL);
	finish(&pair, start_send(&pair.tx, 0, 0, 1, 1), request, sizes);
	request = start_flush(&pair.rx, 2, data, sizes);
	await_done(&pair.rx, request, NULL);
	MUST(receiving_adapter->counts.reads == before + 1);
	pair_close(&pair);
}

/*
 * A group is flushed whole if any of its messages had bytes (2.18.3 to 2.30.7, recvProxyProgress).
 */
Test(habits, a_group_is_flushed_though_its_last_message_is_empty)
{
	add_adapters();
	run_versions(ABI_OLDEST, check_flush_of_group);
}

/* Offer isend the whole remainder each time, against smaller receives. Returns its first error. */
static int send_remainders(struct pair *pair, size_t bytes, size_t capacity)
{
	pattern_fill(pair->tx.memory, bytes, 1);
	for (size_t at = 0; at < bytes; at += capacity) {
		size_t chunk = WEFT_MIN(capacity, bytes - at);
		void *recv = start_recv(&pair->rx, at, chunk, 0), *send = NULL;
		int result = OK, sent = -1;

		UNTIL(send || result != OK)
			result = net_isend(pair->tx.net, pair->tx.comm, pair->tx.memory + at,
					   bytes - at, 0, pair->tx.mhandle, &send);
		if (result != OK)
			return result;
		MUST(finish(pair, NULL, recv, NULL) == (int)chunk);
		await_done(&pair->tx, send, &sent);
		MUST(sent == (int)chunk && !pair->rx.memory[at + chunk]);
	}
	MUST(pattern_holds(pair->rx.memory, bytes, 1));
	return OK;
}

static void check_long_sends(struct net *net)
{
	const size_t bytes = MIB + 100, capacity = 256 * KIB;
	struct pair pair;

	open_in_gpu(&pair, net, bytes);
	MUST(send_remainders(&pair, bytes, capacity) == (net->version == 8 ? OK : INVALID_USAGE));
	pair_close(&pair);
	/* A slot inside one of NCCL's buffers, or host memory, is too large only by a mistake. */
	open_in_gpu(&pair, net, bytes);
	MUST(send_remainders(&pair, 2 * capacity, capacity) == INVALID_USAGE);
	pair_close(&pair);
	connect_named(&pair, net, "a", "b", bytes);
	MUST(send_remainders(&pair, bytes, capacity) == INVALID_USAGE);
	pair_close(&pair);
}

/*
 * For ncclSend of a registered buffer, 2.21.5, 2.23.4 and the RCCL of ROCm 6.3 give isend all that
 * is left of it, while the receiver posts at most an eighth of its pool. They count on the plugin
 * to send what fits, and go on from the size that test reports (sendProxyProgress and
 * recvProxyProgress). Releases of the other versions never rely on that.
 */
Test(habits, under_v8_a_registered_send_is_cut_to_the_size_of_its_receive)
{
	add_adapters();
	run_versions(ABI_OLDEST, check_long_sends);
}

/*
 * The v8 releases offer a larger buffer 1 GiB at a time. The test touches only the pages it sends.
 */
Test(habits, under_v8_a_gibibyte_of_a_larger_buffer_is_cut_too)
{
	struct net net = { 0 };
	void *recv, *send;
	struct pair pair;
	int sent = -1;

	add_adapters();
	MUST(net_init(&net, 8) == OK);
	open_in_gpu(&pair, &net, 1025 * MIB);
	pattern_fill(pair.tx.memory, 4096, 1);
	recv = start_recv(&pair.rx, 0, 4096, 0);
	send = post_send(&pair.tx, 0, 1024 * MIB, 0);
	MUST(finish(&pair, NULL, recv, NULL) == 4096 && pattern_holds(pair.rx.memory, 4096, 1));
	await_done(&pair.tx, send, &sent);
	MUST(sent == 4096);
	pair_close(&pair);
}
