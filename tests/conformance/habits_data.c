/*
 * Habits of NCCL and RCCL in registering memory and moving data, in the manner of habits.c. Unless
 * another file is named, the functions are in transport/net.cc. Habits that need GPU memory are in
 * tests/rdma/habits.c.
 */
#include <sys/mman.h>

#include "tests/support/pair.h"

#define GROUP 8
#define PROXY_SUBS 32 /* the length of the proxy's arrays in 2.18.3; it has grown since */

/* The arguments of irecv for a group whose buffers lie end to end, tagged by their indices. */
struct group {
	void *data[GROUP], *mhandles[GROUP];
	size_t capacities[GROUP];
	int tags[GROUP];
};

static struct group group_of(const struct end *rx, size_t capacity)
{
	struct group group;

	for (int i = 0; i < GROUP; i++) {
		group.data[i] = rx->memory + (size_t)i * capacity;
		group.mhandles[i] = rx->mhandle;
		group.capacities[i] = capacity;
		group.tags[i] = i;
	}
	return group;
}

static void *start_group(const struct end *rx, struct group *group, int count)
{
	void *request = NULL;

	UNTIL(request)
		MUST(net_irecv(rx->net, rx->comm, count, group->data, group->capacities,
			       group->tags, group->mhandles, false, &request) == OK);
	return request;
}

/* A copy of the end with a registration of its own, as another of NCCL's users of it would have. */
static struct end register_again(const struct end *end, char *memory, size_t bytes)
{
	struct end view = *end;

	view.memory = memory;
	view.bytes = bytes;
	MUST(net_reg(end->net, end->comm, memory, bytes, HOST_MEMORY, &view.mhandle) == OK);
	return view;
}

static void deregister(const struct end *end)
{
	MUST(net_dereg(end->net, end->comm, end->mhandle) == OK);
}

/*
 * The arrays that irecv is given are on the stack, and hold the next group a moment later. A group
 * shrinks as its senders finish. After test, NCCL adds up the whole array of sizes, far past the
 * group's end, to decide whether to flush (2.18.3 to 2.30.7, recvProxyProgress).
 */
EACH_VERSION(habits, argument_arrays_are_reused_at_once_and_all_of_the_sizes_are_added_up)
{
	const size_t capacity = 32 * KIB;
	struct pair pair;

	pair_open(&pair, net, GROUP * capacity);
	for (int count = GROUP; count > 0; count /= 2) {
		struct group group = group_of(&pair.rx, capacity);
		void *recv = start_group(&pair.rx, &group, count);
		uint64_t seed = (uint64_t)count * GROUP;
		int sizes[PROXY_SUBS] = { 0 };

		memset(&group, 0x5a, sizeof(group));
		for (int i = 0; i < count; i++)
			finish(&pair, start_send(&pair.tx, 0, capacity >> i, i, seed + (uint64_t)i),
			       NULL, NULL);
		finish(&pair, NULL, recv, sizes);
		for (int i = 0; i < PROXY_SUBS; i++)
			MUST(sizes[i] == (i < count ? (int)(capacity >> i) : 0));
		for (int i = 0; i < count; i++)
			MUST(pattern_holds(pair.rx.memory + (size_t)i * capacity, capacity >> i,
					   seed + (uint64_t)i));
	}
	pair_close(&pair);
}

/*
 * For LL and LL128, NCCL stores 1 in the request before irecv, and afterwards takes anything but
 * NULL for a request (2.25.1 to 2.30.7, recvProxyProgress). Eight ranks on a shared connection can
 * want 64 receives open, so the plugin does decline, and must then clear that hint.
 */
EACH_VERSION_FROM(9, habits, a_declined_receive_does_not_leave_the_hint_in_its_request)
{
	void *recvs[32], *data, *request;
	struct pair pair;
	size_t capacity = 128;
	int tag = 0;

	pair_open(&pair, net, 33 * capacity);
	for (size_t i = 0; i < 32; i++)
		recvs[i] = start_recv(&pair.rx, i * capacity, capacity, 0);
	data = pair.rx.memory + 32 * capacity;
	MUST(net_irecv(net, pair.rx.comm, 1, &data, &capacity, &tag, &pair.rx.mhandle, true,
		       &request) == OK);
	MUST(!request);
	finish(&pair, start_send(&pair.tx, 0, capacity, 0, 0), recvs[0], NULL);
	MUST(net_irecv(net, pair.rx.comm, 1, &data, &capacity, &tag, &pair.rx.mhandle, true,
		       &request) == OK);
	MUST((uintptr_t)request > 1);
	for (size_t i = 1; i <= 32; i++) {
		finish(&pair, start_send(&pair.tx, 0, capacity, 0, i), i < 32 ? recvs[i] : request,
		       NULL);
		MUST(pattern_holds(pair.rx.memory + i * capacity, capacity, i));
	}
	pair_close(&pair);
}

