/*
 * Real DPDK ports (af_packet, tap and memif) between two hosts that are network namespaces. The
 * kernel plays the switch or the router.
 */
#include <dlfcn.h>
#include <netinet/in.h>
#include <rte_ethdev.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/text.h"
#include "tests/faults/lan.h"
#include "tests/support/counters.h"
#include "tests/support/deadline.h"

#define EAL "--no-huge\t-m\t128\t--no-pci"
#define AF_PACKET_ON(number) "\t--vdev=net_af_packet" #number ",iface=eth" #number
#define JUMBO ",blocksz=36864,framesz=9216,framecnt=512"
#define RULE(action)                                                                               \
	"echo \"table bridge t { chain c { type filter hook forward priority 0; %s " action        \
	"; }; }\" | nft -f -"
#define DROP RULE("drop")
#define CORRUPT RULE("@th,4000,32 set 0x55aa55aa")

/*
 * A DPDK port acknowledges only while its process runs, so a busy machine looks like a dead link.
 * The stall time is therefore the longest allowed, except in tests that need it to expire.
 */
#define NO_STALL_MS "600000"
#define SHORT_STALL_MS "300"

static struct job job;

/* DPDK's addresses end in 11 and 12, on the subnets that lan.h gives the kernel. */
static void set_up(const char *args, const char *addr)
{
	setenv("WEFT_STALL_MS", NO_STALL_MS, 0);
	setenv("WEFT_DPDK_QUEUES", "1", 0);
	setenv("WEFT_DPDK_ARGS", args, 1);
	setenv("WEFT_DPDK_ADDR", addr, 1);
}

static void start(int mtu, const char *args)
{
	lan_open();
	lan_add(0, mtu);
	set_up(args, "10.9.0.11/24");
	lan_start(&job, "WEFT_DPDK_ADDR=10.9.0.12/24");
}

static void end_all_by(const char *lane)
{
	struct lanes lanes = job_end(&job);

	cr_assert_eq(bytes_by(&lanes, lane), job.stream.bytes);
	cr_assert_eq(bytes_by(&lanes, ""), job.stream.bytes);
}

static uint64_t bytes_on(const char *where)
{
	return lanes_on(SELF, NEWEST_SENDER, where).bytes;
}

static bool route_is(enum weft_trace_route route)
{
	return counters_of(SELF, NEWEST_SENDER).routes[route] == 1;
}

/* Keep the stream moving until the lanes on a transport or rail have carried `bytes` more. */
static void move_by(const char *where, uint64_t bytes)
{
	bytes += bytes_on(where);
	JOB_UNTIL(&job, bytes_on(where) > bytes);
}

/*
 * With a short stall time, a connection stays off TCP only if both processes always run within that
 * time. That is a bound on real time, so only a deadline suite may call this.
 */
static void end_with_none_by_tcp(void)
{
	struct lanes lanes = job_end(&job);

	if (!deadlines_are_checked())
		return;
	cr_assert_eq(bytes_by(&lanes, "tcp/"), 0);
	cr_assert_eq(bytes_by(&lanes, "dpdk/"), bytes_by(&lanes, ""));
}

Test(ports, fail_over_to_tcp_and_come_back)
{
	setenv("WEFT_STALL_MS", SHORT_STALL_MS, 1);
	start(1500, EAL AF_PACKET_ON(0));
	move_by("dpdk", MIB);
	lan_shell(&job, SWITCH, DROP, "udp dport 18517");
	JOB_UNTIL(&job, route_is(WEFT_DROPPED_TO_TCP));
	job_await(&job, 1, "nothing was acknowledged");
	move_by("tcp", 2 * MIB);
	JOB_UNTIL(&job, capture_count(WEFT_INFO, "firewalls for UDP port 18517"));
	lan_shell(&job, SWITCH, "nft flush ruleset");
	JOB_UNTIL(&job, route_is(WEFT_ON_ITS_PATH));
	move_by("dpdk/dpdk0", 2 * MIB);
	job_end(&job);
}

