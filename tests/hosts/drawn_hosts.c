/*
 * A property of any two hosts: if plain TCP gets from each to some address of the other, then the
 * plugin and the library connect with no setting, from whichever device. The hosts' interfaces and
 * addresses are drawn from a seed.
 *
 * TEST_DRAWS is how many each test draws, and TEST_FIRST_SEED is the first seed.
 */
#include <net/if.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "base/addr.h"
#include "base/text.h"
#include "tests/hosts/plugin_pair.h"

#define DEFAULT_DRAWS 25
#define TESTS 6
#define MAX_ADDRS 256
#define ORACLE_PORT 7000 /* of the near host; the far host's is the next */

static struct drawn_host {
	char script[24000]; /* for `ip -batch` */
	int interfaces;
	int addr_count;
	struct drawn_addr {
		char ip[48];
		int cable; /* for a link-local address: the cable that it is on, or -1 */
	} addrs[MAX_ADDRS];
	char cable_names[2][IF_NAMESIZE]; /* of the interfaces that have the cables' addresses */
} hosts[2];

static uint64_t seed, state;

static int draw(int bound)
{
	return (int)random_below(&state, (size_t)bound);
}

#define SCRIPT(place, ...)                                                                         \
	weft_text_append(hosts[place].script, sizeof(hosts[place].script), __VA_ARGS__)

/* The name decides where NCCL's rules rank an interface, and says nothing of where it leads. */
static void draw_name(int place, char name[IF_NAMESIZE])
{
	static const char *const stems[] = { "eth",  "eno",    "ib",    "bond",
					     "veth", "docker", "virbr", "cali" };

	snprintf(name, IF_NAMESIZE, "%s%d", stems[draw(WEFT_ARRAY_SIZE(stems))],
		 hosts[place].interfaces++);
}

static void add_addr(int place, const char *name, const char *ip, int bits, int cable)
{
	struct drawn_host *host = &hosts[place];

	SCRIPT(place, "address replace %s/%d dev %s%s\n", ip, bits, name,
	       strchr(ip, ':') ? " nodad" : "");
	if (host->addr_count == MAX_ADDRS || (!strncmp(ip, "fe80", 4) && cable < 0))
		return;
	weft_text_copy(host->addrs[host->addr_count].ip, sizeof(host->addrs[0].ip), ip);
	host->addrs[host->addr_count++].cable = cable;
}

static void add_link_local(int place, const char *name, int cable)
{
	char ip[48];

	snprintf(ip, sizeof(ip), "fe80::%x:%x", 1 + place, 1 + draw(0xffff));
	add_addr(place, name, ip, 64, cable);
}

/* The subnets are few, so the hosts often share one with no cable between, or even an address. */
static void add_stray_addrs(int place, const char *name, int count)
{
	char ip[48];

	for (int i = 0; i < count; i++) {
		bool is_v6 = !draw(3);

		snprintf(ip, sizeof(ip), is_v6 ? "fd00:%d::%d" : "192.168.%d.%d",
			 draw(2) ? draw(4) : 10 + 100 * place + draw(90), 1 + draw(4));
		add_addr(place, name, ip, is_v6 ? 64 : 24, -1);
	}
}

static int draw_stray_count(void)
{
	return draw(6) ? draw(3) : draw(20);
}

/* The kernel reports a veth's carrier at once only if the two ends' indices differ. */
static void add_veth(int place, const char *name, int index, const char *peer, int peer_index,
		     int peer_place)
{
	SCRIPT(place, "link add %s index %d type veth peer name %s index %d netns /proc/%d/fd/%d\n",
	       name, index, peer, peer_index, getpid(), lan_namespace((enum place)peer_place));
}

static void bring_up(int place, const char *name)
{
	SCRIPT(place, "link set %s addrgen none\nlink set %s up\n", name, name);
}

