/* Callers at the door who are not peers. */
#include <unistd.h>

#include "tests/support/raw.h"

static void connect_through(struct net *net, void *handle, void *listen_comm)
{
	uint64_t start = weft_now();
	struct pair pair;

	MUST(pair_try(&pair, net, net_device_from(net, "TEST_SEND_DEVICE"), handle, listen_comm,
		      4096) == OK);
	MUST(weft_now() - start < 3 * WEFT_SEC); /* well under the time a silent one is given */
	transfer(&pair, 100, 1);
	pair_close(&pair);
}

static void listen_for_peer(struct net *net, void *handle, void **listen_comm)
{
	MUST(net_listen(net, net_device_from(net, "TEST_RECV_DEVICE"), handle, listen_comm) == OK);
}

EACH_VERSION(strangers, delay_nobody)
{
	static const char http[] = "GET / HTTP/1.1\r\nHost: x\r\n\r\n";
	char handle[HANDLE_BYTES];
	int silent, halfway, browser;
	void *listen_comm;

	listen_for_peer(net, handle, &listen_comm);
	silent = raw_dial(handle);
	halfway = raw_dial(handle);
	raw_send(halfway, "WEF", 3);
	close(raw_dial(handle));
	browser = raw_dial(handle);
	raw_send(browser, http, strlen(http));
	connect_through(net, handle, listen_comm);
	raw_await_close(browser);
	close(silent);
	close(halfway);
	MUST(!capture_count(WEFT_WARN, ""));
}

Test(strangers, are_counted_by_kind_and_dropped)
{
	struct net *net = newest_net();
	char handle[HANDLE_BYTES];
	int silent[2], fd;
	void *listen_comm;

	listen_for_peer(net, handle, &listen_comm);
	for (int i = 0; i < 2; i++) {
		silent[i] = raw_dial(handle);
		close(raw_dial(handle));
		fd = raw_dial(handle);
		raw_send(fd, i ? "G" : "WEFT\x63\0\0\0", i ? 1 : 8);
		raw_await_close(fd);
	}
	raw_await_close(silent[0]);
	raw_await_close(silent[1]);
	cr_assert_eq(capture_count(WEFT_INFO, "said too little (2 such so far)"), 1);
	cr_assert_eq(capture_count(WEFT_INFO, "hung up (2 such so far)"), 1);
	cr_assert_eq(capture_count(WEFT_INFO, "spoke another protocol (2 such so far)"), 1);
	connect_through(net, handle, listen_comm);
}

Test(strangers, cannot_use_up_the_descriptors)
{
	struct net *net = newest_net();
	char handle[HANDLE_BYTES];
	void *listen_comm;
	int before, first;

	listen_for_peer(net, handle, &listen_comm);
	before = open_descriptors();
	first = raw_dial(handle);
	for (int i = 0; i < 400; i++)
		raw_dial(handle);
	connect_through(net, handle, listen_comm);
	cr_assert_leq(open_descriptors(), before + 401 + 256 + 8);
	cr_assert_eq(read(first, handle, 1), 0);
}

static void check_stale(struct net *net, void *handle)
{
	int result = OK;
	void *comm;

	capture_clear();
	UNTIL(result != OK)
		result = net_connect(net, 0, handle, &comm);
	MUST(result == REMOTE_ERROR && !comm);
	MUST(capture_count(WEFT_WARN, "does not know the handle") == 1);
}

EACH_VERSION(strangers, with_an_old_handle_are_told_so)
{
	char old[HANDLE_BYTES], fresh[HANDLE_BYTES];
	void *listen_comm, *waiting;

	listen_for_peer(net, fresh, &waiting);
	listen_for_peer(net, old, &listen_comm);
	connect_through(net, old, listen_comm);
	check_stale(net, old);
	if (net->version == ABI_OLDEST)
		UNTIL(capture_count(WEFT_INFO, "held an old handle (1 such so far)"))
			;
	connect_through(net, fresh, waiting);
}
