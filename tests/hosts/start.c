/* Init on networks that hinder it: it succeeds if it can, and otherwise every rank is told why. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/text.h"
#include "collectives/oob/unique_id.h"
#include "tests/hosts/ranks.h"
#include "tests/support/raw.h"

#define OTHER_VERSION 99

static void split_and_reduce(void)
{
	ncclComm_t child;

	join();
	CALL(ncclCommSplit(comm, 0, -rank, &child, NULL));
	all_reduce(child, 50000);
	CALL(ncclCommDestroy(child));
	CALL(ncclCommDestroy(comm));
}

/* The first rail is dead. The second drops large frames, and nobody is told. */
static void run_over_bad_rails(void)
{
	setenv("WEFT_STALL_MS", "400", 1);
	lan_open();
	lan_add(0, 1500);
	lan_add(1, 9000);
	lan_shell(NULL, SWITCH,
		  "ip link set f0 nomaster; ip link set n1 mtu 1300; ip link set f1 mtu 1300");
	/* Otherwise a veth would pass a GSO bundle of frames whole, whatever the MTU. */
	for (int place = NEAR; place <= FAR; place++)
		lan_shell(NULL, place, "ip link set eth1 gso_max_segs 1");
	ranks_start(8, split_and_reduce);
	ranks_finish();
	cr_assert_gt(lan_bytes(1), 100 * KIB);
}

Test(start, passes_a_dead_rail_and_a_small_mtu)
{
	run_over_bad_rails();
}

Test(start, passes_them_when_another_plugin_carries_the_data)
{
	setenv("NCCL_NET_PLUGIN", "libtest-net-v10.so", 1);
	setenv("NCCL_DEBUG", "INFO", 1);
	run_over_bad_rails();
	MUST(strstr(rank_log(0), "has the tuner Other")); /* which is in the same library */
}

/*
 * Damage a byte at this offset in every fifth segment that has one, before TCP's checksum is made.
 * TCP's header has 32 bytes, with its timestamps.
 */
static void run_with_corruption_at(int offset)
{
	bool warned = false;

	lan_open_with(1);
	for (int place = NEAR; place <= FAR; place++)
		lan_shell(NULL, place,
			  "echo 'table ip t { chain c { type filter hook output priority 0; "
			  "oifname eth0 tcp flags & syn == 0 meta length %d-1400 "
			  "numgen inc mod 5 == 1 @th,%d,16 set 0xa5a5; }; }' | nft -f -",
			  20 + 32 + offset + 2, 8 * (32 + offset));
	ranks_start(8, split_and_reduce);
	ranks_finish();
	for (int number = 0; number < 8; number++)
		warned |= HAS_FACTS(rank_log(number), "checksum", "set-up message", "eth0");
	MUST(warned);
}

/* In a set-up message this is a part of the header. */
Test(start, does_not_take_a_damaged_wire_version_for_another)
{
	run_with_corruption_at(offsetof(struct weft_preamble, version));
}

Test(start, sends_damaged_handshakes_and_set_up_messages_again)
{
	run_with_corruption_at(offsetof(struct weft_handshake, kind));
}

/* Drop all that comes in, apart from answers and what the rule accepts. */
static void raise_firewall(enum place place, const char *rule)
{
	lan_shell(NULL, place,
		  "echo 'table inet t { chain c { type filter hook input priority 0; policy drop; "
		  "iif lo accept; ct state established,related accept; %s }; }' | nft -f -",
		  rule);
}

Test(start, needs_one_open_port_for_a_process)
{
	lan_open_with(1);
	setenv("WEFT_PORT_RANGE", "7000", 1);
	raise_firewall(NEAR, "tcp dport 7000 accept;");
	raise_firewall(FAR, "tcp dport 7000 accept;");
	ranks_start(2, split_and_reduce);
	ranks_finish();
}

Test(start, names_the_address_and_port_that_a_firewall_hides)
{
	lan_open_with(1);
	setenv("WEFT_PORT_RANGE", "7000", 1);
	setenv("WEFT_CONNECT_TIMEOUT", "1", 1);
	raise_firewall(NEAR, "");
	ranks_start(2, run_small_job);
	RANK_FAILS_WITH(1, "10.9.0.1:7000", "firewall", "WEFT_CONNECT_TIMEOUT");
}

