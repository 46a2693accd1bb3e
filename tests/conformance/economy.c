/*
 * What a message costs the calling thread, counted by standing in for libc's functions. The
 * sanitizers replace those functions too, so their builds leave this file out.
 */
#include <netinet/in.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <linux/tcp.h>

#include "tests/support/pair.h"

static _Thread_local struct {
	int allocations, writes, reads;
	int fd; /* of the last recv() */
} counted;

/* NOLINTBEGIN(*-reserved-identifier, readability-inconsistent-declaration-parameter-name) */
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *old, size_t size);

WEFT_EXPORT void *malloc(size_t size)
{
	counted.allocations++;
	return __libc_malloc(size);
}

WEFT_EXPORT void *calloc(size_t count, size_t size)
{
	counted.allocations++;
	return __libc_calloc(count, size);
}

WEFT_EXPORT void *realloc(void *old, size_t size)
{
	counted.allocations++;
	return __libc_realloc(old, size);
}

WEFT_EXPORT ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	counted.writes++;
	return syscall(SYS_sendmsg, fd, message, flags);
}

WEFT_EXPORT ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
	counted.reads++;
	return syscall(SYS_recvmsg, fd, message, flags);
}

WEFT_EXPORT ssize_t recv(int fd, void *data, size_t len, int flags)
{
	counted.reads++;
	counted.fd = fd;
	return syscall(SYS_recvfrom, fd, data, len, flags, NULL, NULL);
}
/* NOLINTEND(*-reserved-identifier, readability-inconsistent-declaration-parameter-name) */

/*
 * A busy machine looks like a slow path. After a share of the stall time, an end probes over TCP,
 * or tries more lanes and closes them again. Neither is the cost of a message.
 */
static void open_steady_pair(struct pair *pair)
{
	setenv("WEFT_STALL_MS", "600000", 1);
	pair_open(pair, newest_net(), MIB);
}

Test(economy, the_data_path_allocates_nothing)
{
	struct pair pair;

	open_steady_pair(&pair);
	cr_assert_gt(counted.allocations, 0, "the stand-ins are not in use");
	counted.allocations = 0;
	for (uint64_t i = 0; i < 1000; i++)
		transfer(&pair, i % 100 ? i : MIB, i);
	MUST(counted.allocations == 0);
	pair_close(&pair);
}

/* With `idle`, the receiver finds nothing before each message, as it would in a ping-pong. */
static void send_small(struct pair *pair, size_t len, int count, bool idle)
{
	for (int i = 0; i < count; i++) {
		void *recv = start_recv(&pair->rx, 0, 512 * KIB, 0);

		MUST(!idle || !is_done(&pair->rx, recv, NULL));
		MUST(finish(pair, start_send(&pair->tx, 0, len, 0, 1), recv, NULL) == (int)len);
	}
}

Test(economy, a_small_message_is_one_system_call_at_each_end_or_none_on_rdma)
{
	struct pair pair;

	open_steady_pair(&pair);
	for (size_t len = 8; len <= 4096; len *= 512) {
		counted.writes = counted.reads = 0;
		send_small(&pair, len, 1000, false);
		/* The calls beyond the thousand carry batches of credits. */
		if (over_tcp())
			MUST(counted.writes >= 1000 && counted.writes < 1060 &&
			     counted.reads < 1060);
		else
			MUST(counted.writes == 0 && counted.reads == 0);
	}
	pair_close(&pair);
}

Test(economy, a_burst_of_small_sends_shares_system_calls_on_tcp)
{
	void *sends[8], *recvs[8];
	struct pair pair;

	open_steady_pair(&pair);
	counted.writes = 0;
	for (int round = 0; round < 100; round++) {
		for (size_t i = 0; i < 8; i++)
			recvs[i] = start_recv(&pair.rx, i * KIB, KIB, 0);
		for (size_t i = 0; i < 8; i++)
			sends[i] = start_send(&pair.tx, i * KIB, KIB, 0, i);
		for (size_t i = 0; i < 8; i++) {
			MUST(finish(&pair, sends[i], recvs[i], NULL) == KIB);
			MUST(pattern_holds(pair.rx.memory + i * KIB, KIB, i));
		}
	}
	/* The first of a burst goes at once, and the others together. The rest carry credits. */
	cr_assert_lt(counted.writes, 250);
	pair_close(&pair);
}

Test(economy, not_every_small_message_draws_an_ack)
{
	socklen_t len = sizeof(struct tcp_info);
	struct tcp_info info;
	struct pair pair;

	if (!over_tcp())
		cr_skip_test("only TCP has them");
	open_steady_pair(&pair);
	send_small(&pair, 8, 1000, true);
	MUST(!is_done(&pair.rx, start_recv(&pair.rx, 0, 8, 0), NULL));
	MUST(!is_done(&pair.rx, start_recv(&pair.rx, 0, 8, 0), NULL));
	MUST(!getsockopt(counted.fd, IPPROTO_TCP, TCP_INFO, &info, &len));
	cr_assert_geq(info.tcpi_data_segs_in, 1000, "this is not the receiver's socket");
	cr_assert_lt(info.tcpi_segs_out - info.tcpi_data_segs_out, 400);
	pair_close(&pair);
}