/* Add an interface that has a carrier and leads nowhere. Its other end is added to `ends`. */
static void add_dead_end(int place, const char *name, char *ends, size_t size)
{
	int number = 200 * (1 + place) + hosts[place].interfaces++;
	char end[IF_NAMESIZE];

	snprintf(end, sizeof(end), "end%d", number);
	add_veth(place, name, draw(2) ? number : number + 2000, end, number + 5000, SWITCH);
	bring_up(place, name);
	weft_text_append(ends, size, "link set %s addrgen none\nlink set %s up\n", end, end);
}

static void add_useless_interfaces(int place, char *ends, size_t size)
{
	char name[IF_NAMESIZE];

	for (int count = draw(5); count; count--) {
		draw_name(place, name);
		add_dead_end(place, name, ends, size);
		add_stray_addrs(place, name, draw_stray_count());
		if (draw(2))
			add_link_local(place, name, -1);
	}
	for (int count = draw(3) ? draw(6) : draw(40); count; count--) {
		snprintf(name, sizeof(name), "veth%d", hosts[place].interfaces++);
		add_dead_end(place, name, ends, size);
		add_link_local(place, name, -1);
	}
	if (draw(2)) {
		add_dead_end(place, "container", ends, size);
		SCRIPT(place, "link add docker type bridge\nlink set container master docker\n");
		bring_up(place, "docker");
		add_addr(place, "docker", "172.17.0.1", 16, -1);
	}
}

enum addressing {
	IPV4,
	IPV6,
	LINK_LOCAL,
	ROUTED_TO_LO,
	STRAY_ONLY,
	ADDRESSINGS
};

static void address_cable_end(int place, int cable, enum addressing addressing)
{
	char *name = hosts[place].cable_names[cable], ip[48];

	bring_up(place, name);
	if (!draw(4)) {
		char port[IF_NAMESIZE];

		weft_text_copy(port, sizeof(port), name);
		draw_name(place, name);
		SCRIPT(place, "link add %s type bridge\nlink set %s master %s\n", name, port, name);
		bring_up(place, name);
	}
	add_stray_addrs(place, name, draw_stray_count());
	snprintf(ip, sizeof(ip), addressing == IPV6 ? "fd09:%d::%d" : "10.9.%d.%d", cable,
		 1 + place);
	if (addressing == IPV4 || addressing == IPV6)
		add_addr(place, name, ip, addressing == IPV6 ? 64 : 24, -1);
	if (addressing == ROUTED_TO_LO) {
		add_addr(place, "lo", ip, 32, -1);
		SCRIPT(place, "route add 10.9.%d.0/24 via 10.9.%d.%d dev %s onlink src %s\n", cable,
		       cable, 2 - place, name, ip);
	}
	if (addressing == LINK_LOCAL || !draw(3))
		add_link_local(place, name, cable);
	add_stray_addrs(place, name, draw(2));
}

static void build_hosts(void)
{
	static char ends[24000];
	int cables = 1 + !draw(3);

	memset(hosts, 0, sizeof(hosts));
	*ends = '\0';
	lan_open();
	for (int cable = 0; cable < cables; cable++) {
		enum addressing addressing = (enum addressing)draw(ADDRESSINGS);

		for (int place = NEAR; place <= FAR; place++)
			draw_name(place, hosts[place].cable_names[cable]);
		add_veth(NEAR, hosts[NEAR].cable_names[cable], 1000 + 100 * cable,
			 hosts[FAR].cable_names[cable], 1050 + 100 * cable, FAR);
		for (int place = NEAR; place <= FAR; place++)
			address_cable_end(place, cable, addressing);
	}
	for (int place = NEAR; place <= FAR; place++) {
		add_useless_interfaces(place, ends, sizeof(ends));
		lan_shell(NULL, place, "ip -batch - <<END\n%sEND", hosts[place].script);
	}
	lan_shell(NULL, SWITCH, "ip -batch - <<END\n%sEND", ends);
	for (int i = 0; i < 2 * cables; i++)
		lan_await_carrier(i % 2, hosts[i % 2].cable_names[i / 2]);
}

