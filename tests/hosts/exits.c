/* A rank that has gone is named by all, and one that is slow or hard to reach is waited for. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "base/addr.h"
#include "tests/hosts/ranks.h"
#include "tests/support/deadline.h"

/* Longer than any evidence of an exit takes to be believed. */
#define LONG_WAIT_US 4000000

static void expect_named_by(int number, const char *gone)
{
	RANK_FAILS_WITH(number, gone, "has exited");
	MUST_TAKE_AT_MOST(board->of[number].failed_at - board->marked_at, 5 * WEFT_SEC);
}

/* Rank 3 never makes the second call, and rank 1 makes it only after step 2. */
static void reduce_twice(void)
{
	join();
	all_reduce(comm, 2);
	pause_at(1);
	if (rank == 3 || rank == 1)
		pause_at(rank == 3 ? 3 : 2);
	all_reduce(comm, 2);
}

static void start_and_reduce_once(int rails)
{
	lan_open_with(rails);
	ranks_start(6, reduce_twice);
	ranks_await(1);
}

Test(deadline_exits, are_named_by_all_with_a_rail_dead)
{
	start_and_reduce_once(2);
	lan_shell(NULL, SWITCH, "ip link set f0 nomaster");
	ranks_release(2);
	rank_kill(3);
	for (int number = 0; number < 6; number += number == 2 ? 2 : 1)
		expect_named_by(number, "rank 3");
}

Test(deadline_exits, are_named_by_those_that_wait_for_a_slow_rank)
{
	start_and_reduce_once(1);
	ranks_release(1);
	rank_kill(3);
	for (int number = 0; number < 6; number += number == 4 ? 1 : 2)
		expect_named_by(number, "rank 3");
}

/* In a ring of three, rank 0 gets its data from rank 2 alone. */
static void reduce_unless_1(void)
{
	join();
	all_reduce(comm, 300);
	pause_at(rank == 1 ? 2 : 1);
	all_reduce(comm, 300);
}

/* Rank 1 may have finished, for all that the others can tell while rank 2 does not answer. */
Test(exits, behind_a_suspended_rank_are_warned_of_and_fail_the_job_when_it_runs)
{
	lan_open_with(1);
	setenv("NCCL_ALGO", "Ring", 1);
	setenv("NCCL_HOSTID", "one", 1); /* A connection would show the exit by itself. */
	ranks_start(3, reduce_unless_1);
	ranks_await(1);
	kill(board->of[2].pid, SIGSTOP);
	rank_kill(1);
	ranks_release(1);
	COUNTERS_AWAIT(HAS_FACTS(rank_log(0), "rank 1 on", "has exited", "suspended"));
	kill(board->of[2].pid, SIGCONT);
	RANK_FAILS_WITH(0, "rank 1", "exited");
}

static void join_unless_last(void)
{
	if (rank == board->count - 1)
		pause_at(1);
	run_small_job();
}

/* The last rank is late, so all others are still in init. */
Test(deadline_exits, are_named_by_all_during_init_with_a_rail_dead)
{
	lan_open_with(2);
	ranks_start(5, join_unless_last);
	COUNTERS_AWAIT(board->has_id && rank_is_traced_awaiting(0, 4));
	lan_shell(NULL, SWITCH, "ip link set f0 nomaster");
	rank_kill(3);
	for (int number = 0; number < 3; number++)
		expect_named_by(number, "rank 3");
}

/*
 * The others begin the all-gathers of init just after the rank has gone, and exit at their errors.
 */
Test(exits, during_init_get_no_survivor_blamed)
{
	lan_open_with(1);
	ranks_start(12, join_unless_last);
	COUNTERS_AWAIT(board->has_id && rank_is_traced_awaiting(0, 11));
	rank_kill(5);
	ranks_release(1);
	for (int number = 0; number < 12; number += number == 4 ? 2 : 1)
		RANK_FAILS_WITH(number, "rank 5 has exited");
}

static void broadcast_to_a_slow_rank(void)
{
	join();
	broadcast(comm, 0, 100, 1);
	all_reduce(comm, 2);
	if (rank == 2)
		usleep(LONG_WAIT_US);
	broadcast(comm, 0, 100, 2);
	CALL(ncclCommDestroy(comm));
}

Test(exits, of_ranks_that_have_done_their_part_fail_nobody)
{
	lan_open_with(1);
	ranks_start(6, broadcast_to_a_slow_rank);
	ranks_finish();
}

