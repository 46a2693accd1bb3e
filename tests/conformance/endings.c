/* Oversize sends, and peers that close, exit or die. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/support/counters.h"
#include "tests/support/deadline.h"

/* A firewall can refuse dials too, so Weft takes refusals for an exit only after this long. */
#define REFUSAL_LIMIT_NS (400 * WEFT_MSEC)

/* Sends of one length, one after another. */
struct sender {
	struct end *tx;
	size_t len;
	void *request;
};

/* Start a send or test the open one. Returns the result of that call. */
static int step_sender(struct sender *sender)
{
	struct end *tx = sender->tx;
	int result, done;

	if (!sender->request)
		return net_isend(tx->net, tx->comm, tx->memory, sender->len, 0, tx->mhandle,
				 &sender->request);
	result = net_test(tx->net, sender->request, &done, NULL);
	if (result == OK && done == 1)
		sender->request = NULL;
	return result;
}

static int send_until_error(struct end *tx, size_t len)
{
	struct sender sender = { tx, len, NULL };
	int result = OK;

	UNTIL(result != OK)
		result = step_sender(&sender);
	return result;
}

/* Make no call until the end has learnt that its peer has closed, and has given up its lanes. */
static void await_lanes_down(enum which_conns which)
{
	COUNTERS_AWAIT(!lanes_on(SELF, which, "").up);
}

static void check_oversize(struct net *net, size_t len, size_t capacity, bool send_first)
{
	char sent[32], posted[32], peer[32];
	struct pair pair;
	void *recv;

	capture_clear();
	pair_open(&pair, net, MIB);
	memset(pair.rx.memory, 0x77, MIB);
	if (send_first) {
		void *other = start_recv(&pair.rx, capacity, 0, 1);

		finish(&pair, start_send(&pair.tx, 0, len, 0, 1), NULL, NULL);
		finish(&pair, start_send(&pair.tx, 0, 0, 1, 1), other, NULL);
	}
	recv = start_recv(&pair.rx, 0, capacity, 0);
	MUST(send_until_error(&pair.tx, len) == INVALID_USAGE);
	MUST(await_error(&pair.rx, recv) == INVALID_USAGE);
	MUST(await_error(&pair.rx, recv) == INVALID_USAGE);
	MUST(all_bytes_are(pair.rx.memory, MIB, 0x77));
	snprintf(sent, sizeof(sent), "send of %zu bytes", len);
	snprintf(posted, sizeof(posted), "receive of %zu bytes", capacity);
	snprintf(peer, sizeof(peer), "pid %d,", getpid());
	MUST(warning_count() == 2 &&
	     WARNINGS_WITH(sent, posted, "tag 0", peer, "NCCL_BUFFSIZE") == 2);
	pair_close(&pair);
}

EACH_VERSION(endings, an_oversize_send_is_invalid_usage_at_both_ends)
{
	check_oversize(net, 9, 8, false);
	check_oversize(net, 1, 0, false);
	check_oversize(net, 300001, 300000, false);
	if (over_tcp())
		check_oversize(net, 1000, 999, true);
}

EACH_VERSION(endings, a_sender_may_close_the_moment_its_last_send_is_done)
{
	void *recvs[3];
	struct pair pair;

	pair_open(&pair, net, MIB);
	for (size_t i = 0; i < 3; i++)
		recvs[i] = start_recv(&pair.rx, i * 300 * KIB, 300 * KIB, 0);
	for (size_t i = 0; i < 3; i++)
		finish(&pair, start_send(&pair.tx, 0, i ? 1000 : 300 * KIB, 0, i), NULL, NULL);
	end_close(&pair.tx);
	if (net->version == ABI_NEWEST)
		await_lanes_down(NEWEST_RECEIVER);
	for (size_t i = 0; i < 3; i++)
		MUST(pattern_holds(pair.rx.memory + i * 300 * KIB,
				   (size_t)finish(&pair, NULL, recvs[i], NULL), i));
	MUST(!warning_count());
	MUST(await_error(&pair.rx, start_recv(&pair.rx, 0, 8, 0)) == REMOTE_ERROR);
	MUST(counters_of(SELF, NEWEST_RECEIVER).failed && WARNINGS_WITH("peer closed") == 1);
	end_close(&pair.rx);
}

