/* Sending, receiving and matching. */
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/counters.h"
#include "tests/support/traffic.h"

/* The transport under test carried all the bytes of the newest connection, by both ends' counts. */
static void check_bytes_moved(uint64_t bytes)
{
	MUST(lanes_on(SELF, NEWEST_SENDER, transport_under_test()).bytes == bytes);
	MUST(lanes_on(SELF, NEWEST_RECEIVER, transport_under_test()).bytes == bytes);
	MUST(counters_of(SELF, NEWEST_SENDER).bytes == bytes);
	MUST(counters_of(SELF, NEWEST_RECEIVER).bytes == bytes);
}

EACH_VERSION(messages, short_sends_of_every_kind_arrive_whole_and_no_further)
{
	static const size_t sizes[] = { 0,
					1,
					7,
					8,
					64,
					65,
					127,
					4096,
					16 * KIB,
					16 * KIB + 1,
					64 * KIB,
					64 * KIB + 1,
					128 * KIB + 3,
					MIB + 129 };
	uint64_t total = 0;
	struct pair pair;

	pair_open(&pair, net, 2 * MIB);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(sizes); i++) {
		int sent[2] = { -1, -1 }, received[2] = { -1, -1 };
		void *recv, *send;

		memset(pair.rx.memory, 0x77, sizes[i] + 256);
		recv = start_recv(&pair.rx, 3, 2 * MIB - 3, 0);
		send = start_send(&pair.tx, 5, sizes[i], 0, i);
		UNTIL(is_done(&pair.tx, send, sent)) {
			if (recv && is_done(&pair.rx, recv, received))
				recv = NULL;
		}
		finish(&pair, NULL, recv, received);
		MUST(sent[0] == (int)sizes[i] && received[0] == sent[0]);
		MUST(sent[1] == -1 && received[1] == -1);
		MUST(pattern_holds(pair.rx.memory + 3, sizes[i], i));
		MUST(all_bytes_are(pair.rx.memory, 3, 0x77));
		MUST(all_bytes_are(pair.rx.memory + 3 + sizes[i], 253, 0x77));
		total += sizes[i];
	}
	pair_close(&pair);
	check_bytes_moved(total);
	MUST(!warning_count());
}

Test(messages, the_log_gives_a_connections_transport_and_its_bytes_by_lane)
{
	struct lanes sent, received;
	char transport[32];
	struct pair pair;

	pair_open(&pair, newest_net(), MIB);
	snprintf(transport, sizeof(transport), "over %s ", transport_under_test());
	MUST(LINES_WITH(WEFT_INFO, "sending to", transport) == 1);
	transfer(&pair, 300000, 1);
	pair_close(&pair);
	sent = closed_lanes(true);
	received = closed_lanes(false);
	MUST(bytes_by(&sent, transport_under_test()) == 300000 && bytes_by(&sent, "") == 300000);
	MUST(bytes_by(&received, transport_under_test()) == 300000 &&
	     bytes_by(&received, "") == 300000);
}

EACH_VERSION(messages, an_empty_message_uses_up_a_match_and_needs_no_memory)
{
	void *none = NULL, *send = NULL, *recv;
	struct pair pair;
	size_t capacity = 0;
	int tag = 0;

	pair_open(&pair, net, 4096);
	MUST(net_irecv(net, pair.rx.comm, 1, &none, &capacity, &tag, &none, false, &recv) == OK &&
	     recv);
	UNTIL(send)
		MUST(net_isend(net, pair.tx.comm, NULL, 0, 0, NULL, &send) == OK);
	MUST(finish(&pair, send, recv, NULL) == 0);
	transfer(&pair, 9, 1);
	pair_close(&pair);
}

static void *post_group(struct end *rx, size_t offset, size_t capacity, int count, int *tags)
{
	void *data[9], *mhandles[9], *request;
	size_t capacities[9];

	for (int i = 0; i < count; i++) {
		data[i] = rx->memory + offset + (size_t)i * capacity;
		capacities[i] = capacity;
		mhandles[i] = rx->mhandle;
	}
	MUST(net_irecv(rx->net, rx->comm, count, data, capacities, tags, mhandles, false,
		       &request) == OK);
	return request;
}