/* The far host is a container behind the switch, which masquerades for it. */
Test(start, tells_every_rank_that_one_cannot_be_called_back)
{
	lan_open_with(2);
	setenv("WEFT_CONNECT_TIMEOUT", "3", 1);
	lan_shell(NULL, NEAR, "ip link delete eth1");
	lan_shell(NULL, FAR, "ip link delete eth0; ip route add default via 10.9.1.9");
	lan_shell(NULL, SWITCH,
		  "ip address add 10.9.0.9/24 dev br0; ip address add 10.9.1.9/24 dev br1; "
		  "echo 1 >/proc/sys/net/ipv4/ip_forward; "
		  "echo 'table ip t { chain c { type nat hook postrouting priority 100; "
		  "oifname br0 masquerade; }; }' | nft -f -");
	ranks_start(3, run_small_job);
	for (int number = 0; number < 3; number++)
		RANK_FAILS_WITH(number, "cannot be called back", "NAT", "10.9.0.9", "10.9.1.2");
}

Test(start, tells_every_rank_that_the_port_range_is_used_up)
{
	lan_open_with(1);
	setenv("WEFT_PORT_RANGE", "7000-7001", 1);
	ranks_prepare(5);
	for (int number = 0; number < 5; number++) {
		lan_enter(number < 2 ? NEAR : FAR);
		ranks_fork(number, run_small_job);
		/* Only the last rank finds no port, and by then the others have all joined. */
		if (number < 4)
			COUNTERS_AWAIT(rank_is_traced_awaiting(number, number + 1));
	}
	for (int number = 0; number < 5; number++)
		RANK_FAILS_WITH(number, "WEFT_PORT_RANGE=7000-7001");
}

static int spare_descriptors;

static void run_short_of_descriptors(void)
{
	struct rlimit limit;

	if (rank == 1) {
		int lowest_free = open("/dev/null", O_RDONLY | O_CLOEXEC);

		close(lowest_free);
		limit.rlim_max = limit.rlim_cur = (rlim_t)lowest_free + (rlim_t)spare_descriptors;
		MUST(!setrlimit(RLIMIT_NOFILE, &limit));
	}
	run_small_job();
	_exit(EXIT_SUCCESS); /* A sanitizer needs descriptors for its checks at exit. */
}

Test(start, names_the_limit_on_descriptors_wherever_it_is_hit)
{
	lan_open_with(1);
	setenv("WEFT_CONNECT_TIMEOUT", "1", 1);
	setenv("WEFT_STALL_MS", "100", 1);
	for (spare_descriptors = 1;; spare_descriptors++) {
		ranks_start(2, run_short_of_descriptors);
		if (rank_await_end(1) == RANK_SUCCEEDED)
			break;
		RANK_FAILS_WITH(1, "ulimit -n");
		if (rank_poll(0) == RANK_RUNS)
			rank_kill(0);
	}
	cr_assert_gt(spare_descriptors, 5);
}

/* Make a handle of the address in an id. Its secret is the process's id, as an oob link has it. */
static void handle_of_id(char handle[HANDLE_BYTES], struct weft_handle *parsed)
{
	struct weft_unique_id id;

	memcpy(&id, &board->id, sizeof(id));
	*parsed = (struct weft_handle){ 0 };
	MUST(weft_listen_addrs_unpack(&parsed->addrs, &id.addr));
	memcpy(&parsed->secret, &parsed->addrs.process, sizeof(parsed->addrs.process));
	weft_handle_pack(parsed, handle);
}

/* These are the bytes that every version of the protocol starts with. */
struct opening {
	struct weft_preamble preamble;
	struct weft_secret secret;
	uint32_t version_again;
} __attribute__((packed));

static void read_opening(int fd, struct opening *opening)
{
	MUST(recv(fd, opening, sizeof(*opening), MSG_WAITALL) == sizeof(*opening));
}

static void expect_both_versions(int number)
{
	char own[32];

	snprintf(own, sizeof(own), "this host %d", WEFT_WIRE_VERSION);
	RANK_FAILS_WITH(number, "version 99", own);
}

