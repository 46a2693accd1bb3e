/* Weft needs few TCP ports and descriptors, and its error names the limit that it has hit. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/text.h"
#include "tests/faults/lan.h"
#include "tests/support/raw.h"

#define PEERS 100
#define CONNS_PER_PEER 20

static void open_loopback(void)
{
	lan_open();
	setenv("NCCL_SOCKET_IFNAME", "=lo", 1);
	setenv("NCCL_SOCKET_FAMILY", "AF_INET", 1);
}

static void limit_ephemeral_ports(int count)
{
	lan_shell(NULL, NEAR, "echo 50000 %d >/proc/sys/net/ipv4/ip_local_port_range",
		  49999 + count);
}

static int take_port(uint16_t port)
{
	struct sockaddr_in addr = { AF_INET, htons(port), { htonl(INADDR_LOOPBACK) }, { 0 } };
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

	MUST(!bind(fd, (struct sockaddr *)&addr, sizeof(addr)) && !listen(fd, 1));
	return fd;
}

Test(port_range, gives_one_port_however_many_peers_there_are)
{
	struct pair pairs[8];

	open_loopback();
	setenv("WEFT_PORT_RANGE", "7000-7002", 1);
	take_port(7000);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(pairs); i++) {
		pair_open(&pairs[i], newest_net(), 4096);
		transfer(&pairs[i], 100, i);
	}
	/* The test's own socket and Weft's are the only listeners, and the log names Weft's. */
	lan_shell(NULL, NEAR, "[ $(ss -Htln | wc -l) = 2 ]; ss -Htln | grep -qF 127.0.0.1:7001");
	cr_assert_eq(capture_count(WEFT_INFO, "127.0.0.1:7001"), 1);
}

Test(port_range, is_named_when_it_is_used_up)
{
	char handle[HANDLE_BYTES];
	void *comm;
	int fd;

	open_loopback();
	setenv("WEFT_PORT_RANGE", "7000-7001", 1);
	take_port(7000);
	fd = take_port(7001);
	cr_assert_eq(net_listen(newest_net(), 0, handle, &comm), SYSTEM_ERROR);
	cr_assert_eq(WARNINGS_WITH("WEFT_PORT_RANGE=7000-7001"), 1);
	close(fd);
	cr_assert_eq(net_listen(newest_net(), 0, handle, &comm), OK);
}

static int try_to_connect(void)
{
	char handle[HANDLE_BYTES];
	void *listen_comm;
	struct pair pair;

	MUST(net_listen(newest_net(), 0, handle, &listen_comm) == OK);
	return pair_try(&pair, newest_net(), 0, handle, listen_comm, 4096);
}

Test(limits, running_out_of_ephemeral_ports_is_named)
{
	struct pair pairs[2];

	open_loopback();
	setenv("WEFT_PORT_RANGE", "7000", 1);
	setenv("WEFT_CONNECT_TIMEOUT", "1", 1);
	limit_ephemeral_ports(2);
	for (int i = 0; i < 2; i++)
		pair_open(&pairs[i], newest_net(), 4096);
	cr_assert_eq(try_to_connect(), REMOTE_ERROR);
	cr_assert_eq(WARNINGS_WITH("net.ipv4.ip_local_port_range"), 1);
}

Test(limits, running_out_of_descriptors_is_named)
{
	struct rlimit limit;
	struct pair pair;
	int result;

	open_loopback();
	pair_open(&pair, newest_net(), 4096);
	getrlimit(RLIMIT_NOFILE, &limit);
	MUST(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 3, limit.rlim_max }));
	result = try_to_connect();
	setrlimit(RLIMIT_NOFILE, &limit);
	cr_assert_eq(result, SYSTEM_ERROR);
	cr_assert_eq(WARNINGS_WITH("ulimit -n"), 1);
}

Test(scale, two_thousand_connections_to_a_hundred_addresses_need_two_hundred_ports)
{
	static struct pair pairs[PEERS][CONNS_PER_PEER];
	static struct peer peers[PEERS];
	char text[128], script[16 * CONNS_PER_PEER] = "";

#ifdef __SANITIZE_THREAD__
	cr_skip_test(
		"a hundred processes are too many for this sanitizer; the other builds run it");
#endif
	open_loopback();
	MUST(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 4096, 4096 }));
	setenv("WEFT_PORT_RANGE", "7000", 1);
	limit_ephemeral_ports(200);
	lan_shell(NULL, NEAR,
		  "for i in $(seq %d); do echo address add 127.0.$i.1/8 dev lo label lo-$i; done | "
		  "ip -batch -",
		  PEERS);
	for (int j = 1; j <= CONNS_PER_PEER; j++)
		weft_text_append(script, sizeof(script), "recv 1x1000 %s",
				 j == CONNS_PER_PEER ? "pause" : "");
	for (int i = 0; i < PEERS; i++) {
		snprintf(text, sizeof(text), "NCCL_SOCKET_IFNAME==lo-%d", i + 1);
		peer_start(&peers[i], newest_net(), text, script);
		for (uint64_t j = 0; j < CONNS_PER_PEER; j++) {
			MUST(peer_try(&peers[i], &pairs[i][j].tx, newest_net(), true, 4096) == OK);
			finish(&pairs[i][j], start_send(&pairs[i][j].tx, 0, 1000, 0, j), NULL,
			       NULL);
		}
		peer_await_pause(&peers[i]);
	}
	lan_shell(NULL, NEAR,
		  "peers() { ss -Htn state established dport = :7000 | awk \"{ print \\$4 }\"; }; "
		  "[ $(peers | wc -l) = %d ]; [ $(peers | sort -u | wc -l) = %d ]",
		  PEERS * CONNS_PER_PEER, PEERS);
	cr_assert_eq(warning_count(), 0);
	for (int i = 0; i < PEERS; i++)
		cr_assert_eq(peer_end(&peers[i], false), 0);
}
