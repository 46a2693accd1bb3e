/* The eager window, bulk lanes, and addresses. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/support/job.h"
#include "tests/support/raw.h"

/* Send with no receive posted until the window is full. Returns how many were taken. */
static size_t fill_window(struct pair *pair, size_t len, int tag)
{
	size_t count = 0;

	DURING(100) {
		void *send;

		pattern_fill(pair->tx.memory, len, count);
		send = try_send(&pair->tx, 0, len, tag);
		if (send)
			finish(pair, send, NULL, NULL);
		count += send != NULL;
	}
	return count;
}

Test(window, is_bounded_and_never_blocks_another_tag)
{
	static const size_t cases[][2] = { { 8, WEFT_EAGER_RING_MESSAGES }, { 16 * KIB, 32 } };

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(cases); i++) {
		size_t len = cases[i][0], taken = 0;
		struct pair pair;

		pair_open(&pair, newest_net(), MIB);
		taken = fill_window(&pair, len, 7);
		cr_assert(taken > 0 && taken <= cases[i][1]);
		for (uint64_t j = 0; j < 600; j++)
			transfer(&pair, j % 100 ? len : MIB, j);
		for (size_t j = 0; j < taken; j++) {
			MUST(finish(&pair, NULL, start_recv(&pair.rx, 0, MIB, 7), NULL) ==
			     (int)len);
			MUST(pattern_holds(pair.rx.memory, len, j));
		}
		cr_assert_gt(fill_window(&pair, len, 7), 0);
		pair_close(&pair);
	}
}

Test(bulk, lanes_open_on_first_use_and_share_the_bytes)
{
	struct lanes lanes;
	struct pair pair;

	setenv("WEFT_TCP_THREADS", "4", 1);
	pair_open(&pair, newest_net(), MIB);
	for (uint64_t i = 0; i < 100; i++)
		transfer(&pair, 4096, i);
	pair_close(&pair);
	cr_assert_eq(closed_lanes(true).count, 1);

	pair_open(&pair, newest_net(), MIB);
	transfer(&pair, MIB, 1);
	usleep(300000);
	for (uint64_t i = 0; i < 20; i++)
		transfer(&pair, MIB, i);
	pair_close(&pair);
	for (int sender = 0; sender < 2; sender++) {
		lanes = closed_lanes(sender);
		cr_assert_eq(lanes.count, 5);
		cr_assert_eq(lanes.lane[0].bytes, MIB);
		for (int i = 1; i < 5; i++)
			cr_assert_eq(lanes.lane[i].bytes, 5 * MIB);
	}
}

Test(bulk, all_connections_share_one_pool)
{
	struct pair pairs[6];
	int before;

	setenv("WEFT_TCP_THREADS", "3", 1);
	pair_open(&pairs[0], newest_net(), MIB);
	before = holdings_of(getpid()).threads;
	for (int i = 0; i < 6; i++) {
		if (i)
			pair_open(&pairs[i], newest_net(), MIB);
		DURING(60)
			transfer(&pairs[i], MIB, 1);
	}
	cr_assert_eq(holdings_of(getpid()).threads, before + 3);
}

Test(bulk, ends_with_different_pools_use_the_smaller)
{
	struct peer peer;
	struct pair pair;

	setenv("WEFT_TCP_THREADS", "5", 1);
	peer_start(&peer, newest_net(), "WEFT_TCP_THREADS=2", "recv 3x1000000");
	MUST(peer_try(&peer, &pair.tx, newest_net(), true, MIB) == OK);
	for (uint64_t i = 0; i < 3; i++) {
		finish(&pair, start_send(&pair.tx, 0, 1000000, 0, i), NULL, NULL);
		usleep(i ? 0 : 300000);
	}
	cr_assert_eq(peer_end(&peer, false), 0);
	end_close(&pair.tx);
	cr_assert_eq(closed_lanes(true).count, 3);
}

Test(bulk, carries_on_and_names_the_limit_when_descriptors_run_out)
{
	struct rlimit limit;
	struct pair pair;

	setenv("WEFT_TCP_THREADS", "2", 1);
	pair_open(&pair, newest_net(), MIB);
	getrlimit(RLIMIT_NOFILE, &limit);
	MUST(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 3, limit.rlim_max }));
	UNTIL(capture_count(WEFT_WARN, "ulimit -n") == 2)
		transfer(&pair, MIB, 1);
	setrlimit(RLIMIT_NOFILE, &limit);
	transfer(&pair, MIB, 2);
	pair_close(&pair);
}