Test(exits, of_ranks_that_have_done_their_part_fail_nobody_on_their_host)
{
	lan_open_with(1);
	setenv("NCCL_HOSTID", "one", 1);
	ranks_start(6, broadcast_to_a_slow_rank);
	ranks_finish();
}

static bool is_connected(int fd)
{
	union weft_addr peer = { 0 };

	return !getpeername(fd, &peer.any, &(socklen_t){ sizeof(peer) }) &&
	       peer.any.sa_family != AF_UNIX && peer.any.sa_family != AF_NETLINK;
}

/* A wait in a collective keeps the data connections busy. One in a split leaves them idle. */
static bool waits_in_split;

/*
 * Rank 0 waits for rank 1 from step 2 to step 3. It has lost the sockets that it had after init, so
 * its probes have to dial.
 */
static void wait_with_no_link(void)
{
	ncclComm_t child = NULL;
	bool of_init[64];

	join();
	for (int fd = 0; fd < 64; fd++)
		of_init[fd] = is_connected(fd);
	pause_at(1);
	all_reduce(comm, 2);
	pause_at(2);
	for (int fd = 0; fd < 64 && !rank; fd++)
		if (of_init[fd])
			shutdown(fd, SHUT_RDWR);
	if (rank == 1)
		pause_at(3);
	if (waits_in_split)
		CALL(ncclCommSplit(comm, 0, rank, &child, NULL));
	all_reduce(comm, 2);
	CALL(ncclCommDestroy(child));
	CALL(ncclCommDestroy(comm));
}

static void run_until_waiting(void)
{
	ranks_start(2, wait_with_no_link);
	ranks_await(1);
	ranks_release(1);
	ranks_await(2);
}

static void reject_at_far_host(const char *rule)
{
	lan_shell(NULL, FAR,
		  "echo 'table ip t { chain c { type filter hook input priority 0; %s; }; }' | "
		  "nft -f -",
		  rule);
}

/* The rule must have a counter, which shows that it has been met. */
static void outlast_rejection(const char *rule)
{
	reject_at_far_host(rule);
	ranks_release(2);
	usleep(LONG_WAIT_US);
	lan_shell(NULL, FAR, "nft list ruleset | grep -q 'packets [1-9]'; nft flush ruleset");
	ranks_release(3);
	ranks_finish();
}

Test(live_rank, outlasts_refusals_while_a_connection_to_it_works)
{
	lan_open_with(1);
	run_until_waiting();
	outlast_rejection("tcp flags & (syn | ack) == syn counter reject with tcp reset");
}

Test(live_rank, outlasts_a_rail_that_refuses_beside_one_that_works)
{
	lan_open_with(2);
	run_until_waiting();
	outlast_rejection("iifname eth0 meta l4proto tcp counter reject with tcp reset");
}

/* The sockets have been idle for so long that the first keepalive goes out with the refusal. */
Test(live_rank, outlasts_refusals_while_an_idle_connection_on_another_rail_works)
{
	lan_open_with(2);
	waits_in_split = true;
	run_until_waiting();
	usleep(1500000);
	outlast_rejection("tcp flags & (syn | ack) != syn accept; iifname eth0 drop; "
			  "meta l4proto tcp counter reject with tcp reset");
}

Test(live_rank, outlasts_a_firewall_that_rejects_with_icmp)
{
	lan_open_with(1);
	run_until_waiting();
	outlast_rejection("counter reject");
}

/* The firewall resets every socket, and then refuses the first three dials. */
Test(live_rank, outlasts_a_few_refusals_with_no_connection_left)
{
	lan_open_with(1);
	run_until_waiting();
	reject_at_far_host("tcp flags & (syn | ack) == syn limit rate 1/day burst 3 packets "
			   "counter reject with tcp reset");
	lan_shell(NULL, NEAR, "ss -K -t state established >/dev/null");
	ranks_release(2);
	usleep(LONG_WAIT_US);
	lan_shell(NULL, FAR, "nft list ruleset | grep -q 'packets 3 '");
	ranks_release(3);
	ranks_finish();
}

static void reduce_three_times(void)
{
	join();
	for (int step = 1; step <= 3; step++) {
		all_reduce(comm, 2);
		pause_at(step);
	}
}