EACH_VERSION(messages, a_group_takes_its_tags_in_any_order_and_ends_as_a_whole)
{
	int tags[8] = { 5, -1, INT_MAX, 0, INT_MIN, 77, 3, 1 << 20 }, sizes[8];
	const size_t capacity = 128 * KIB;
	struct pair pair;
	void *group;

	pair_open(&pair, net, 8 * capacity);
	group = post_group(&pair.rx, 0, capacity, 8, tags);
	for (size_t i = 7; i > 0; i--)
		finish(&pair, start_send(&pair.tx, 0, i * i * 2000, tags[i], i), NULL, NULL);
	DURING(20)
		MUST(!is_done(&pair.rx, group, sizes));
	finish(&pair, start_send(&pair.tx, 0, 0, tags[0], 0), NULL, NULL);
	finish(&pair, NULL, group, sizes);
	for (size_t i = 0; i < 8; i++)
		MUST(sizes[i] == (int)(i * i * 2000) &&
		     pattern_holds(pair.rx.memory + i * capacity, (size_t)sizes[i], i));
	pair_close(&pair);
}

EACH_VERSION(messages, the_documented_depth_fits_and_more_is_declined_without_effect)
{
	int tags[8] = { 0, 1, 2, 3, 4, 5, 6, 7 }, sizes[8];
	void *groups[32] = { 0 }, *sends[256];
	struct pair pair;

	pair_open(&pair, net, 257 * KIB);
	for (size_t i = 0; i < 32; i++)
		UNTIL(groups[i])
			groups[i] = post_group(&pair.rx, i * 8 * KIB, KIB, 8, tags);
	MUST(!try_recv(&pair.rx, 256 * KIB, KIB, 0));
	for (size_t i = 0; i < 256; i++)
		sends[i] = start_send(&pair.tx, i * KIB, i, (int)i % 8, i);
	MUST(!try_send(&pair.tx, 256 * KIB, 1, 0));
	for (size_t i = 0; i < 256; i++) {
		finish(&pair, sends[i], i % 8 ? NULL : groups[i / 8], sizes);
		MUST(sizes[i % 8] == (int)i && pattern_holds(pair.rx.memory + i * KIB, i, i));
	}
	transfer(&pair, 33, 1);
	pair_close(&pair);
}

EACH_VERSION(messages, bad_arguments_are_refused_and_do_no_harm)
{
	void *data[9] = { 0 }, *mhandles[9] = { 0 }, *request;
	size_t capacities[9] = { 0 };
	int tags[9] = { 0 };
	struct pair pair;

	pair_open(&pair, net, 4096);
	for (int n = 0; n <= 9; n += 9)
		MUST(net_irecv(net, pair.rx.comm, n, data, capacities, tags, mhandles, false,
			       &request) == INVALID_ARGUMENT &&
		     !request);
	MUST(net_isend(net, pair.tx.comm, pair.tx.memory, SIZE_MAX, 0, pair.tx.mhandle, &request) ==
		     INVALID_ARGUMENT &&
	     !request);
	MUST(over_tcp() || net_isend(net, pair.tx.comm, pair.tx.memory + 1, 4096, 0,
				     pair.tx.mhandle, &request) == INVALID_ARGUMENT);
	MUST(net_reg(net, pair.tx.comm, pair.tx.memory, 8, 64, &request) == INVALID_ARGUMENT);
	transfer(&pair, 4096, 1);
	pair_close(&pair);
}

EACH_VERSION(messages, host_memory_needs_no_flush)
{
	void *request = net, *data;
	struct pair pair;
	int len = 8;

	pair_open(&pair, net, 4096);
	transfer(&pair, 8, 1);
	data = pair.rx.memory;
	MUST(NET_CALL(net, IFLUSH, void *, int, void **, int *, void **,
		      void **)(pair.rx.comm, 1, &data, &len, &pair.rx.mhandle, &request) == OK);
	MUST(!request);
	pair_close(&pair);
}

/* Matching lies below the versions of the ABI, so each older one has a fifth of the messages. */
EACH_VERSION(messages, random_traffic_matches_first_in_first_out_per_tag)
{
	const char *count = getenv("TEST_MESSAGES");
	int messages = count ? (int)strtol(count, NULL, 10) : 1500;
	struct pair pair;
	uint64_t bytes;

	pair_open(&pair, net, TRAFFIC_SLOTS * 300 * KIB);
	if (net->version != ABI_NEWEST)
		messages /= 5;
	bytes = random_traffic(&pair, (uint64_t)net->version, messages);
	pair_close(&pair);
	MUST(lanes_on(SELF, NEWEST_RECEIVER, transport_under_test()).bytes == bytes);
}