Test(deadline_ports, that_are_fused_share_the_data_and_stand_in_for_each_other)
{
	lan_open_with(2);
	setenv("WEFT_STALL_MS", SHORT_STALL_MS, 1);
	set_up(EAL AF_PACKET_ON(0) AF_PACKET_ON(1), "10.9.0.11/24,10.9.1.11/24");
	setenv("WEFT_FUSE", "dpdk0,dpdk1", 1);
	lan_start(&job, "WEFT_DPDK_ADDR=10.9.0.12/24,10.9.1.12/24");
	MUST(!deadlines_are_checked() || !capture_count(WEFT_WARN, ""));
	JOB_UNTIL(&job, bytes_on("dpdk/dpdk0") > MIB && bytes_on("dpdk/dpdk1") > MIB);
	lan_shell(&job, SWITCH, "ip link set f1 nomaster");
	JOB_UNTIL(&job, lanes_on(SELF, NEWEST_SENDER, "dpdk").failovers &&
				!lanes_on(SELF, NEWEST_SENDER, "dpdk/dpdk1").up);
	move_by("dpdk/dpdk0", 2 * MIB);
	end_with_none_by_tcp();
}

Test(ports, that_keep_corrupting_are_left)
{
	uint64_t left;

	setenv("WEFT_STALL_MS", "1000", 1);
	start(1500, EAL AF_PACKET_ON(0));
	move_by("dpdk", MIB);
	lan_shell(&job, SWITCH, CORRUPT,
		  "udp dport 18517 meta length > 1400 numgen inc mod 500 == 250");
	job_await(&job, 1, "checksums keep being wrong on dpdk0");
	JOB_UNTIL(&job, route_is(WEFT_DROPPED_TO_TCP));
	move_by("tcp", 2 * MIB);
	cr_assert_geq(corruptions_on(job.peer.pid, "dpdk0"), 3);
	left = bytes_on("dpdk");
	job_run(&job, 1500);
	cr_assert_eq(bytes_on("dpdk"), left);
	job_end(&job);
}

Test(ports, carry_jumbo_frames)
{
	setenv("WEFT_DPDK_MTU", "9000", 1);
	start(9000, EAL AF_PACKET_ON(0) JUMBO);
	lan_shell(&job, SWITCH, DROP, "udp length 1500-9000 counter accept; udp dport 1");
	job_move(&job, 8 * MIB);
	lan_shell(&job, SWITCH, "nft list ruleset | grep -qE \"packets [0-9]{3}\"");
	MUST(!capture_count(WEFT_WARN, ""));
	end_all_by("dpdk/dpdk0");
}

Test(deadline_ports, make_packets_smaller_for_a_switch_with_a_small_mtu)
{
	setenv("WEFT_STALL_MS", SHORT_STALL_MS, 1);
	lan_open();
	lan_add(0, 9000);
	lan_shell(NULL, SWITCH, DROP, "udp length > 1480");
	set_up(EAL AF_PACKET_ON(0) JUMBO, "10.9.0.11/24");
	setenv("WEFT_DPDK_MTU", "9000", 1);
	lan_start(&job, "WEFT_DPDK_ADDR=10.9.0.12/24");
	job_await(&job, 1,
		  "packets of 1500 bytes get from 10.9.0.11 to 10.9.0.12, but not those of 9000");
	move_by("dpdk/dpdk0", MIB);
	end_with_none_by_tcp();
}

/* The router finds both ports by ARP, and checks the IP header's checksum. */
Test(ports, reach_another_subnet_through_a_gateway)
{
	lan_open_with(1);
	lan_shell(NULL, SWITCH,
		  "ip address add 10.1.0.1/24 dev br0; ip address add 10.2.0.1/24 dev br0; "
		  "echo 1 >/proc/sys/net/ipv4/ip_forward");
	set_up(EAL AF_PACKET_ON(0), "10.1.0.11/24 via 10.1.0.1");
	lan_start(&job, "WEFT_DPDK_ADDR=10.2.0.12/24\tvia\t10.2.0.1");
	job_move(&job, 4 * MIB);
	MUST(!capture_count(WEFT_WARN, ""));
	end_all_by("dpdk/dpdk0");
}

