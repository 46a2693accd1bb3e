/*
 * An Ethernet switch between DPDK's ports, with one host on each, that impairs their traffic:
 *
 *   test-switch EAL-ARGUMENTS -- LOST REORDERED DUPLICATED QUEUES
 *
 * The first three numbers are percentages. Every host must have that many queues, and a hash of a
 * frame's UDP source port chooses among them, as a NIC's would. The switch prints a line when it is
 * up, and its counters as JSON when its input ends. It forwards on the EAL's interrupt thread, so
 * that no burst is running when a memif whose peer has gone unmaps its rings.
 */
#include <errno.h>
#include <rte_alarm.h>
#include <rte_ethdev.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/clock.h"
#include "net-dpdk/frame.h"
#include "tests/support/pattern.h"

#define BURST 32
#define LONGEST_HOLD_NS (200 * WEFT_USEC)
#define SPIN_NS WEFT_MSEC
#define SLICE_NS (2 * WEFT_MSEC) /* Each step of a memif's handshake may wait this long. */

static struct rte_mempool *pool;
static uint16_t ports, queues;
static struct weft_mac hosts[RTE_MAX_ETHPORTS];
static size_t lose, reorder, duplicate;
static uint64_t seed;

static struct {
	_Atomic int lost, reordered, duplicated, resent, on_further_queues;
} counts;

static struct held {
	struct rte_mbuf *mbuf;
	uint16_t port;
	uint64_t until;
} held[1024];
static size_t held_count;

/*
 * If a client has gone by the time that the memif driver greets it, the driver closes a descriptor
 * that the EAL still polls, and the EAL aborts. This replaces the C library's function and hides
 * that failure. The driver then reads the end of the file, which it handles.
 */
WEFT_EXPORT ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	ssize_t sent = syscall(SYS_sendmsg, fd, message, flags);
	bool gone = sent < 0 && (errno == EPIPE || errno == ECONNRESET);

	return gone ? (ssize_t)message->msg_iov->iov_len : sent;
}

static void send_on(uint16_t port, struct rte_mbuf *mbuf)
{
	const struct weft_frame *frame = mbuf ? rte_pktmbuf_mtod(mbuf, const void *) : NULL;

	if (frame && !rte_eth_tx_burst(port, ntohs(frame->src_port) % queues, &mbuf, 1))
		rte_pktmbuf_free(mbuf);
}

static bool happens(size_t percent)
{
	return random_below(&seed, 100) < percent;
}

/* Decide whether to drop a frame. Dropped packets are remembered, to count retransmissions. */
static bool is_dropped(const struct rte_mbuf *mbuf)
{
	static uint64_t missing[4096];
	const struct weft_frame *frame = rte_pktmbuf_mtod(mbuf, const void *);
	bool packet = mbuf->data_len >= sizeof(*frame) && frame->magic == WEFT_FRAME_MAGIC &&
		      frame->kind == WEFT_FRAME_FRAG;
	uint64_t name = packet ? frame->key ^ frame->seq : 0,
		 *entry = &missing[name % WEFT_ARRAY_SIZE(missing)];
	bool dropped = happens(lose);

	if (packet && *entry == name) {
		counts.resent++;
		*entry = 0;
	}
	if (packet && dropped) {
		counts.lost++;
		*entry = name;
	}
	return dropped;
}

static void send_or_hold(uint16_t port, struct rte_mbuf *mbuf, uint64_t now)
{
	if (held_count == WEFT_ARRAY_SIZE(held) || !happens(reorder)) {
		send_on(port, mbuf);
		return;
	}
	held[held_count++] =
		(struct held){ mbuf, port, now + random_below(&seed, LONGEST_HOLD_NS) };
	counts.reordered++;
}