/*
 * NCCL calls irecvConsumed on host plugins too. The request was reported done earlier, so it may be
 * a newer receive's by now, and the count is that of the latest irecv, not of this one (2.19.3 to
 * 2.30.7, recvProxyProgress).
 */
EACH_VERSION_FROM(7, habits, a_receive_is_called_consumed_after_its_request_has_been_reused)
{
	struct group group;
	struct pair pair;
	void *old, *recv;
	int sizes[2];

	pair_open(&pair, net, GROUP * KIB);
	old = start_recv(&pair.rx, 0, KIB, 0);
	finish(&pair, start_send(&pair.tx, 0, KIB, 0, 9), old, NULL);
	group = group_of(&pair.rx, KIB);
	recv = start_group(&pair.rx, &group, 2);
	MUST(NET_CALL(net, IRECV_CONSUMED, void *, int, void *)(pair.rx.comm, 2, old) == OK);
	MUST(!is_done(&pair.rx, recv, sizes));
	finish(&pair, start_send(&pair.tx, 0, 100, 0, 0), NULL, NULL);
	finish(&pair, start_send(&pair.tx, 0, 200, 1, 1), recv, sizes);
	MUST(sizes[0] == 100 && pattern_holds(pair.rx.memory, 100, 0));
	MUST(sizes[1] == 200 && pattern_holds(pair.rx.memory + KIB, 200, 1));
	pair_close(&pair);
}

/*
 * The profiler's handles are never NULL in the proxy, even with no profiler. They point at NCCL's
 * own state, whose type changed between 2.26.6 and 2.27.7 (sendProxyProgress, recvProxyProgress).
 */
EACH_VERSION_FROM(10, habits, profiler_handles_are_passed_always_and_are_opaque)
{
	void *opaque = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	void *data, *send = NULL, *recv = NULL;
	struct pair pair;
	int tag = 0;

	MUST(opaque != MAP_FAILED);
	pair_open(&pair, net, 4096);
	data = pair.rx.memory;
	pattern_fill(pair.tx.memory, 4096, 1);
	MUST(NET_CALL(net, IRECV, void *, int, void **, size_t *, int *, void **, void **,
		      void **)(pair.rx.comm, 1, &data, &pair.rx.bytes, &tag, &pair.rx.mhandle,
			       &opaque, &recv) == OK);
	UNTIL(send)
		MUST(NET_CALL(net, ISEND, void *, void *, size_t, int, void *, void *,
			      void **)(pair.tx.comm, pair.tx.memory, 4096, tag, pair.tx.mhandle,
				       opaque, &send) == OK);
	MUST(recv && finish(&pair, send, recv, NULL) == 4096);
	MUST(pattern_holds(pair.rx.memory, 4096, 1));
	pair_close(&pair);
	MUST(!munmap(opaque, 4096));
}

/*
 * In an all-gather of registered buffers, an empty slice keeps the address that it would have had,
 * which can be past the end of the registration (2.25.1, include/collectives.h, RingAGAlgorithm).
 */
EACH_VERSION_FROM(9, habits, an_empty_slice_may_lie_outside_its_registration)
{
	struct pair pair, part;
	void *recv;

	pair_open(&pair, net, 256 * KIB);
	part.tx = register_again(&pair.tx, pair.tx.memory, 64 * KIB);
	part.rx = register_again(&pair.rx, pair.rx.memory, 64 * KIB);
	recv = start_recv(&part.rx, 200 * KIB, 0, 0);
	MUST(finish(&part, start_send(&part.tx, 200 * KIB, 0, 0, 1), recv, NULL) == 0);
	transfer(&part, 100, 2);
	deregister(&part.tx);
	deregister(&part.rx);
	pair_close(&pair);
}

/*
 * In an all-gather of registered buffers, a receive has capacity for a whole slice although a
 * shorter one is sent, and the next receive begins where that one will end
 * (RingAGAlgorithm::getNextRecvAddr). So open receives overlap, and the plugin must not use the
 * space past the end of a message.
 */
EACH_VERSION_FROM(9, habits, open_receives_overlap_past_the_ends_of_their_messages)
{
	const size_t bytes = 512 * KIB;
	void *sends[4], *recvs[4];
	struct pair pair;

	pair_open(&pair, net, bytes);
	for (size_t slice = 80; slice < bytes / 4; slice *= 32) {
		memset(pair.rx.memory, 0x77, bytes);
		for (size_t i = 0; i < 4; i++)
			recvs[i] = start_recv(&pair.rx, i * slice, bytes - i * slice, 0);
		for (size_t i = 0; i < 4; i++)
			sends[i] = start_send(&pair.tx, i * slice, slice, 0, i);
		for (size_t i = 0; i < 4; i++)
			MUST(finish(&pair, sends[i], recvs[i], NULL) == (int)slice);
		for (size_t i = 0; i < 4; i++)
			MUST(pattern_holds(pair.rx.memory + i * slice, slice, i));
		MUST(all_bytes_are(pair.rx.memory + 4 * slice, bytes - 4 * slice, 0x77));
	}
	pair_close(&pair);
}