EACH_VERSION(endings, a_receiver_may_close_the_moment_its_last_receive_is_done)
{
	struct pair pair;
	void *recv, *send;

	pair_open(&pair, net, MIB);
	recv = start_recv(&pair.rx, 0, MIB, 0);
	send = start_send(&pair.tx, 0, 256 * KIB, 0, 1);
	finish(&pair, NULL, recv, NULL);
	end_close(&pair.rx);
	if (net->version == ABI_NEWEST)
		await_lanes_down(NEWEST_SENDER);
	finish(&pair, send, NULL, NULL);
	MUST(!warning_count());
	MUST(send_until_error(&pair.tx, 8) == REMOTE_ERROR);
	end_close(&pair.tx);
}

EACH_VERSION(endings, a_sender_may_exit_the_moment_its_last_send_is_done)
{
	void *recvs[20];
	struct peer peer;
	struct pair pair;

	peer_start(&peer, net, NULL, "send 20x3000");
	MUST(peer_try(&peer, &pair.rx, net, false, MIB) == OK);
	for (size_t i = 0; i < 20; i++)
		recvs[i] = start_recv(&pair.rx, i * 4096, 4096, 0);
	MUST(peer_end(&peer, false) == 0);
	for (size_t i = 0; i < 20; i++)
		MUST(finish(&pair, NULL, recvs[i], NULL) == 3000 &&
		     pattern_holds(pair.rx.memory + i * 4096, 3000, i));
	end_close(&pair.rx);
}

/*
 * The sender is stopped for stopped_ms, and then killed. Returns how long the waiting receiver took
 * to learn of the death.
 */
static uint64_t check_death_of_sender(const char *script, uint64_t stopped_ms)
{
	uint64_t killed_at, took;
	struct peer peer;
	struct end rx;
	char who[32];
	void *recv;

	peer_start(&peer, newest_net(), NULL, script);
	MUST(peer_try(&peer, &rx, newest_net(), false, MIB) == OK);
	recv = start_recv(&rx, 0, MIB, 0);
	peer_await_pause(&peer);
	MUST(!is_done(&rx, recv, NULL));
	if (stopped_ms)
		peer_stop(&peer);
	DURING(stopped_ms)
		MUST(!is_done(&rx, recv, NULL));
	killed_at = weft_now();
	kill(peer.pid, SIGKILL);
	MUST(await_error(&rx, recv) == REMOTE_ERROR);
	took = weft_now() - killed_at;
	MUST(took >= REFUSAL_LIMIT_NS);
	snprintf(who, sizeof(who), "pid %d,", peer.pid);
	MUST(LAST_WARNING_HAS(who, "exited"));
	peer_end(&peer, true);
	end_close(&rx);
	return took;
}

Test(endings, a_waiting_receiver_learns_of_a_dead_peer)
{
	check_death_of_sender("send pause", 0);
}

Test(deadline_endings, a_waiting_receiver_learns_of_a_dead_peer_within_a_second)
{
	MUST_TAKE_AT_MOST(check_death_of_sender("send pause", 0), WEFT_SEC);
}

Test(endings, a_forked_child_does_not_hide_its_parents_death)
{
	check_death_of_sender("send fork pause", 0);
}

/* The parent leaves the receiver's keepalives unread, so its socket is reset and not closed. */
Test(endings, a_forked_child_does_not_hide_a_death_that_resets_the_socket)
{
	check_death_of_sender("send fork pause", 400);
}

Test(deadline_endings, a_forked_child_does_not_delay_the_news_of_its_parents_death)
{
	MUST_TAKE_AT_MOST(check_death_of_sender("send fork pause", 0), WEFT_SEC);
}

/*
 * Four connections cover small and large sends, to a peer with and without a posted receive.
 * Returns how long the last of them took to learn of the death.
 */