Test(messages, one_old_receive_does_not_hold_up_thousands_of_others)
{
	struct pair pair;
	void *old;

	pair_open(&pair, newest_net(), 8192);
	old = start_recv(&pair.rx, 4096, 4096, 9);
	for (uint64_t i = 0; i < 1200; i++)
		transfer(&pair, 16, i);
	MUST(finish(&pair, start_send(&pair.tx, 0, 40, 9, 1), old, NULL) == 40);
	MUST(pattern_holds(pair.rx.memory + 4096, 40, 1));
	pair_close(&pair);
}

Test(messages, a_send_ends_though_the_receiver_has_stopped_calling)
{
	struct pair pair;
	void *recv;

	pair_open(&pair, newest_net(), 2 * MIB);
	transfer(&pair, 8, 1);
	recv = start_recv(&pair.rx, 0, 2 * MIB, 0);
	finish(&pair, start_send(&pair.tx, 0, 2 * MIB, 0, 2), NULL, NULL);
	MUST(finish(&pair, NULL, recv, NULL) == 2 * MIB &&
	     pattern_holds(pair.rx.memory, 2 * MIB, 2));
	pair_close(&pair);
}

/* A thread that plays a GPU's kernel, polling a receive buffer. */
struct gpu {
	const uint64_t *lines;
	size_t line_count;
	_Atomic uint64_t flag; /* of the message it is polling for */
	uint64_t torn;
};

/* NCCL's kernel reads LL128 like this: it takes a line once the line's last word holds the flag. */
static void *poll_lines(void *arg)
{
	struct gpu *gpu = arg;
	uint64_t flag = atomic_load(&gpu->flag);

	for (size_t line = gpu->line_count / 2; line < gpu->line_count; line++) {
		const uint64_t *words = gpu->lines + 16 * line;

		while (__atomic_load_n(&words[15], __ATOMIC_ACQUIRE) != flag)
			sched_yield();
		for (int i = 0; i < 15; i++)
			if (__atomic_load_n(&words[i], __ATOMIC_RELAXED) != (flag ^ line))
				gpu->torn++;
	}
	return NULL;
}

/* If `early`, the message arrives before its receive is posted, and waits in the eager ring. */
static void transfer_polled(struct pair *pair, size_t len, uint64_t flag, bool marked, bool early)
{
	struct gpu gpu = { (uint64_t *)(void *)pair->rx.memory, len / 128, flag, 0 };
	uint64_t *words = (void *)pair->tx.memory;
	void *data = pair->rx.memory, *recv, *send = NULL;
	pthread_t thread;
	int tag = 0;

	for (size_t i = 0; i < len / 8; i++)
		words[i] = i % 16 == 15 ? flag : flag ^ (i / 16);
	if (early) {
		finish(pair, post_send(&pair->tx, 0, len, tag), NULL, NULL);
		send = post_send(&pair->tx, 0, 0, tag + 1);
		finish(pair, send, start_recv(&pair->rx, len, 0, tag + 1), NULL);
	}
	MUST(!pthread_create(&thread, NULL, poll_lines, &gpu));
	MUST(net_irecv(pair->rx.net, pair->rx.comm, 1, &data, &pair->rx.bytes, &tag,
		       &pair->rx.mhandle, marked, &recv) == OK);
	send = early ? NULL : post_send(&pair->tx, 0, len, tag);
	MUST(finish(pair, send, recv, NULL) == (int)len);
	pthread_join(thread, NULL);
	MUST(!gpu.torn);
}

/*
 * NCCL does not mark every receive that a GPU polls. Under ThreadSanitizer this also shows that
 * every store into a polled buffer is atomic.
 */
EACH_VERSION(messages, a_polled_flag_never_shows_before_its_data)
{
	static const size_t lens[] = { 600 * KIB, 75 * KIB, 9600,
				       1152 }; /* whole lines of 128 bytes */
	struct pair pair;
	uint64_t count = 0;

	if (!over_tcp() && !over_dpdk())
		cr_skip_test("on RDMA the order of stores is the adapter's, not Weft's");
	pair_open(&pair, net, 600 * KIB);
	for (int round = 0; round < 4; round++) {
		bool marked = round % 2;

		for (size_t i = 0; i < WEFT_ARRAY_SIZE(lens); i++)
			transfer_polled(&pair, lens[i], ++count << 32, marked, false);
		if (over_tcp()) /* DPDK sends nothing without a credit. */
			transfer_polled(&pair, 9600, ++count << 32, marked, true);
	}
	pair_close(&pair);
}