Test(bulk, a_message_may_exceed_four_gibibytes)
{
	const size_t len = ((size_t)4 << 30) + 12345, step = 64 * MIB - 4097;
	struct pair pair;
	void *recv, *send;

#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
	cr_skip_test("the sanitizer's shadow of 8 GiB is too slow; the plain build runs this");
#endif
	if (sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) < 10L << 30)
		cr_skip_test("it needs a machine with 10 GiB of memory");
	setenv("WEFT_TCP_THREADS", "2", 1);
	pair_open(&pair, newest_net(), len + 4096);
	madvise(pair.tx.memory, len, MADV_HUGEPAGE);
	madvise(pair.rx.memory, len, MADV_HUGEPAGE);
	for (size_t at = (len - 64) % step; at < len; at += step)
		pattern_fill(pair.tx.memory + at, 64, at);
	recv = start_recv(&pair.rx, 0, len + 4096, 0);
	UNTIL((send = try_send(&pair.tx, 0, len, 0)))
		;
	cr_assert_eq(finish(&pair, send, recv, NULL), INT_MAX);
	cr_assert(!memcmp(pair.tx.memory, pair.rx.memory, len));
	pair_close(&pair);
	cr_assert_eq(bytes_by((struct lanes[]){ closed_lanes(false) }, "tcp"), len);
}

static void check_family(const char *family, const char *address)
{
	struct pair pair;

	setenv("NCCL_SOCKET_FAMILY", family, 1);
	pair_open(&pair, newest_net(), MIB);
	transfer(&pair, MIB, 1);
	cr_assert_eq(capture_count(WEFT_INFO, "listening on"), 1);
	cr_assert_not_null(strstr(capture_last(WEFT_INFO, "Weft: sending to"), address));
	pair_close(&pair);
}

Test(addresses, ipv4_alone)
{
	check_family("AF_INET", ", 127.0.0.1, ");
}

Test(addresses, ipv6_alone)
{
	check_family("AF_INET6", ", ::1, ");
}

static void check_decoy(const char *banner)
{
	struct net *net = newest_net();
	struct weft_handle handle, decoy;
	char bytes[HANDLE_BYTES];
	void *listen_comm, *comm;
	struct pair pair;
	int door;

	MUST(net_listen(net, 0, bytes, &listen_comm) == OK);
	MUST(!weft_handle_parse(&handle, bytes));
	door = raw_redirect(bytes);
	MUST(!weft_handle_parse(&decoy, bytes));
	decoy.doors.at[decoy.doors.count++] = handle.doors.at[0];
	weft_handle_pack(&decoy, bytes);
	MUST(net_connect(net, 0, bytes, &comm) == OK);
	raw_send(accept(door, NULL, NULL), banner, strlen(banner));
	MUST(pair_try(&pair, net, 0, bytes, listen_comm, 4096) == OK);
	transfer(&pair, 8, 1);
	pair_close(&pair);
}

Test(addresses, the_next_is_tried_when_another_program_answers)
{
	check_decoy("SSH-2.0\r\n");
}

Test(addresses, and_when_one_listens_and_says_nothing)
{
	setenv("WEFT_STALL_MS", "200", 1);
	check_decoy("");
}

Test(addresses, an_unanswered_dial_gives_up_at_the_timeout_and_says_what_it_tried)
{
	char handle[HANDLE_BYTES];
	int result = OK, door;
	struct net *net;
	void *comm;

	setenv("WEFT_CONNECT_TIMEOUT", "1", 1);
	net = newest_net();
	MUST(net_listen(net, 0, handle, &comm) == OK);
	/* A listener whose queue is full drops further calls, like a firewall. */
	door = raw_redirect(handle);
	MUST(!listen(door, 0));
	raw_dial(handle);
	UNTIL(result != OK)
		result = net_connect(net, 0, handle, &comm);
	cr_assert_eq(result, REMOTE_ERROR);
	cr_assert_not_null(
		strstr(capture_last(WEFT_WARN, "from lo: 127.0.0.1:"), "did not answer"));
}

Test(addresses, socket_buffer_settings_reach_every_socket)
{
	int sized = 0, value;
	struct pair pair;

	setenv("NCCL_SOCKET_SNDBUF", "20000", 1);
	setenv("NCCL_SOCKET_RCVBUF", "0x10000", 1);
	setenv("NCCL_SOCKET_FAMILY", "AF_INET", 1);
	setenv("WEFT_TCP_THREADS", "0", 1);
	pair_open(&pair, newest_net(), MIB);
	transfer(&pair, MIB, 1);
	for (int fd = 0; fd < 64; fd++) {
		socklen_t len = sizeof(value);

		/* Linux doubles what it is given. */
		sized += !getsockopt(fd, SOL_SOCKET, SO_SNDBUF, &value, &len) && value == 40000 &&
			 !getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &value, &len) && value == 0x20000;
	}
	cr_assert_eq(sized, 3, "the door and both ends");
	pair_close(&pair);
}
