/* Connections to Weft's TCP port that do not come from a valid peer. */
#include <unistd.h>

#include "tests/support/counters.h"
#include "tests/support/deadline.h"
#include "tests/support/raw.h"

#define CROWD 400

static uint64_t strangers(enum weft_stranger kind)
{
	return counters_of(SELF, ALL_CONNS).strangers[kind];
}

/* Connect with the handle, move a message and close. Returns how long connecting took. */
static uint64_t connect_through(struct net *net, void *handle, void *listen_comm)
{
	uint64_t start = weft_now(), took;
	struct pair pair;

	MUST(pair_try(&pair, net, net_device_from(net, "TEST_SEND_DEVICE"), handle, listen_comm,
		      4096) == OK);
	took = weft_now() - start;
	transfer(&pair, 100, 1);
	pair_close(&pair);
	return took;
}

static void listen_for_peer(struct net *net, void *handle, void **listen_comm)
{
	MUST(net_listen(net, net_device_from(net, "TEST_RECV_DEVICE"), handle, listen_comm) == OK);
}

/* Returns how long a peer took to connect behind four kinds of stranger. */
static uint64_t check_peer_behind_strangers(struct net *net)
{
	static const char http[] = "GET / HTTP/1.1\r\nHost: x\r\n\r\n";
	char handle[HANDLE_BYTES];
	int silent, halfway, browser;
	void *listen_comm;
	uint64_t took;

	listen_for_peer(net, handle, &listen_comm);
	silent = raw_dial(handle);
	halfway = raw_dial(handle);
	raw_send(halfway, "WEF", 3);
	close(raw_dial(handle));
	browser = raw_dial(handle);
	raw_send(browser, http, strlen(http));
	took = connect_through(net, handle, listen_comm);
	raw_await_close(browser);
	close(silent);
	close(halfway);
	MUST(!warning_count());
	return took;
}

EACH_VERSION(strangers, do_not_keep_a_peer_out)
{
	check_peer_behind_strangers(net);
}

Test(strangers, are_counted_by_kind_and_dropped)
{
	static const char future_version[] = "WEFT\x63\0\0\0its whole secret\x63\0\0\0";
	struct net *net = newest_net();
	char handle[HANDLE_BYTES];
	int silent[2], foreign[2];
	void *listen_comm;

	listen_for_peer(net, handle, &listen_comm);
	for (int i = 0; i < 2; i++) {
		silent[i] = raw_dial(handle);
		close(raw_dial(handle));
	}
	foreign[0] = raw_dial(handle);
	raw_send(foreign[0], future_version, sizeof(future_version) - 1);
	foreign[1] = raw_dial(handle);
	raw_send(foreign[1], "G", 1);
	for (int i = 0; i < 2; i++) {
		raw_await_close(foreign[i]);
		raw_await_close(silent[i]);
	}
	cr_assert_eq(strangers(WEFT_STRANGER_SILENT), 2);
	cr_assert_eq(strangers(WEFT_STRANGER_CLOSED), 2);
	cr_assert_eq(strangers(WEFT_STRANGER_FOREIGN), 2);
	cr_assert_eq(strangers(WEFT_STRANGER_STALE), 0);
	connect_through(net, handle, listen_comm);
}

/* Returns how long a peer took to connect behind a crowd of silent strangers. */
static uint64_t check_peer_behind_crowd(struct net *net)
{
	const int most_kept = 256, for_the_peer = 8;
	char handle[HANDLE_BYTES];
	void *listen_comm;
	int before, first;
	uint64_t took;

	listen_for_peer(net, handle, &listen_comm);
	before = open_descriptors();
	first = raw_dial(handle);
	for (int i = 0; i < CROWD; i++)
		raw_dial(handle);
	took = connect_through(net, handle, listen_comm);
	cr_assert_leq(open_descriptors(), before + 1 + CROWD + most_kept + for_the_peer);
	cr_assert_eq(read(first, handle, 1), 0);
	return took;
}

Test(strangers, cannot_use_up_the_descriptors)
{
	check_peer_behind_crowd(newest_net());
}

/* The bound is well under the 5 s for which Weft waits for a silent stranger. */
Test(deadline_strangers, delay_nobody)
{
	MUST_TAKE_AT_MOST(check_peer_behind_strangers(newest_net()), 3 * WEFT_SEC);
	MUST_TAKE_AT_MOST(check_peer_behind_crowd(newest_net()), 3 * WEFT_SEC);
}

static void check_stale(struct net *net, void *handle)
{
	uint64_t before = strangers(WEFT_STRANGER_STALE);
	int result = OK;
	void *comm;

	capture_clear();
	UNTIL(result != OK)
		result = net_connect(net, 0, handle, &comm);
	MUST(result == REMOTE_ERROR && !comm);
	MUST(WARNINGS_WITH("handle", "used before") == 1);
	COUNTERS_AWAIT(strangers(WEFT_STRANGER_STALE) > before);
}

EACH_VERSION(strangers, with_an_old_handle_are_told_so)
{
	char old[HANDLE_BYTES], fresh[HANDLE_BYTES];
	void *listen_comm, *waiting;

	listen_for_peer(net, fresh, &waiting);
	listen_for_peer(net, old, &listen_comm);
	connect_through(net, old, listen_comm);
	check_stale(net, old);
	connect_through(net, fresh, waiting);
}