/* The job is idle while the first rail shows that it keeps refusing. Then the second fails too. */
Test(live_rank, outlasts_an_outage_beside_a_rail_that_is_known_to_refuse)
{
	lan_open_with(2);
	ranks_start(2, reduce_three_times);
	ranks_await(1);
	reject_at_far_host("iifname eth0 meta l4proto tcp reject with tcp reset");
	ranks_release(1);
	ranks_await(2);
	usleep(LONG_WAIT_US);
	lan_shell(NULL, SWITCH, "ip link set f1 nomaster");
	ranks_release(3);
	usleep(LONG_WAIT_US);
	COUNTERS_AWAIT(HAS_FACTS(rank_log(0), "no path", "10.9.0.2", "refused"));
	lan_shell(NULL, SWITCH, "ip link set f1 master br1");
	ranks_finish();
}

/*
 * The first rail resets for 200 ms and then falls silent, so the job moves to the second. That one
 * dies unnoticed, the rank exits, and the first rail heals. Its new refusals are the exit's.
 */
Test(exits, are_named_by_a_rail_that_has_briefly_refused_before)
{
	lan_open_with(2);
	ranks_start(2, reduce_three_times);
	ranks_await(1);
	lan_shell(
		NULL, FAR,
		"echo 'table ip t { set seen { type ipv4_addr; flags dynamic; }; "
		"set recent { type ipv4_addr; flags dynamic; timeout 200ms; }; "
		"chain c { type filter hook input priority 0; iifname != eth0 accept; "
		"ip saddr != @seen add @seen { ip saddr } add @recent { ip saddr }; "
		"ip saddr @recent meta l4proto tcp reject with tcp reset; drop; }; }' | nft -f -");
	lan_shell(NULL, NEAR, "ss -K -t state established >/dev/null");
	ranks_release(1);
	ranks_await(2);
	lan_shell(NULL, SWITCH, "ip link set f1 nomaster");
	rank_kill(1);
	lan_shell(NULL, FAR, "nft flush ruleset");
	usleep(LONG_WAIT_US);
	ranks_release(2);
	RANK_FAILS_WITH(0, "rank 1", "has exited");
}

/* The far host has a bridge whose address, from the near host, leads to a router that resets. */
Test(live_rank, outlasts_an_outage_in_which_someone_else_refuses_at_one_of_its_addresses)
{
	lan_open_with(2);
	setenv("NCCL_SOCKET_IFNAME", "", 1);
	lan_shell(NULL, FAR,
		  "ip link set eth1 down; ip link set eth1 name docker0 up; "
		  "ip address flush docker0; ip address add 172.17.0.1/16 dev docker0");
	lan_shell(NULL, SWITCH,
		  "ip link set f1 nomaster; ip address add 10.9.1.9/24 dev br1; "
		  "ip address add 172.17.0.1/32 dev br1");
	lan_shell(NULL, NEAR, "ip route add default via 10.9.1.9");
	run_until_waiting();
	lan_shell(NULL, SWITCH, "ip link set f0 nomaster");
	ranks_release(3);
	COUNTERS_AWAIT(HAS_FACTS(rank_log(0), "no path", "172.17.0.1", "refused"));
	lan_shell(NULL, SWITCH, "ip link set f0 master br0");
	ranks_finish();
}

static void exit_on_one_host(void)
{
	join();
	all_reduce(comm, 2);
	pause_at(1 + rank);
	all_reduce(comm, 2);
}

/* The rank's list then has an address that is not this host's, and it tells nobody. */
Test(exits, on_one_host_are_named_after_a_containers_interface_has_gone)
{
	lan_open_with(2);
	setenv("NCCL_SOCKET_IFNAME", "", 1);
	setenv("NCCL_HOSTID", "one", 1);
	lan_shell(NULL, NEAR, "ip address flush eth1; ip address add fe80::7/64 dev eth1 nodad");
	ranks_prepare(2);
	for (int number = 0; number < 2; number++)
		ranks_fork(number, exit_on_one_host);
	ranks_await(1);
	lan_shell(NULL, NEAR, "ip link delete eth1");
	rank_kill(1);
	ranks_release(1);
	RANK_FAILS_WITH(0, "rank 1", "has exited");
}

