/* The eager ring, worker lanes, and the addresses that connections use. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/support/counters.h"
#include "tests/support/job.h"
#include "tests/support/raw.h"

#define MAX_FD 64 /* The tests that look at their own sockets hold fewer descriptors. */
/* A send that is declined for this long is taken to be declined for good. */
#define DECLINED_NS (50 * WEFT_MSEC)

/*
 * Send with no receive posted until the eager ring is full, which must be after 1 to `capacity`
 * messages. Returns how many were taken.
 */
static size_t fill_eager_ring(struct pair *pair, size_t len, int tag, size_t capacity)
{
	uint64_t taken_at = 0;
	size_t count = 0;
	bool full = false;

	UNTIL(full) {
		uint64_t now = weft_now();
		void *send;

		pattern_fill(pair->tx.memory, len, count);
		send = try_send(&pair->tx, 0, len, tag);
		if (!send) {
			full = count && now - taken_at > DECLINED_NS;
			continue;
		}
		finish(pair, send, NULL, NULL);
		count++;
		MUST(count <= capacity);
		taken_at = weft_now();
	}
	return count;
}

/* Wait until at least `count` worker lanes of the newest connection are up at the chosen end. */
static void await_worker_lanes(enum which_conns end, int count)
{
	COUNTERS_AWAIT(lanes_on(SELF, end, "tcp").up >= 1 + count);
}

Test(eager_ring, is_bounded_and_never_blocks_another_tag)
{
	static const size_t cases[][2] = { { 8, WEFT_EAGER_RING_MESSAGES }, { 16 * KIB, 32 } };

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(cases); i++) {
		size_t len = cases[i][0], capacity = cases[i][1], taken;
		struct pair pair;

		pair_open(&pair, newest_net(), MIB);
		taken = fill_eager_ring(&pair, len, 7, capacity);
		for (uint64_t j = 0; j < 600; j++)
			transfer(&pair, j % 100 ? len : MIB, j);
		for (size_t j = 0; j < taken; j++) {
			MUST(finish(&pair, NULL, start_recv(&pair.rx, 0, MIB, 7), NULL) ==
			     (int)len);
			MUST(pattern_holds(pair.rx.memory, len, j));
		}
		fill_eager_ring(&pair, len, 7, capacity);
		pair_close(&pair);
	}
}

Test(worker_lanes, open_on_first_use_and_share_the_bytes)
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
	await_worker_lanes(NEWEST_SENDER, 4);
	await_worker_lanes(NEWEST_RECEIVER, 4);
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

Test(worker_lanes, all_connections_share_one_pool)
{
	struct pair pairs[6];
	int before;

	setenv("WEFT_TCP_THREADS", "3", 1);
	pair_open(&pairs[0], newest_net(), MIB);
	before = resource_usage_of(getpid()).threads;
	for (int i = 0; i < 6; i++) {
		if (i)
			pair_open(&pairs[i], newest_net(), MIB);
		transfer(&pairs[i], MIB, 1);
		await_worker_lanes(NEWEST_SENDER, 3);
		await_worker_lanes(NEWEST_RECEIVER, 3);
		transfer(&pairs[i], MIB, 2);
	}
	cr_assert_eq(resource_usage_of(getpid()).threads, before + 3);
}

Test(worker_lanes, ends_with_different_pools_use_the_smaller)
{
	struct peer peer;
	struct pair pair;

	setenv("WEFT_TCP_THREADS", "5", 1);
	peer_start(&peer, newest_net(), "WEFT_TCP_THREADS=2", "recv 3x1000000");
	MUST(peer_try(&peer, &pair.tx, newest_net(), true, MIB) == OK);
	for (uint64_t i = 0; i < 3; i++) {
		finish(&pair, start_send(&pair.tx, 0, 1000000, 0, i), NULL, NULL);
		if (i == 0)
			await_worker_lanes(NEWEST_SENDER, 2);
	}
	cr_assert_eq(peer_end(&peer, false), 0);
	end_close(&pair.tx);
	cr_assert_eq(closed_lanes(true).count, 3);
}

Test(worker_lanes, a_connection_carries_on_and_names_the_limit_when_descriptors_run_out)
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

/* Back the whole pages between `from` and `to` with the start of the file. */
static void alias_pages(char *from, char *to, int fd)
{
	size_t page = (size_t)getpagesize();

	from += (page - (uintptr_t)from % page) % page;
	to -= (uintptr_t)to % page;
	MUST(mmap(from, (size_t)(to - from), PROT_READ | PROT_WRITE,
		  MAP_SHARED | MAP_FIXED | MAP_POPULATE, fd, 0) == from);
}

/*
 * The message is zeros, with a different mark every `step` bytes and at its end. In the receiver's
 * buffer all the gaps between marks share one set of pages, because faulting in 4 GiB takes far
 * longer than the transfer.
 */
