/* Faults of this process's own TCP sockets. They need no privilege. */
#include <linux/tcp.h>
#include <stdatomic.h>

#include "tests/soak/soak.h"
#include "tests/support/counters.h"
#include "tests/support/resets.h"

#define DESCRIPTORS 512

/* If this is not 0, it chooses the bit that the next write to a TCP socket has flipped. */
static _Atomic uint64_t next_flip;

bool soak_reset_sockets(uint64_t *random)
{
	(void)random;
	return reset_connections() > 0;
}

/* sendmmsg() reaches the kernel with no second visit to sendmsg(), and the sanitizers follow it. */
static ssize_t pass_on(int fd, const struct msghdr *message, int flags)
{
	struct mmsghdr one = { .msg_hdr = *message };

	return sendmmsg(fd, &one, 1, flags) == 1 ? (ssize_t)one.msg_len : -1;
}

/* Each piece of the write is as likely to be hit, so that headers are hit as often as payloads. */
static ssize_t send_damaged(int fd, const struct msghdr *message, int flags, uint64_t random)
{
	size_t count = message->msg_iovlen;
	struct iovec iov[count], *hit = &iov[random_below(&random, count)];
	uint8_t *copy;
	ssize_t sent;

	memcpy(iov, message->msg_iov, sizeof(iov));
	if (!hit->iov_len)
		return pass_on(fd, message, flags);
	copy = malloc(hit->iov_len);
	MUST(copy);
	hit->iov_base = memcpy(copy, hit->iov_base, hit->iov_len);
	copy[random_below(&random, hit->iov_len)] ^= 1 << random_below(&random, 8);
	sent = pass_on(fd, &(struct msghdr){ .msg_iov = iov, .msg_iovlen = count }, flags);
	free(copy);
	return sent;
}

/* The library calls this in place of libc's. */
WEFT_EXPORT ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	bool may_damage = next_flip && message->msg_iovlen && port_of_end(SYS_getpeername, fd) >= 0;
	uint64_t flip = may_damage ? atomic_exchange(&next_flip, 0) : 0;

	return flip ? send_damaged(fd, message, flags, flip) : pass_on(fd, message, flags);
}

/* Flips come in a burst, so that some hit what is being sent again. */
bool soak_corrupt_sockets(uint64_t *random)
{
	uint64_t before = corruptions_on(SELF, "lo");

	for (size_t flips = 1 + random_below(random, 8); flips; flips--) {
		next_flip = random_next(random);
		soak_sleep_up_to(random, 50);
	}
	next_flip = 0;
	return corruptions_on(SELF, "lo") > before;
}

/* The system calls are raw, because the library may be closing the socket. */
static void limit_rate(int fd, uint32_t bytes_per_second)
{
	syscall(SYS_setsockopt, fd, SOL_SOCKET, SO_MAX_PACING_RATE, &bytes_per_second,
		sizeof(bytes_per_second));
}

static bool is_held_back(int fd, uint32_t bytes_per_second)
{
	struct tcp_info info;
	socklen_t len = sizeof(info);

	return !syscall(SYS_getsockopt, fd, IPPROTO_TCP, TCP_INFO, &info, &len) &&
	       info.tcpi_pacing_rate == bytes_per_second && info.tcpi_notsent_bytes;
}

/* The kernel paces a third of the sockets, at 128 KiB/s to 4 MiB/s. */
bool soak_slow_sockets(uint64_t *random)
{
	uint32_t rate = (uint32_t)(128 * KIB) << random_below(random, 6);
	bool held_back = false;

	for (int fd = 0; fd < DESCRIPTORS; fd++)
		if (!random_below(random, 3) && port_of_end(SYS_getpeername, fd) >= 0)
			limit_rate(fd, rate);
	for (int i = 0; i < 10; i++) {
		soak_sleep_up_to(random, 60);
		for (int fd = 0; fd < DESCRIPTORS && !held_back; fd++)
			held_back = is_held_back(fd, rate);
	}
	for (int fd = 0; fd < DESCRIPTORS; fd++)
		limit_rate(fd, UINT32_MAX);
	return held_back;
}