Test(ports, leave_checksums_to_a_driver_that_offers)
{
	if (access("/dev/net/tun", R_OK | W_OK))
		cr_skip_test("tap needs /dev/net/tun");
	lan_open_with(2);
	setenv("NCCL_SOCKET_IFNAME", "eth1", 1);
	set_up(EAL "\t--vdev=net_tap0,iface=tap0", "10.9.0.11/24");
	newest_net();
	MUST(capture_count(WEFT_INFO, "checksums offloaded"));
	lan_shell(NULL, NEAR,
		  "ip link add br0 up type bridge; ip link set eth0 master br0; "
		  "ip link set tap0 address 02:00:00:00:00:01 master br0");
	lan_start(&job, "WEFT_DPDK_ADDR=10.9.0.12/24 WEFT_DPDK_ARGS=" EAL AF_PACKET_ON(0));
	end_all_by("dpdk/dpdk0");
}

static void check_drop_to_tcp(const char *far, const char *cause)
{
	lan_open_with(1);
	set_up(EAL AF_PACKET_ON(0), "10.9.0.11/24");
	lan_start(&job, far);
	job_await(&job, 1, cause);
	end_all_by("tcp/eth0");
}

Test(ports, that_have_the_same_address_say_so)
{
	check_drop_to_tcp(NULL, "both ends have the address 10.9.0.11");
}

Test(ports, whose_address_a_kernel_has_say_so)
{
	const struct sockaddr_in nobody = { AF_INET, htons(9), { htonl(0x0a09004d) }, { 0 } };
	int fd;

	lan_open_with(1);
	set_up(EAL AF_PACKET_ON(0), "10.9.0.2/24");
	newest_net();
	lan_enter(FAR);
	fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	MUST(sendto(fd, "", 1, 0, (const struct sockaddr *)&nobody, sizeof(nobody)) == 1);
	UNTIL(capture_count(WEFT_WARN, "has the address 10.9.0.2 too"))
		usleep(1000);
	close(fd);
}

Test(ports, are_not_taken_from_a_program_that_has_its_own_eal)
{
	char *argv[] = { "job",         "--no-huge",      "-m8",           "--no-pci",
			 "--no-shconf", "--no-telemetry", "--log-level=1", NULL };
	int (*init)(int, char **) = dlsym(dlopen("librte_eal.so", RTLD_NOW), "rte_eal_init");

	lan_open_with(1);
	set_up(EAL AF_PACKET_ON(0), "10.9.0.11/24");
	MUST(init && init(WEFT_ARRAY_SIZE(argv) - 1, argv) >= 0);
	MUST(net_device_named(newest_net(), "eth0") == 0);
	MUST(capture_count(WEFT_WARN, "has started DPDK's EAL for itself"));
}

Test(ports, with_no_route_say_so)
{
	check_drop_to_tcp("WEFT_DPDK_ADDR=10.8.0.12/24", "add `via GATEWAY`");
}

Test(ports, at_one_end_only_say_so)
{
	check_drop_to_tcp("WEFT_TRANSPORTS=tcp", "only one end has DPDK");
}

Test(ports, leave_the_callers_affinity_and_signals_alone_and_start_once)
{
	cpu_set_t before, after;
	sigset_t blocked;
	int threads;

	lan_open_with(1);
	set_up(EAL AF_PACKET_ON(0), "10.9.0.11/24");
	MUST(!sched_getaffinity(0, sizeof(before), &before));
	threads = resource_usage_of(getpid()).threads;
	for (int version = ABI_OLDEST; version <= ABI_NEWEST; version++) {
		struct net net = { 0 };

		/* RCCL's library is a second copy of Weft in the process. */
		setenv("TEST_PLUGIN", version % 2 ? TEST_RCCL : TEST_NCCL, 1);
		MUST(net_init(&net, version) == OK && net_device_named(&net, "dpdk0") == 0);
		MUST(net_finalize(&net) == OK);
	}
	MUST(!sched_getaffinity(0, sizeof(after), &after) && CPU_EQUAL(&before, &after));
	MUST(!pthread_sigmask(SIG_SETMASK, NULL, &blocked) && !sigismember(&blocked, SIGTERM));
	/* What may remain is the port thread, the EAL's interrupt thread, and a sanitizer's. */
	UNTIL(resource_usage_of(getpid()).threads <= threads + 3)
		;
	MUST(!capture_count(WEFT_WARN, ""));
}

