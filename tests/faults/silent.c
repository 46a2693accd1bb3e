/* Faults under TCP that do not announce themselves: uneven paths, queues, and damaged packets. */
#include <sched.h>
#include <stdlib.h>
#include <sys/mount.h>

#include "net/wire/msg.h"
#include "tests/faults/lan.h"

static struct job job;

static int spines_with(uint64_t bytes)
{
	int count = 0;

	for (int i = 0; i < LAN_SPINES; i++)
		count += lan_spine_bytes(i) >= bytes;
	return count;
}

static void check_spines(const char *threads)
{
	int busiest = 0;
	uint64_t before;

	setenv("WEFT_TCP_THREADS", threads, 1);
	setenv("WEFT_STALL_MS", "400", 1);
	lan_open_spines(100);
	lan_start(&job, NULL);
	JOB_UNTIL(&job, spines_with(2 * MIB) >= 3 && lanes_on(SELF, SENDERS, "tcp").used > 3);
	for (int i = 0; i < LAN_SPINES; i++)
		busiest = lan_spine_bytes(i) > lan_spine_bytes(busiest) ? i : busiest;
	lan_silence_spine(&job, busiest);
	before = lan_spine_bytes(busiest);
	job_move(&job, STREAM_BYTES + 4 * MIB);
	cr_assert_lt(lan_spine_bytes(busiest), before + MIB / 2);
	job_end(&job);
}

Test(spines, are_taken_and_a_silent_one_left_with_no_copy_threads)
{
	check_spines("0");
}

Test(spines, are_taken_and_a_silent_one_left_with_copy_threads)
{
	check_spines("1");
}

/* The rules silence the first socket, and then the next twelve, as if all took one dead spine. */
Test(spines, are_drawn_until_one_takes_the_control_lane)
{
	setenv("WEFT_TCP_THREADS", "0", 1);
	setenv("WEFT_STALL_MS", "2000", 1);
	lan_open_spines(100);
	lan_shell(NULL, SWITCH,
		  "echo 'table ip t { set first { type inet_service; flags dynamic; }; "
		  "chain c { type filter hook forward priority 0; tcp flags == syn "
		  "numgen inc mod 1000000 == 0 add @first { tcp sport }; }; }' | nft -f -");
	lan_start(&job, NULL);
	JOB_UNTIL(&job, LINES_WITH(WEFT_INFO, "lanes gave", "kept"));
	lan_shell(&job, SWITCH,
		  "echo 'add rule t c tcp sport @first drop; "
		  "add rule t c tcp flags == syn numgen inc mod 1000000 < 12 drop' | nft -f -");
	job_move(&job, STREAM_BYTES + 4 * MIB);
	cr_assert_eq(lanes_numbered(SELF, SENDERS, WEFT_CTRL_LANE).retries, 0);
	job_end(&job);
}

/* A veth's speed cannot be set, so a private file states 1 Mbit/s, which any machine reaches. */
Test(spines, are_not_tried_by_a_port_that_runs_at_its_speed)
{
	setenv("WEFT_TCP_THREADS", "0", 1);
	setenv("WEFT_STALL_MS", "1000", 1);
	lan_open_spines(100);
	MUST(!unshare(CLONE_NEWNS) && !mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) &&
	     !mount("net", "/sys/class/net", "tmpfs", 0, NULL));
	job_shell(NULL, "mkdir /sys/class/net/eth0 && echo 1 >/sys/class/net/eth0/speed");
	lan_start(&job, NULL);
	job_move(&job, 12 * MIB);
	job_end(&job);
	cr_assert_eq(lanes_on(SELF, SENDERS, "tcp").count, 1);
}

/* A handshake takes ten times the stall time to cross, and each of its packets several times. */
Test(slow_path, is_used_and_not_taken_for_a_small_mtu)
{
	struct pair pair;
	struct peer peer;

	setenv("WEFT_STALL_MS", "40", 1);
	lan_open_with(1);
	lan_shell(NULL, SWITCH, "tc qdisc add dev f0 root tbf rate 64kbit burst 1600 limit 1m");
	lan_enter(FAR);
	peer_start(&peer, &(struct net){ .version = ABI_NEWEST }, NULL, "recv 1x4000");
	lan_enter(NEAR);
	MUST(peer_try(&peer, &pair.tx, newest_net(), true, MIB) == OK);
	finish(&pair, start_send(&pair.tx, 0, 4000, 0, 0), NULL, NULL);
	cr_assert_eq(peer_end(&peer, false), 0);
	cr_assert_eq(lanes_on(SELF, SENDERS, "tcp/eth0").bytes, 4000);
	MUST(!WARNINGS_WITH("MTU"));
}

/* Otherwise a veth would pass a bundle of frames whole. */
static void start_with_single_frames(int interfaces)
{
	setenv("WEFT_STALL_MS", "200", 1);
	setenv("WEFT_MULTIPATH_LANES", "0", 1);
	lan_open_with(interfaces);
	lan_shell(NULL, NEAR, "ip link set eth0 gso_max_segs 1");
	lan_start(&job, NULL);
}

Test(large_packets, that_start_to_vanish_are_made_smaller)
{
	start_with_single_frames(1);
	lan_shell(&job, SWITCH,
		  "echo 'table bridge t { chain c { type filter hook forward priority 0; "
		  "meta length > 1400 drop; }; }' | nft -f -");
	job_move(&job, STREAM_BYTES + 2 * MIB);
	JOB_UNTIL(&job, WARNINGS_WITH("MTU", "from eth0"));
	job_end(&job);
}

/*
 * The rule changes a byte before TCP's checksum is made, as a faulty box that makes it anew does.
 */
static void corrupt_eth0(const char *how_often)
{
	lan_shell(
		&job, NEAR,
		"echo 'table ip t { chain c { type filter hook output priority 0; oifname eth0 "
		"meta length > 1400 numgen inc mod %s @th,4000,32 set 0x55aa55aa; }; }' | nft -f -",
		how_often);
}

Test(corruption, on_the_only_rail_is_repaired_counted_and_warned_of)
{
	start_with_single_frames(1);
	corrupt_eth0("1000 == 500");
	JOB_UNTIL(&job, corruptions_on(job.peer.pid, "eth0") > 4 &&
				WARNINGS_WITH("checksum", "from eth0"));
	job_end(&job);
}

Test(corruption, that_goes_on_has_the_rail_left)
{
	start_with_single_frames(2);
	corrupt_eth0("1000 == 500");
	job_await_rails(&job, "tcp/eth1");
	lan_check_interface(&job, 1);
	job_run(&job, 500);
	lan_check_interface(&job, 1);
	cr_assert_geq(corruptions_on(job.peer.pid, "eth0"), 3);
	cr_assert_eq(corruptions_on(job.peer.pid, "eth1"), 0);
	job_end(&job);
}