/*
 * A rank has one pool of buffers for ncclSend and one for ncclRecv. Each is registered on every
 * connection, and the connections are freed oldest first (2.18.3 to 2.30.7, recvProxyConnect and
 * recvProxyFree). So the pool's first registration is the first to be released.
 */
EACH_VERSION(habits, the_shared_pool_outlives_the_connection_that_registered_it_first)
{
	struct pair first, second, pooled;
	void *recv;

	pair_open(&first, net, 100 * KIB);
	pair_open(&second, net, 100 * KIB);
	pooled.tx = register_again(&second.tx, first.tx.memory, 100 * KIB);
	pooled.rx = register_again(&second.rx, first.rx.memory, 100 * KIB);
	transfer(&first, 100 * KIB, 1);
	recv = start_recv(&pooled.rx, 0, 100 * KIB, 0);
	deregister(&first.tx);
	MUST(net_close(net, CLOSE_SEND, first.tx.comm) == OK);
	deregister(&first.rx);
	MUST(net_close(net, CLOSE_RECV, first.rx.comm) == OK);
	MUST(finish(&pooled, start_send(&pooled.tx, 0, 100 * KIB, 0, 2), recv, NULL) == 100 * KIB);
	MUST(pattern_holds(pooled.rx.memory, 100 * KIB, 2));
	deregister(&pooled.tx);
	deregister(&pooled.rx);
	munmap(first.tx.memory, first.tx.bytes);
	munmap(first.rx.memory, first.rx.bytes);
	pair_close(&second);
}

/*
 * User buffers are rounded out to pages, so neighbours overlap, and the program releases each when
 * it likes (2.25.1, register/register.cc, ncclRegister). In 2.21.5 the proxy itself deregisters one
 * operation's buffer while the connection has others open (recvProxyProgress).
 */
EACH_VERSION_FROM(8, habits, a_buffer_is_deregistered_while_one_that_overlaps_it_is_in_use)
{
	char *memory =
		mmap(NULL, 512 * KIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct pair pair, low, high;
	void *send, *recv;

	MUST(memory != MAP_FAILED);
	pair_open(&pair, net, 4096);
	low.tx = register_again(&pair.tx, memory, 128 * KIB);
	low.rx = register_again(&pair.rx, memory + 256 * KIB, 128 * KIB);
	high.tx = register_again(&pair.tx, low.tx.memory + 64 * KIB, 128 * KIB);
	high.rx = register_again(&pair.rx, low.rx.memory + 64 * KIB, 128 * KIB);
	transfer(&low, 128 * KIB, 1);
	recv = start_recv(&high.rx, 0, 128 * KIB, 0);
	deregister(&low.rx);
	send = start_send(&high.tx, 0, 128 * KIB, 0, 2);
	deregister(&low.tx);
	MUST(finish(&high, send, recv, NULL) == 128 * KIB);
	MUST(pattern_holds(high.rx.memory, 128 * KIB, 2));
	deregister(&high.tx);
	deregister(&high.rx);
	munmap(memory, 512 * KIB);
	pair_close(&pair);
}

/*
 * An abort drops a group that is half full. Each rank that shares the connection then deregisters
 * and frees its own buffers, and only the last closes it. NCCL gives up at the first call that
 * fails, and leaks what remains (2.18.3 to 2.30.7, recvProxyFree and sendProxyFree).
 */
EACH_VERSION(habits, an_abort_takes_a_shared_connection_apart_rank_by_rank)
{
	const size_t capacity = 100 * KIB;
	struct end ranks[3];
	struct group group;
	struct pair pair;
	void *send = NULL;
	int result = OK;

	pair_open(&pair, net, capacity);
	for (int i = 0; i < 3; i++) {
		end_init(&ranks[i], net, pair.rx.comm, false, capacity);
		group.data[i] = ranks[i].memory;
		group.mhandles[i] = ranks[i].mhandle;
		group.capacities[i] = capacity;
		group.tags[i] = i;
	}
	start_group(&pair.rx, &group, 3);
	finish(&pair, start_send(&pair.tx, 0, capacity, 0, 1), NULL, NULL);
	for (int i = 0; i < 3; i++) {
		deregister(&ranks[i]);
		memset(ranks[i].memory, 0x11, capacity);
	}
	/* The sender has yet to hear of the abort, and still holds the last rank's credit. */
	UNTIL(send || result != OK)
		result = net_isend(net, pair.tx.comm, pair.tx.memory, capacity, 2, pair.tx.mhandle,
				   &send);
	if (send)
		result = await_error(&pair.tx, send);
	MUST(result == REMOTE_ERROR);
	pair_close(&pair);
	for (int i = 0; i < 3; i++) {
		MUST(all_bytes_are(ranks[i].memory, capacity, 0x11));
		munmap(ranks[i].memory, capacity);
	}
}