Test(start, tells_the_waiting_ranks_of_a_caller_with_another_wire_version)
{
	char handle[HANDLE_BYTES];
	struct weft_handle parsed;
	struct opening opening;
	int fd;

	lan_open_with(1);
	ranks_prepare(3);
	for (int number = 0; number < 2; number++) {
		lan_enter(number ? FAR : NEAR);
		ranks_fork(number, run_small_job);
	}
	COUNTERS_AWAIT(board->has_id && rank_is_traced_awaiting(0, 2));
	handle_of_id(handle, &parsed);
	fd = raw_dial(handle);
	opening = (struct opening){ { WEFT_MAGIC, OTHER_VERSION }, parsed.secret, OTHER_VERSION };
	raw_send(fd, &opening, sizeof(opening));
	read_opening(fd, &opening);
	cr_assert_eq(opening.preamble.version, WEFT_WIRE_VERSION);
	expect_both_versions(0);
	expect_both_versions(1);
}

static void make_id_and_stay(void)
{
	share_id();
	pause_at(1);
}

Test(start, tells_a_rank_that_the_root_has_another_wire_version)
{
	char handle[HANDLE_BYTES];
	struct weft_handle parsed;
	struct weft_unique_id id;
	struct opening opening;
	int listener, fd;

	lan_open_with(1);
	ranks_prepare(2);
	ranks_fork(0, make_id_and_stay);
	rank_await(0, 1);
	handle_of_id(handle, &parsed);
	listener = raw_redirect(handle);
	MUST(!weft_handle_parse(&parsed, handle));
	memcpy(&id, &board->id, sizeof(id));
	weft_listen_addrs_pack(&parsed.addrs, &id.addr);
	memcpy(&board->id, &id, sizeof(id));
	ranks_fork(1, run_small_job);
	fd = accept(listener, NULL, NULL);
	read_opening(fd, &opening);
	opening.preamble.version = opening.version_again = OTHER_VERSION;
	raw_send(fd, &opening, sizeof(opening));
	expect_both_versions(1);
}

static void come_late_if_2_or_3(void)
{
	if (rank == 2 || rank == 3)
		pause_at(1);
	run_small_job();
}

Test(start, says_after_ten_seconds_which_ranks_are_missing_and_goes_on_waiting)
{
	uint64_t start = weft_now();

	lan_open_with(1);
	set_timeouts("5");
	ranks_start(5, come_late_if_2_or_3);
	for (int number = 0; number < 5; number += number == 1 ? 3 : 1) {
		COUNTERS_AWAIT(HAS_FACTS(rank_log(number), "in init", "ranks 2-3"));
		MUST(weft_now() - start >= 10 * WEFT_SEC && rank_is_traced_awaiting(number, 2));
	}
	ranks_release(1);
	ranks_finish();
}