static void forward(uint16_t from, struct rte_mbuf *mbuf, uint64_t now)
{
	const struct weft_frame *frame = rte_pktmbuf_mtod(mbuf, const void *);
	uint16_t to = 0;

	hosts[from] = frame->src_mac;
	while (to < ports && memcmp(&hosts[to], &frame->dst_mac, sizeof(hosts[to])) != 0)
		to++;
	if (is_dropped(mbuf)) {
		rte_pktmbuf_free(mbuf);
	} else if (to == ports) {
		for (to = 0; to < ports; to++)
			send_on(to,
				to == from ? NULL : rte_pktmbuf_copy(mbuf, pool, 0, UINT32_MAX));
		rte_pktmbuf_free(mbuf);
	} else {
		if (happens(duplicate)) {
			counts.duplicated++;
			send_or_hold(to, rte_pktmbuf_copy(mbuf, pool, 0, UINT32_MAX), now);
		}
		send_or_hold(to, mbuf, now);
	}
}

static bool poll_ports(uint64_t now)
{
	struct rte_mbuf *burst[BURST];
	bool busy = held_count > 0;

	for (size_t i = held_count; i--;) {
		if (held[i].until <= now) {
			send_on(held[i].port, held[i].mbuf);
			held[i] = held[--held_count];
		}
	}
	for (uint16_t ring = 0; ring < ports * queues; ring++) {
		uint16_t port = ring / queues;
		uint16_t count = rte_eth_rx_burst(port, ring % queues, burst, BURST);

		counts.on_further_queues += ring % queues ? count : 0;
		for (uint16_t i = 0; i < count; i++)
			forward(port, burst[i], now);
		if (count)
			busy = true;
	}
	return busy;
}

static void run_slice(void *unused)
{
	uint64_t start = weft_now(), busy_at = start - SPIN_NS, now = start;

	do {
		if (poll_ports(now))
			busy_at = now;
		sched_yield();
		now = weft_now();
	} while (now - busy_at < SPIN_NS && now - start < SLICE_NS);
	rte_eal_alarm_set(now - busy_at < SPIN_NS ? 20 : 300, run_slice, unused);
}

/* Weft's memif client makes more than one queue only for a server that offers them this way. */
static bool tell_queue_count(uint16_t port)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };

	snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, "weft-memif/server/%d/%d//s", queues,
		 port);
	return !bind(socket(AF_UNIX, SOCK_DGRAM, 0), (struct sockaddr *)&name, sizeof(name));
}

static bool start_port(uint16_t port)
{
	if ((queues > 1 && !tell_queue_count(port)) ||
	    rte_eth_dev_configure(port, queues, queues, &(struct rte_eth_conf){ 0 }))
		return false;
	for (uint16_t i = 0; i < queues; i++)
		if (rte_eth_rx_queue_setup(port, i, 1024, 0, NULL, pool) ||
		    rte_eth_tx_queue_setup(port, i, 1024, 0, NULL))
			return false;
	return !rte_eth_dev_start(port);
}

int main(int argc, char **argv)
{
	int used = rte_eal_init(argc, argv);

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (used < 0 || argc - used != 5)
		return 2;
	lose = strtoul(argv[used + 1], NULL, 10);
	reorder = strtoul(argv[used + 2], NULL, 10);
	duplicate = strtoul(argv[used + 3], NULL, 10);
	queues = (uint16_t)strtoul(argv[used + 4], NULL, 10);
	pool = rte_pktmbuf_pool_create_by_ops("pool", 4095, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE,
					      SOCKET_ID_ANY, "stack");
	for (; ports < rte_eth_dev_count_avail(); ports++)
		if (!pool || !start_port(ports))
			return 1;
	rte_eal_alarm_set(1, run_slice, NULL);
	dprintf(STDOUT_FILENO, "up\n");
	while (getchar() != EOF)
		;
	dprintf(STDOUT_FILENO,
		"{\"lost\": %d, \"resent\": %d, \"reordered\": %d, \"duplicated\": %d, "
		"\"on_further_queues\": %d}\n",
		counts.lost, counts.resent, counts.reordered, counts.duplicated,
		counts.on_further_queues);
	_exit(0);
}
