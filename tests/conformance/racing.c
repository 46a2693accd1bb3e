/*
 * Handles that race for one connection.
 *
 * Up to NCCL 2.26.6, the GPUs of a host reach a remote rank through one proxy and one connection,
 * each with a handle of its own (transport/net.cc, sendProxyConnect and recvProxyConnect). The
 * proxy calls connect on all of them until one returns, and never calls the others again. The
 * receiver calls accept in that way too, and then closes every listen.
 */
#include <unistd.h>

#include "tests/support/pair.h"

#define HANDLES 8

struct race {
	struct net *net;
	char handles[HANDLES][HANDLE_BYTES];
	void *listens[HANDLES];
	void *send_comm, *recv_comm;
	int sender_kept, receiver_kept;
};

static void start_race(struct race *race, struct net *net)
{
	*race = (struct race){ .net = net };
	for (int i = 0; i < HANDLES; i++)
		MUST(net_listen(net, net_device_from(net, "TEST_RECV_DEVICE"), race->handles[i],
				&race->listens[i]) == OK);
}

static int connect_one(struct race *race, int i)
{
	race->sender_kept = i;
	return net_connect(race->net, net_device_from(race->net, "TEST_SEND_DEVICE"),
			   race->handles[i], &race->send_comm);
}

static void poll_connects(struct race *race)
{
	for (int i = 0; i < HANDLES && !race->send_comm; i++)
		MUST(connect_one(race, i) == OK);
}

/* ncclTransportP2pSetup has the two ends go through their peers in opposite orders. */
static void poll_accepts(struct race *race)
{
	for (int i = HANDLES - 1; i >= 0 && !race->recv_comm; i--) {
		race->receiver_kept = i;
		MUST(net_accept(race->net, race->listens[i], &race->recv_comm) == OK);
	}
}

static void finish_race(struct race *race, struct pair *pair)
{
	UNTIL(race->send_comm && race->recv_comm) {
		poll_connects(race);
		poll_accepts(race);
	}
	MUST(race->sender_kept == race->receiver_kept);
	for (int i = 0; i < HANDLES; i++)
		MUST(net_close(race->net, CLOSE_LISTEN, race->listens[i]) == OK);
	end_init(&pair->tx, race->net, race->send_comm, true, 4096);
	end_init(&pair->rx, race->net, race->recv_comm, false, 4096);
	transfer(pair, 4096, 1);
}

EACH_VERSION(racing, both_ends_keep_the_same_connection)
{
	struct race race;
	struct pair pair;

	for (int head_start_ms = 0; head_start_ms <= 40; head_start_ms += 40) {
		start_race(&race, net);
		poll_connects(&race);
		DURING(head_start_ms) {
			poll_accepts(&race);
			MUST(!race.recv_comm);
		}
		finish_race(&race, &pair);
		pair_close(&pair);
	}
	MUST(!warning_count());
}

/* The releases of NCCL that race have no finalize, which would free the losing connections. */
Test(racing, the_losers_are_freed_in_silence_and_fail_if_they_are_asked_about)
{
	struct net net = { 0 };
	struct pair first, pair;
	struct race race;
	int before;

	MUST(net_init(&net, 8) == OK);
	pair_open(&first, &net, 4096); /* this opens the descriptors that stay for good */
	transfer(&first, 100, 1);
	before = open_descriptors();
	start_race(&race, &net);
	poll_connects(&race);
	UNTIL(open_descriptors() >= before + 2 * HANDLES)
		;
	finish_race(&race, &pair);
	pair_close(&pair);
	UNTIL(open_descriptors() <= before)
		;
	cr_assert_eq(warning_count(), 0);
	cr_assert_eq(connect_one(&race, (race.sender_kept + 1) % HANDLES), REMOTE_ERROR);
	cr_assert(!race.send_comm && warning_count() == 1);
	pair_close(&first);
}