/* Debian's /etc/hosts gives a host's own name the address 127.0.1.1. */
static void run_with_own_hosts_file(void)
{
	char path[] = "/tmp/weft-hosts-XXXXXX";
	int fd = mkstemp(path);

	MUST(dprintf(fd, "%s head\n", rank ? "10.9.0.1" : "127.0.1.1") > 0);
	MUST(!unshare(CLONE_NEWNS) && !mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	MUST(!mount(path, "/etc/hosts", NULL, MS_BIND, NULL) && !unlink(path));
	CALL(ncclGetUniqueId(&board->of[rank].id));
	CALL(ncclCommInitRank(&comm, 2, board->of[rank].id, rank));
	all_reduce(comm, 1000);
	CALL(ncclCommDestroy(comm));
}

Test(start, reaches_a_root_whose_own_name_resolves_to_loopback)
{
	lan_open_with(1);
	setenv("NCCL_COMM_ID", "head:29500", 1);
	ranks_start(2, run_with_own_hosts_file);
	ranks_finish();
}

static void join_by_fixed_id(void)
{
	CALL(ncclGetUniqueId(&board->of[rank].id));
	CALL(ncclCommInitRank(&comm, board->count, board->of[rank].id, rank));
	all_reduce(comm, 2);
	CALL(ncclCommDestroy(comm));
}

/* Rank 0 is killed as soon as it has answered, well before rank 1's first probe. */
Test(start, tells_of_the_exit_of_a_root_that_is_known_only_by_its_port)
{
	lan_open_with(1);
	setenv("NCCL_COMM_ID", "10.9.0.1:29500", 1);
	setenv("WEFT_CONNECT_TIMEOUT", "600", 1);
	ranks_prepare(3);
	ranks_fork(0, join_by_fixed_id);
	COUNTERS_AWAIT(rank_is_traced_awaiting(0, 1));
	lan_enter(FAR);
	ranks_fork(1, join_by_fixed_id);
	lan_enter(NEAR);
	lan_shell(NULL, FAR,
		  "until ss -Htni dst :29500 | grep -Eq 'data_segs_in:([3-9]|[0-9][0-9])'; do "
		  "[ $((tries += 1)) -lt 5000 ]; done");
	rank_kill(0);
	RANK_FAILS_WITH(1, "made the unique id is not there");
}

/* Ranks 0 and 1 give up a first try, to which rank 2 never comes. */
static void abort_init_and_try_again(void)
{
	ncclConfig_t config = NCCL_CONFIG_INITIALIZER;

	config.blocking = 0;
	if (rank < 2) {
		CALL(ncclGetUniqueId(&board->of[rank].id));
		MUST(ncclCommInitRankConfig(&comm, 3, board->of[rank].id, rank, &config) ==
		     ncclInProgress);
		pause_at(1);
		CALL(ncclCommAbort(comm));
	}
	pause_at(rank < 2 ? 2 : 3);
	join_by_fixed_id();
}

Test(start, may_be_tried_again_at_a_fixed_root_after_an_abort)
{
	lan_open_with(1);
	setenv("NCCL_COMM_ID", "10.9.0.1:29500", 1);
	ranks_start(3, abort_init_and_try_again);
	COUNTERS_AWAIT(rank_is_traced_awaiting(0, 2) && rank_is_traced_awaiting(1, 2));
	ranks_release(1);
	ranks_await(2);
	ranks_release(2);
	COUNTERS_AWAIT(rank_is_traced_awaiting(0, 2) && rank_is_traced_awaiting(1, 2));
	ranks_release(3);
	ranks_finish();
}

#define IDS 3

/* A root refuses an id that has made a communicator, which shows that it has been used. */
static void join_by_three_ids(void)
{
	ncclUniqueId ids[IDS];
	ncclComm_t again;

	if (rank < IDS)
		CALL(ncclGetUniqueId(&board->of[rank].id));
	pause_at(1);
	for (int i = 0; i < IDS; i++)
		ids[i] = board->of[i].id;
	CALL(ncclCommInitRankScalable(&comm, board->count, rank, IDS, ids, NULL));
	all_reduce(comm, 1000);
	if (rank < IDS) {
		MUST(ncclCommInitRank(&again, 1, ids[rank], 0) == ncclInvalidUsage);
		MUST(strstr(ncclGetLastError(NULL), "has been used"));
	}
	CALL(ncclCommDestroy(comm));
}

Test(start, uses_every_id_of_a_scalable_init)
{
	lan_open_with(1);
	ranks_start(11, join_by_three_ids);
	ranks_await(1);
	ranks_release(1);
	ranks_finish();
}

/* The last two processes only make the ids. Rank 1, of the first block, never comes. */
static void join_by_ids_of_other_processes(void)
{
	ncclUniqueId ids[2];

	if (rank >= 6)
		CALL(ncclGetUniqueId(&board->of[rank].id));
	pause_at(rank >= 6 || rank == 1 ? 2 : 1);
	for (int i = 0; i < 2; i++)
		ids[i] = board->of[6 + i].id;
	CALL(ncclCommInitRankScalable(&comm, 6, rank, 2, ids, NULL));
}

Test(start, tells_of_the_exit_of_one_root_when_another_has_replied)
{
	lan_open_with(1);
	ranks_start(8, join_by_ids_of_other_processes);
	ranks_await(1);
	ranks_release(1);
	COUNTERS_AWAIT(rank_is_traced_awaiting(0, 1) && rank_is_traced_awaiting(2, 1));
	rank_kill(6);
	for (int number = 0; number < 6; number += number ? 1 : 2)
		RANK_FAILS_WITH(number, number < 3 ? "made the unique id is not there" : "exited");
}

static void report_setup_msgs(void)
{
	join();
	all_reduce(comm, 2);
	board->of[rank].figure = setup_msgs_sent();
	CALL(ncclCommDestroy(comm));
}

static uint64_t most_setup_msgs(int count)
{
	ranks_start(count, report_setup_msgs);
	ranks_finish();
	return largest_figure();
}

Test(start, takes_no_more_further_messages_for_a_rank_with_each_doubling_of_the_ranks)
{
	uint64_t at_8, at_16;

	lan_open_with(1);
	at_8 = most_setup_msgs(8);
	at_16 = most_setup_msgs(16);
	cr_assert_gt(at_16, at_8);
	cr_assert_leq(most_setup_msgs(32) - at_16, at_16 - at_8);
}