/* By the driver's own count, each of the first `used` queues has sent a share, and no other any. */
static void check_bytes_on_queues(unsigned used)
{
	struct rte_eth_stats stats;

	MUST(!rte_eth_stats_get(0, &stats));
	for (unsigned i = 0; i < 4; i++)
		cr_assert(i < used ? stats.q_obytes[i] > job.stream.bytes / used / 2
				   : !stats.q_obytes[i],
			  "queue %u sent %zu of %zu bytes", i, (size_t)stats.q_obytes[i],
			  (size_t)job.stream.bytes);
}

/* The kernel puts each frame on one of the peer's queues by a hash of its ports. */
Test(ports, share_messages_among_the_queues_that_the_driver_offers)
{
	setenv("WEFT_DPDK_QUEUES", "4", 1);
	start(1500, EAL AF_PACKET_ON(0) ",qpairs=3");
	job_move(&job, 4 * MIB);
	end_all_by("dpdk/dpdk0");
	check_bytes_on_queues(3);
}

static void check_memif_queues(const char *role, int queues, const char *peer_role, int peer_queues)
{
	char own[128], far[256], count[2] = { (char)('0' + queues) };

	snprintf(own, sizeof(own), EAL "\t--vdev=net_memif0,socket=/m,role=%s", role);
	snprintf(far, sizeof(far),
		 "WEFT_DPDK_ADDR=10.9.0.12/24 WEFT_DPDK_QUEUES=%d WEFT_DPDK_ARGS=" EAL
		 "\t--vdev=net_memif0,socket=/m,role=%s",
		 peer_queues, peer_role);
	lan_open();
	setenv("NCCL_SOCKET_IFNAME", "lo", 1);
	setenv("WEFT_DPDK_QUEUES", count, 1);
	set_up(own, "10.9.0.11/24");
	job_start(&job, far);
	job_move(&job, 4 * MIB);
	check_bytes_on_queues((unsigned)WEFT_MIN(queues, peer_queues));
	end_all_by("dpdk/dpdk0");
}

Test(ports, of_a_memif_client_use_no_more_queues_than_the_server)
{
	check_memif_queues("client", 4, "server", 2);
}

Test(ports, of_a_memif_server_use_no_more_queues_than_the_client)
{
	check_memif_queues("server", 4, "client", 3);
}

/* The driver unmaps its rings when the peer goes, while this end's threads are polling them. */
Test(ports, outlive_memif_peers_that_are_killed)
{
	lan_open();
	setenv("NCCL_SOCKET_IFNAME", "lo", 1);
	setenv("WEFT_DPDK_QUEUES", "2", 1);
	set_up(EAL "\t--vdev=net_memif0,socket=/m", "10.9.0.11/24");
	/* The pauses between dials follow the stall time. With no TCP, a stall only delays. */
	setenv("WEFT_STALL_MS", "5000", 1);
	setenv("WEFT_TRANSPORTS", "dpdk", 1);
	newest_net();
	for (int i = 0; i < 3; i++) {
		job_start(&job, "WEFT_DPDK_ADDR=10.9.0.12/24 WEFT_DPDK_ARGS=" EAL
				"\t--vdev=net_memif0,role=server,socket=/m");
		kill(job.peer.pid, SIGKILL);
		MUST(job_await_error(&job) == REMOTE_ERROR);
		peer_end(&job.peer, true);
		end_close(&job.tx);
	}
}

/* The test plays a server that is slow to answer. DPDK's own would abort at the hang-up. */
Test(ports, give_a_memif_server_time_to_answer)
{
	const struct sockaddr_un name = { AF_UNIX, "\0/m" };
	uint64_t began;
	int server;
	char byte;

	lan_open();
	server = socket(AF_UNIX, SOCK_SEQPACKET, 0);
	MUST(!bind(server, (const void *)&name, offsetof(struct sockaddr_un, sun_path) + 3));
	MUST(!listen(server, 4));
	setenv("NCCL_SOCKET_IFNAME", "lo", 1);
	set_up(EAL "\t--vdev=net_memif0,socket=/m", "10.9.0.11/24");
	began = weft_now();
	newest_net();
	for (int dial = 0; dial < 3; dial++)
		MUST(read(accept(server, NULL, NULL), &byte, 1) == 0);
	cr_assert_geq(weft_now() - began, 3 * 400 * WEFT_MSEC);
}