static uint64_t check_death_of_receiver(void)
{
	struct sender senders[4];
	int results[4] = { OK, OK, OK, OK }, failed = 0;
	uint64_t killed_at, took;
	struct end ends[4];
	struct peer peer;

	peer_start(&peer, newest_net(), NULL, "recv recv recv post recv post pause");
	for (int i = 0; i < 4; i++) {
		MUST(peer_try(&peer, &ends[i], newest_net(), true, MIB) == OK);
		senders[i] = (struct sender){ &ends[i], i % 2 ? 8 : MIB, NULL };
	}
	peer_await_pause(&peer);
	killed_at = weft_now();
	peer_end(&peer, true);
	UNTIL(failed == 4) {
		for (int i = 0; i < 4; i++) {
			if (results[i] != OK)
				continue;
			results[i] = step_sender(&senders[i]);
			if (results[i] != OK)
				failed++;
		}
	}
	took = weft_now() - killed_at;
	MUST(took >= REFUSAL_LIMIT_NS);
	MUST(warning_count() == 4 && counters_of(SELF, SENDERS).failed == 4);
	for (int i = 0; i < 4; i++) {
		MUST(results[i] == REMOTE_ERROR);
		end_close(&ends[i]);
	}
	return took;
}

Test(endings, a_sender_learns_of_a_dead_peer)
{
	check_death_of_receiver();
}

Test(deadline_endings, a_sender_learns_of_a_dead_peer_within_a_second)
{
	MUST_TAKE_AT_MOST(check_death_of_receiver(), WEFT_SEC);
}

/*
 * The peer is stopped for stop_ms and must not be taken for dead. It is then stopped again with a
 * small send unacknowledged. Returns how long the sender's close took.
 */
static uint64_t check_stopped_peer(uint64_t stop_ms)
{
	uint64_t start, took;
	struct peer peer;
	struct pair pair;

	if (getenv("SIM_SCATTER"))
		cr_skip_test("an adapter that scatters is a thread, and stops with its process");
	peer_start(&peer, newest_net(), NULL, "recv 1x300000 post pause");
	MUST(peer_try(&peer, &pair.tx, newest_net(), true, MIB) == OK);
	peer_stop(&peer);
	DURING(stop_ms) {
		try_send(&pair.tx, 0, MIB, 1);
		usleep(1000);
	}
	kill(peer.pid, SIGCONT);
	finish(&pair, start_send(&pair.tx, 0, 300000, 0, 0), NULL, NULL);
	peer_await_pause(&peer);
	/* Over DPDK a send is done only once the peer's process has acknowledged it. */
	if (!over_dpdk())
		peer_stop(&peer);
	finish(&pair, start_send(&pair.tx, 0, 8, 0, 1), NULL, NULL);
	peer_stop(&peer);
	start = weft_now();
	end_close(&pair.tx);
	took = weft_now() - start;
	peer_end(&peer, true);
	return took;
}

Test(endings, a_stopped_peer_is_not_dead_and_does_not_block_a_close)
{
	check_stopped_peer(REFUSAL_LIMIT_NS / WEFT_MSEC + 100);
}

Test(deadline_endings, a_stopped_peer_delays_no_close)
{
	MUST_TAKE_AT_MOST(check_stopped_peer(0), WEFT_SEC);
}

/* Returns how long connect took to fail. */
static uint64_t check_dial_of_exited_peer(void)
{
	char handle[HANDLE_BYTES], ports[40];
	int result = OK, port = 21000 + getpid() % 1000 * 10;
	uint64_t start, took;
	struct peer peer;
	struct net *net;
	void *comm;

	/* The kernel picks no port this low, so no other test takes it once the peer has exited. */
	snprintf(ports, sizeof(ports), "WEFT_PORT_RANGE=%d-%d", port, port + 9);
	/* The failure must not be that of the timeout, which is set beyond the test's patience. */
	setenv("WEFT_CONNECT_TIMEOUT", "86400", 1);
	net = newest_net();
	peer_start(&peer, net, ports, "recv");
	MUST(read(peer.from, handle, sizeof(handle)) == sizeof(handle));
	peer_end(&peer, true);
	start = weft_now();
	UNTIL(result != OK)
		result = net_connect(net, 0, handle, &comm);
	took = weft_now() - start;
	MUST(result == REMOTE_ERROR && !comm);
	MUST(WARNINGS_WITH("refused", "exited") == 1);
	return took;
}

Test(endings, dialling_a_peer_that_has_exited_fails)
{
	check_dial_of_exited_peer();
}

Test(deadline_endings, dialling_a_peer_that_has_exited_fails_within_a_second)
{
	MUST_TAKE_AT_MOST(check_dial_of_exited_peer(), WEFT_SEC);
}
