/* Hosts whose addresses mislead, over TCP. tests/guest/choice.c has the cases for RDMA. */
#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdlib.h>

#include "net/wire/handshake.h"
#include "tests/faults/lan.h"

static struct job job;

Test(choice, a_container_bridge_with_the_same_address_on_both_hosts)
{
	lan_open();
	for (int place = NEAR; place <= FAR; place++) {
		lan_shell(NULL, place,
			  "ip link add cni0 index 2 up type bridge; ip link set cni0 addrgen none; "
			  "ip link add pod index 3 master cni0 up type veth peer pod-end index 4; "
			  "ip link set pod-end up; ip address add 172.17.0.1/16 dev cni0");
		lan_await_carrier(place, "cni0");
	}
	lan_add(0, 1500);
	setenv("NCCL_SOCKET_IFNAME", "cni,eth", 1);
	setenv("NCCL_SOCKET_FAMILY", "AF_INET", 1);
	setenv("WEFT_TCP_THREADS", "2", 1);
	setenv("WEFT_MULTIPATH_LANES", "0", 1);
	setenv("WEFT_STALL_MS", "400", 1);
	lan_start(&job, NULL);
	/*
	 * The connection keeps trying the bridge, which is its own device, and must stay on eth0.
	 */
	JOB_UNTIL(&job, counters_of(SELF, SENDERS).former_retries >= 3 &&
				lanes_on(SELF, SENDERS, "tcp/eth0").up == 3);
	job_end(&job);
	cr_assert_eq(net_device_named(newest_net(), "cni0"), 0);
	cr_assert_eq(lanes_on(SELF, SENDERS, "").count, 3);
	cr_assert_eq(lanes_on(SELF, SENDERS, "tcp/eth0").bytes, job.stream.bytes);
	MUST(warning_count() == 1 && WARNINGS_WITH("from eth0", "172.17.0.1:"));
}

Test(choice, interfaces_on_separate_subnets_in_different_orders)
{
	lan_open_with(2);
	lan_start(&job, "TEST_RECV_DEVICE=eth1");
	lan_check_interface(&job, 1);
	job_end(&job);
	cr_assert_eq(lanes_on(SELF, SENDERS, "tcp/eth1").bytes, job.stream.bytes);
	cr_assert_eq(warning_count(), 0);
}

Test(choice, a_peer_with_more_interfaces_than_the_one_we_share)
{
	lan_open_with(3);
	lan_shell(NULL, NEAR, "ip link del eth0; ip link del eth1");
	lan_start(&job, NULL);
	COUNTERS_AWAIT(lanes_on(job.peer.pid, RECEIVERS, "tcp/eth2").up);
	job_end(&job);
	cr_assert_eq(lanes_on(SELF, NEWEST_SENDER, "tcp/eth2").bytes, job.stream.bytes);
}

Test(choice, only_permitted_interfaces_are_used)
{
	setenv("WEFT_RETRY_TIMEOUT", "1", 1);
	setenv("WEFT_STALL_MS", "200", 1);
	lan_open_with(2);
	setenv("NCCL_SOCKET_IFNAME", "=eth0", 1);
	lan_start(&job, NULL);
	lan_shell(&job, SWITCH, "ip link set f0 nomaster");
	cr_assert_eq(job_await_error(&job), REMOTE_ERROR);
	cr_assert_lt(lan_bytes(1), 4096);
	peer_end(&job.peer, true);
}

/* The largest segment size among the sockets that have carried some of the stream. */
static unsigned largest_segment(void)
{
	unsigned largest = 0;

	for (int fd = 0; fd < 64; fd++) {
		struct tcp_info info = { 0 };

		getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) });
		if (info.tcpi_bytes_acked > MIB)
			largest = WEFT_MAX(largest, info.tcpi_snd_mss);
	}
	return largest;
}

/* The switch drops large frames, and nobody is told. */
Test(choice, a_smaller_mtu_in_the_middle)
{
	setenv("WEFT_STALL_MS", "400", 1);
	setenv("WEFT_TCP_THREADS", "2", 1);
	setenv("WEFT_MULTIPATH_LANES", "0", 1);
	lan_open();
	lan_add(0, 9000);
	lan_shell(NULL, SWITCH, "ip link set n0 mtu 1300; ip link set f0 mtu 1300");
	/* Otherwise a veth would pass a GSO bundle of frames whole, whatever the MTU. */
	for (int place = NEAR; place <= FAR; place++)
		lan_shell(NULL, place, "ip link set eth0 gso_max_segs 1");
	lan_start(&job, NULL);
	job_move(&job, 16 * MIB);
	lan_shell(&job, SWITCH, "ip link set n0 mtu 9000; ip link set f0 mtu 9000");
	UNTIL(largest_segment() > 8000)
		job_run(&job, 20);
	for (int i = 0; i < 2; i++)
		JOB_UNTIL(&job, lanes_numbered(SELF, SENDERS, WEFT_FIRST_WORKER_LANE + i).used);
	job_end(&job);
	cr_assert_eq(lanes_on(SELF, SENDERS, "").count, 3);
	MUST(warning_count() == 1 && WARNINGS_WITH("MTU", "from eth0"));
}
