#include "tests/hosts/switch.h"

#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/queue.h>

#include "tests/support/job.h"

#define MTU 1500
#define PORTS (HOSTS * RAILS)
#define IDLE_MS 10

struct packet {
	TAILQ_ENTRY(packet) link;
	uint64_t due;
	int to; /* a port */
	size_t len;
	union {
		struct {
			struct iphdr ip;
			union {
				struct tcphdr tcp;
				struct icmphdr icmp;
			};
		};
		uint8_t bytes[MTU];
	};
};

static int namespaces[HOSTS];
static struct pollfd ports[PORTS]; /* by host, and then by rail */
static bool has_no_carrier[PORTS];
static TAILQ_HEAD(, packet) delayed = TAILQ_HEAD_INITIALIZER(delayed);

void switch_enter(int host)
{
	MUST(!setns(namespaces[host], CLONE_NEWNET));
}

void switch_open(void)
{
	for (int host = 0; host < HOSTS; host++) {
		MUST(!unshare(CLONE_NEWNET));
		namespaces[host] = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
		set_link("lo", true);
		for (int rail = 0; rail < RAILS; rail++) {
			struct ifreq request = { .ifr_flags = IFF_TUN | IFF_NO_PI };
			int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);
			char command[160];

			snprintf(request.ifr_name, sizeof(request.ifr_name), "eth%d", rail);
			MUST(!ioctl(fd, TUNSETIFF, &request));
			ports[host * RAILS + rail] = (struct pollfd){ .fd = fd, .events = POLLIN };
			snprintf(command, sizeof(command),
				 "printf 'link set eth%d addrgen none\\naddress add 10.9.%d.%d/24 "
				 "dev eth%d\\nlink set eth%d up\\n' | ip -batch -",
				 rail, rail, host + 1, rail, rail);
			job_shell(NULL, command);
		}
	}
}

static bool hits(const struct fault *fault, int port, uint64_t now)
{
	return fault->began_at && (!fault->lasts_ns || now < fault->began_at + fault->lasts_ns) &&
	       fault->rail == port % RAILS &&
	       (fault->host == ALL_HOSTS || fault->host == port / RAILS);
}

static void set_carriers(struct fault *faults, int count, uint64_t now)
{
	for (int port = 0; port < PORTS; port++) {
		int carrier = 1;

		for (struct fault *fault = faults; fault < faults + count; fault++) {
			if (fault->harm != HARM_CARRIER || !hits(fault, port, now))
				continue;
			carrier = 0;
			fault->packets = WEFT_MAX(fault->packets, 1); /* The hosts send none. */
		}
		if (has_no_carrier[port] == carrier)
			MUST(!ioctl(ports[port].fd, TUNSETCARRIER, &carrier));
		has_no_carrier[port] = !carrier;
	}
}

static void deliver(const struct packet *packet)
{
	MUST(write(ports[packet->to].fd, packet->bytes, packet->len) == (ssize_t)packet->len);
}

/* The Internet checksum of RFC 1071, over an even number of bytes and a sum so far. */
static uint16_t checksum(const void *bytes, size_t len, uint32_t sum)
{
	for (size_t at = 0; at < len; at += 2) {
		uint16_t word;

		memcpy(&word, (const char *)bytes + at, sizeof(word));
		sum += word;
	}
	while (sum >> 16)
		sum = (sum & 0xffff) + (sum >> 16);
	return (uint16_t)~sum;
}

static void begin_answer(struct packet *answer, const struct packet *packet, int from,
			 uint8_t protocol, size_t len)
{
	*answer = (struct packet){ .to = from, .len = sizeof(answer->ip) + len };
	answer->ip = (struct iphdr){ .version = 4,
				     .ihl = 5,
				     .tot_len = htons((uint16_t)answer->len),
				     .ttl = 64,
				     .protocol = protocol,
				     .saddr = packet->ip.daddr,
				     .daddr = packet->ip.saddr };
	answer->ip.check = checksum(&answer->ip, sizeof(answer->ip), 0);
}