static int start_connect(int from, const struct drawn_addr *to)
{
	union weft_addr addr;
	const char *why;
	int fd;

	MUST(weft_addr_resolve(to->ip, (uint16_t)(ORACLE_PORT + 1 - from), &addr, 1, &why) == 1);
	if (to->cable >= 0)
		addr.v6.sin6_scope_id = if_nametoindex(hosts[from].cable_names[to->cable]);
	fd = socket(addr.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	MUST(fd >= 0);
	MUST(connect(fd, &addr.any, weft_addr_len(&addr))); /* It goes on, or has failed. */
	return fd;
}

/* This is the oracle. It leaves everything to routing, and learns only who accepts. */
static bool plain_tcp_reaches(int from)
{
	const struct drawn_host *to = &hosts[1 - from];
	union weft_addr any = weft_addr_any(AF_INET6, (uint16_t)(ORACLE_PORT + 1 - from));
	struct pollfd listener = { .events = POLLIN };
	int fds[MAX_ADDRS], ready;

	lan_enter(1 - from);
	listener.fd = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
	MUST(!bind(listener.fd, &any.any, weft_addr_len(&any)) && !listen(listener.fd, MAX_ADDRS));
	lan_enter(from);
	for (int i = 0; i < to->addr_count; i++)
		fds[i] = start_connect(from, &to->addrs[i]);
	ready = poll(&listener, 1, 200);
	for (int i = 0; i < to->addr_count; i++)
		close(fds[i]);
	close(listener.fd);
	return ready > 0;
}

static void connect_by_both(void)
{
	uint64_t random = 2 * seed + (uint64_t)rank;

	for (int sender = 0; sender < 2; sender++) {
		struct end end;

		plugin_connect(&end, sender,
			       (int)random_below(&random, (size_t)net_devices(newest_net())),
			       200 * KIB);
		plugin_move(&end, 200 * KIB, seed);
		end_close(&end);
	}
	run_small_job();
}

static bool has_ended_or_is_late(uint64_t start)
{
	return (rank_poll(0) != RANK_RUNS && rank_poll(1) != RANK_RUNS) ||
	       weft_now() - start > patience();
}

static void check_draws(uint64_t test)
{
	uint64_t draws = number_from("TEST_DRAWS", DEFAULT_DRAWS), reachable = 0;

	for (uint64_t i = 0; i < draws; i++) {
		uint64_t start = weft_now();

		state = seed = number_from("TEST_FIRST_SEED", 1) + i * TESTS + test;
		build_hosts();
		setenv("NCCL_SOCKET_IFNAME", "", 1); /* Unset, the tests would choose lo. */
		if (!plain_tcp_reaches(NEAR) || !plain_tcp_reaches(FAR))
			continue;
		reachable++;
		ranks_start(2, connect_by_both);
		while (!has_ended_or_is_late(start))
			usleep(5000);
		if (rank_poll(0) == RANK_SUCCEEDED && rank_poll(1) == RANK_SUCCEEDED)
			continue;
		ranks_show();
		cr_assert_fail("TEST_FIRST_SEED=%llu. The near host:\n%sThe far host:\n%s",
			       (unsigned long long)seed, hosts[NEAR].script, hosts[FAR].script);
	}
	cr_assert_geq(reachable, (draws + 2) / 3);
}

/* The only cable has link-local addresses, and one host has more such links than a dial tries. */
Test(drawn_hosts, connect_from_dead_end_devices_by_a_link_that_has_worked)
{
	setenv("TEST_FIRST_SEED", "1357", 1);
	setenv("TEST_DRAWS", "1", 1);
	check_draws(0);
}

/* The draws are dealt over several tests, which run side by side. */
#define DRAWS(number)                                                                              \
	Test(drawn_hosts, connect_whenever_plain_tcp_does_##number)                                \
	{                                                                                          \
		check_draws(number);                                                               \
	}

DRAWS(0)
DRAWS(1)
DRAWS(2)
DRAWS(3)
DRAWS(4)
DRAWS(5)