Test(worker_lanes, a_message_may_exceed_four_gibibytes)
{
	const size_t len = ((size_t)4 << 30) + 12345, step = 64 * MIB - 4097, mark = 64;
	int gap_pages = memfd_create("gap", MFD_CLOEXEC);
	struct pair pair;
	void *recv, *send;

#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
	cr_skip_test("the sanitizer's shadow of 8 GiB is too slow; the plain build runs this");
#endif
	MUST(gap_pages >= 0 && !ftruncate(gap_pages, (off_t)step));
	setenv("WEFT_TCP_THREADS", "2", 1);
	pair_open(&pair, newest_net(), len + 4096);
	madvise(pair.tx.memory, len, MADV_HUGEPAGE);
	for (size_t at = (len - mark) % step; at < len; at += step) {
		pattern_fill(pair.tx.memory + at, mark, at);
		if (at + step < len)
			alias_pages(pair.rx.memory + at + mark, pair.rx.memory + at + step,
				    gap_pages);
	}
	recv = start_recv(&pair.rx, 0, len + 4096, 0);
	UNTIL((send = try_send(&pair.tx, 0, len, 0)))
		;
	cr_assert_eq(finish(&pair, send, recv, NULL), INT_MAX);
	cr_assert(!memcmp(pair.tx.memory, pair.rx.memory, len));
	pair_close(&pair);
	cr_assert_eq(bytes_by((struct lanes[]){ closed_lanes(false) }, "tcp"), len);
}

/* There must be one listener, and every IP socket of the process must have the address. */
static void check_family(const char *family, const char *address)
{
	int listeners = 0, connected = 0;
	struct pair pair;

	setenv("NCCL_SOCKET_FAMILY", family, 1);
	setenv("WEFT_TCP_THREADS", "0", 1);
	pair_open(&pair, newest_net(), MIB);
	transfer(&pair, MIB, 1);
	for (int fd = STDERR_FILENO + 1; fd < MAX_FD; fd++) {
		union weft_addr addr = { 0 };
		socklen_t len = sizeof(addr);
		struct weft_addr_text own;

		if (getsockname(fd, &addr.any, &len) ||
		    (addr.any.sa_family != AF_INET && addr.any.sa_family != AF_INET6))
			continue;
		own = weft_addr_format(&addr);
		cr_assert(!strncmp(own.text, address, strlen(address)), "%s", own.text);
		if (getpeername(fd, &addr.any, &len))
			listeners++;
		else
			connected++;
	}
	cr_assert_eq(listeners, 1);
	cr_assert_eq(connected, 2);
	pair_close(&pair);
}

Test(addresses, ipv4_alone)
{
	check_family("AF_INET", "127.0.0.1:");
}

Test(addresses, ipv6_alone)
{
	check_family("AF_INET6", "[::1]:");
}

/* The handle's first address belongs to another program, which answers with `banner`. */
static void check_decoy(const char *banner)
{
	struct net *net = newest_net();
	struct weft_handle handle, decoy;
	char bytes[HANDLE_BYTES];
	void *listen_comm, *comm;
	union weft_addr addr = weft_addr_any(AF_INET, 0);
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	struct pair pair;

	MUST(net_listen(net, 0, bytes, &listen_comm) == OK);
	MUST(!weft_handle_parse(&handle, bytes));
	addr.v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK + 1);
	weft_addr_set_port(&addr, handle.addrs.port);
	MUST(!bind(listener, &addr.any, sizeof(addr.v4)) && !listen(listener, 1));
	decoy = handle;
	decoy.addrs.at[decoy.addrs.count++] = handle.addrs.at[0];
	weft_addr_pack(&addr, decoy.addrs.at[0].ip);
	weft_handle_pack(&decoy, bytes);
	MUST(net_connect(net, 0, bytes, &comm) == OK);
	raw_send(accept(listener, NULL, NULL), banner, strlen(banner));
	MUST(pair_try(&pair, net, 0, bytes, listen_comm, 4096) == OK);
	transfer(&pair, 8, 1);
	pair_close(&pair);
}

Test(addresses, the_next_is_tried_when_another_program_answers)
{
	check_decoy("SSH-2.0\r\n");
}

Test(addresses, the_next_is_tried_when_another_program_listens_and_says_nothing)
{
	setenv("WEFT_STALL_MS", "200", 1);
	check_decoy("");
}

Test(addresses, an_unanswered_dial_gives_up_at_the_timeout_and_says_what_it_tried)
{
	char handle[HANDLE_BYTES];
	int result = OK, listener;
	struct net *net;
	void *comm;

	setenv("WEFT_CONNECT_TIMEOUT", "1", 1);
	net = newest_net();
	MUST(net_listen(net, 0, handle, &comm) == OK);
	/* A listener whose queue is full drops further SYNs, like a firewall. */
	listener = raw_redirect(handle);
	MUST(!listen(listener, 0));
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
	for (int fd = 0; fd < MAX_FD; fd++) {
		socklen_t len = sizeof(value);

		/* Linux doubles what it is given. */
		sized += !getsockopt(fd, SOL_SOCKET, SO_SNDBUF, &value, &len) && value == 40000 &&
			 !getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &value, &len) && value == 0x20000;
	}
	cr_assert_eq(sized, 3, "the listener and both ends");
	pair_close(&pair);
}