static void answer_with_icmp(const struct packet *packet, int from)
{
	const size_t quoted = sizeof(packet->ip) + 8, len = sizeof(packet->icmp) + quoted;
	struct packet answer;

	begin_answer(&answer, packet, from, IPPROTO_ICMP, len);
	answer.icmp = (struct icmphdr){ .type = ICMP_DEST_UNREACH, .code = ICMP_PORT_UNREACH };
	memcpy(answer.bytes + answer.len - quoted, packet->bytes, quoted);
	answer.icmp.checksum = checksum(answer.bytes + sizeof(answer.ip), len, 0);
	deliver(&answer);
}

/* The numbers are those of RFC 9293 for a port that is closed. */
static void answer_with_reset(const struct packet *packet, int from)
{
	const struct tcphdr *tcp = &packet->tcp;
	struct packet answer;
	uint32_t sum;

	if (tcp->rst)
		return;
	begin_answer(&answer, packet, from, IPPROTO_TCP, sizeof(*tcp));
	answer.tcp =
		(struct tcphdr){ .source = tcp->dest, .dest = tcp->source, .doff = 5, .rst = 1 };
	answer.tcp.ack = !tcp->ack;
	if (tcp->ack)
		answer.tcp.seq = tcp->ack_seq;
	else
		answer.tcp.ack_seq = htonl(ntohl(tcp->seq) + 1);
	sum = (uint16_t)~checksum(answer.bytes + offsetof(struct iphdr, saddr), 8,
				  htons(IPPROTO_TCP) + htons(sizeof(*tcp)));
	answer.tcp.check = checksum(&answer.tcp, sizeof(*tcp), sum);
	deliver(&answer);
}

static void delay(const struct packet *packet, uint64_t due)
{
	struct packet *copy = malloc(sizeof(*copy));

	MUST(copy);
	*copy = *packet;
	copy->due = due;
	TAILQ_INSERT_TAIL(&delayed, copy, link);
}

static void forward(struct packet *packet, int from, struct fault *faults, int count)
{
	unsigned host = (ntohl(packet->ip.daddr) & 0xff) - 1;
	uint64_t now = weft_now();

	if (packet->ip.version != 4 || packet->ip.protocol != IPPROTO_TCP || host >= HOSTS)
		return;
	packet->to = (int)host * RAILS + from % RAILS;
	for (struct fault *fault = faults; fault < faults + count; fault++) {
		if (!hits(fault, from, now) && !hits(fault, packet->to, now))
			continue;
		fault->packets++;
		if (fault->harm == HARM_DELAY)
			delay(packet, now + fault->delay_ns);
		else if (fault->harm == HARM_ICMP)
			answer_with_icmp(packet, from);
		else if (fault->harm == HARM_RESET)
			answer_with_reset(packet, from);
		return;
	}
	deliver(packet);
}

static void release_delayed(uint64_t now, bool are_delivered)
{
	for (struct packet *packet = TAILQ_FIRST(&delayed), *next; packet; packet = next) {
		next = TAILQ_NEXT(packet, link);
		if (packet->due > now)
			continue;
		TAILQ_REMOVE(&delayed, packet, link);
		if (are_delivered)
			deliver(packet);
		free(packet);
	}
}

/* Each port that poll() has found ready gives one packet before the next poll. */
bool switch_step(struct fault *faults, int count)
{
	struct packet packet;

	set_carriers(faults, count, weft_now());
	release_delayed(weft_now(), true);
	for (int port = 0; port < PORTS; port++) {
		ssize_t len = ports[port].revents ? read(ports[port].fd, packet.bytes, MTU) : 0;

		ports[port].revents = 0;
		if (len <= 0)
			continue;
		packet.len = (size_t)len;
		forward(&packet, port, faults, count);
		return true;
	}
	poll(ports, WEFT_ARRAY_SIZE(ports), IDLE_MS);
	return false;
}

void switch_clear(void)
{
	char bytes[MTU];

	release_delayed(UINT64_MAX, false);
	set_carriers(NULL, 0, 0);
	for (int port = 0; port < PORTS; port++)
		while (read(ports[port].fd, bytes, sizeof(bytes)) > 0)
			;
}