static void split_last_from_the_rest(void)
{
	ncclComm_t child;

	join();
	pause_at(rank == 2 ? 1 : 2);
	if (ncclCommSplit(comm, rank == 2, 0, &child, NULL) == ncclSuccess)
		return;
	MUST(strstr(ncclGetLastError(NULL), "has exited"));
	/* The parent stays open, as it does in a job that goes on to shrink it. */
	pause_at(3);
	_exit(EXIT_SUCCESS);
}

/* Rank 2 has sent what rank 1 needs of it, so only rank 0 misses it. */
Test(exits, in_a_split_end_it_for_those_that_have_got_as_far_as_the_child)
{
	lan_open_with(1);
	ranks_start(3, split_last_from_the_rest);
	ranks_await(1);
	ranks_release(1);
	COUNTERS_AWAIT(rank_is_traced_awaiting(2, 0));
	rank_kill(2);
	ranks_release(2);
	rank_await(0, 3);
	rank_await(1, 3);
}

static void split_with_a_late_rank(void)
{
	ncclComm_t child;

	join();
	if (rank == 2)
		pause_at(1);
	CALL(ncclCommSplit(comm, 0, rank, &child, NULL));
	all_reduce(child, 2);
	CALL(ncclCommDestroy(child));
	CALL(ncclCommDestroy(comm));
}

Test(slow_rank, is_waited_for_in_a_split_and_named_after_ten_seconds)
{
	lan_open_with(1);
	set_timeouts("5");
	ranks_start(5, split_with_a_late_rank);
	for (int number = 0; number < 5; number += number == 1 ? 2 : 1)
		COUNTERS_AWAIT(HAS_FACTS(rank_log(number), "a split", "for rank 2"));
	ranks_release(1);
	ranks_finish();
}

/* The parent loses its last rank, and then its first. Rank 1 is late for and after each shrink. */
static void shrink_twice_with_a_late_rank(void)
{
	join();
	for (int out = board->count - 1; out >= 0; out -= board->count - 1) {
		ncclComm_t child;

		if (rank == out)
			continue;
		if (rank == 1)
			usleep(LONG_WAIT_US);
		CALL(ncclCommShrink(comm, &out, 1, &child, NULL, NCCL_SHRINK_DEFAULT));
		if (rank == 1)
			usleep(LONG_WAIT_US / 2);
		all_reduce(child, 2);
		CALL(ncclCommDestroy(child));
	}
	CALL(ncclCommDestroy(comm));
}

Test(slow_rank, is_waited_for_in_two_shrinks_of_one_parent_and_after_each)
{
	lan_open_with(1);
	set_timeouts("2");
	ranks_start(5, shrink_twice_with_a_late_rank);
	ranks_finish();
}

static void shrink_after_an_exit(void)
{
	uint32_t word = 0;
	ncclComm_t child;

	join();
	all_reduce(comm, 2);
	pause_at(rank == 3 ? 2 : 1);
	MUST(ncclAllReduce(&word, &word, 1, ncclUint32, ncclSum, comm, NULL) == ncclRemoteError);
	if (rank == 1)
		usleep(LONG_WAIT_US);
	CALL(ncclCommShrink(comm, (int[]){ 3 }, 1, &child, NULL, NCCL_SHRINK_ABORT));
	CALL(ncclCommAbort(comm));
	all_reduce(child, 50000);
	CALL(ncclCommDestroy(child));
}

Test(slow_rank, is_waited_for_in_the_shrink_that_follows_an_exit)
{
	lan_open_with(1);
	ranks_start(4, shrink_after_an_exit);
	ranks_await(1);
	rank_kill(3);
	ranks_release(1);
	for (int number = 0; number < 3; number++)
		rank_finish(number);
}

static void *abort_parent(void *unused)
{
	pause_at(1);
	CALL(ncclCommAbort(comm));
	return unused;
}

static void shrink_alone(void)
{
	ncclComm_t child;
	pthread_t watchdog;
	int last = 2;

	join();
	if (rank)
		pause_at(2);
	MUST(!pthread_create(&watchdog, NULL, abort_parent, NULL));
	MUST(ncclCommShrink(comm, &last, 1, &child, NULL, 0) != ncclSuccess);
	pthread_join(watchdog, NULL);
}

Test(slow_rank, is_waited_for_in_a_shrink_only_until_the_parent_is_aborted)
{
	lan_open_with(1);
	ranks_start(3, shrink_alone);
	COUNTERS_AWAIT(board->of[0].step && rank_is_traced_awaiting(0, 1));
	ranks_release(1);
	rank_finish(0);
}
