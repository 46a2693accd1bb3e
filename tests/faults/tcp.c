/* Real faults under a TCP stream between two hosts. */
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "net/wire/handshake.h"
#include "tests/faults/lan.h"
#include "tests/support/resets.h"

static struct job job;

static int failovers(void)
{
	return counters_of(SELF, SENDERS).failovers;
}

/* Worker lanes are dialled on first use, and again after the control lane has been replaced. */
static void await_all_lanes(int workers)
{
	JOB_UNTIL(&job, lanes_on(SELF, SENDERS, "tcp").up == 1 + workers);
}

static void start_job(int interfaces, int workers)
{
	char text[16];

	snprintf(text, sizeof(text), "%d", workers);
	setenv("WEFT_TCP_THREADS", text, 1);
	setenv("WEFT_STALL_MS", "400", 0);
	setenv("WEFT_MULTIPATH_LANES", "0", 1); /* These tests count lanes. */
	lan_open_with(interfaces);
	lan_start(&job, NULL);
	await_all_lanes(workers);
}

static void check_resets(int workers)
{
	start_job(1, workers);
	for (int i = 0; i < 20; i++) {
		int before = failovers(), sockets = reset_connections();

		JOB_UNTIL(&job, failovers() > before);
		job_move(&job, 4 * MIB);
		JOB_UNTIL(&job, WARNINGS_WITH("from eth0 to 10.9.0.2", "firewall", "NAT"));
		MUST(warning_count() <= sockets);
		capture_clear();
	}
	JOB_UNTIL(&job, lanes_on(SELF, SENDERS, "tcp/eth0").used == 1 + workers);
	job_end(&job);
	cr_assert_eq(lanes_on(SELF, SENDERS, "").count, 1 + workers);
}

Test(resets, of_the_only_socket)
{
	check_resets(0);
}

Test(resets, of_the_worker_lanes_too)
{
	check_resets(2);
}

/*
 * The firewall resets the sockets that exist, and refuses the next dial that reaches it as if the
 * peer had exited. Each round, the near host dials from a new
 * range of ports, which is how the firewall tells old sockets from new ones.
 */
Test(resets, by_a_firewall_at_either_end)
{
	const int first_port = 61000, ports_per_round = 500; /* above the default range */

	setenv("WEFT_PORT_RANGE", "7000", 1);
	start_job(1, 2);
	for (int round = 0; round < 6; round++) {
		int before = lanes_numbered(SELF, SENDERS, WEFT_CTRL_LANE).failovers;
		enum place place = round % 2 ? FAR : NEAR;
		int from = first_port + round * ports_per_round;

		lan_shell(&job, NEAR, "echo %d %d >/proc/sys/net/ipv4/ip_local_port_range", from,
			  from + ports_per_round - 1);
		lan_shell(&job, place,
			  "echo 'table ip t { chain c { type filter hook input priority 0; "
			  "tcp flags & rst == 0 tcp %s 7001-%d reject with tcp reset; "
			  "tcp flags & (syn | ack) == syn limit rate 1/day burst 1 packets "
			  "counter reject with tcp reset; }; }' | nft -f -",
			  place == NEAR ? "dport" : "sport", from - 1);
		JOB_UNTIL(&job, lanes_numbered(SELF, SENDERS, WEFT_CTRL_LANE).failovers > before);
		job_move(&job, STREAM_BYTES + 4 * MIB);
		await_all_lanes(2);
		if (place == FAR) /* there the refused dial is the sender's */
			lan_shell(&job, place, "nft list ruleset | grep -q 'counter packets 1 '");
		lan_shell(&job, place, "nft flush ruleset");
	}
	job_end(&job);
}

/* The reset comes 4 microseconds later each time, so that it hits every step of the handshake. */
Test(resets, during_set_up)
{
	struct pair pair;

	lan_open();
	setenv("NCCL_SOCKET_IFNAME", "lo", 1);
	setenv("NCCL_SOCKET_FAMILY", "AF_INET", 1);
	for (int delay = 0, resets = 0; delay < 100 || !resets; delay++) {
		char handle[HANDLE_BYTES];
		void *listen_comm, *comm;
		uint64_t reset_at;

		MUST(net_listen(newest_net(), 0, handle, &listen_comm) == OK);
		MUST(net_connect(newest_net(), 0, handle, &comm) == OK && !comm);
		reset_at = weft_now() + 4 * WEFT_USEC * (uint64_t)delay;
		while (weft_now() < reset_at)
			;
		resets += reset_connections();
		MUST(pair_try(&pair, newest_net(), 0, handle, listen_comm, 4096) == OK);
		transfer(&pair, 100, 1);
		pair_close(&pair);
	}
}

/* Each move is one warning. The first names the new path, and contains the given cause. */
static void check_move_and_return(enum place place, const char *harm, const char *cure,
				  const char *cause)
{
	start_job(2, 2);
	lan_check_interface(&job, 0);
	lan_shell(&job, place, "%s", harm);
	job_await_rails(&job, "tcp/eth1");
	JOB_UNTIL(&job, warning_count());
	MUST(WARNINGS_WITH("from eth1 to 10.9.1.2", cause));
	lan_check_interface(&job, 1);
	cr_assert_gt(lanes_on(SELF, SENDERS, "tcp/eth1").bytes, 8 * MIB);
	lan_shell(&job, place, "%s", cure);
	job_await_rails(&job, "tcp/eth0");
	lan_check_interface(&job, 0);
	cr_assert_gt(lanes_on(SELF, SENDERS, "tcp/eth0").bytes, 8 * MIB);
	JOB_UNTIL(&job, warning_count() >= 2);
	MUST(LAST_WARNING_HAS("from eth0 to 10.9.0.2"));
	job_end(&job);
	MUST(warning_count() == 2);
}

Test(link_down, at_the_sender)
{
	check_move_and_return(NEAR, "ip link set eth0 down", "ip link set eth0 up",
			      "eth0 went down");
	MUST(WARNINGS_WITH("cable"));
}

Test(link_down, that_only_the_receiver_sees)
{
	check_move_and_return(SWITCH, "ip link set f0 down", "ip link set f0 up",
			      "at the peer, eth0 went down");
}

Test(black_hole, is_left_for_another_interface)
{
	check_move_and_return(SWITCH, "ip link set f0 nomaster", "ip link set f0 master br0",
			      "acknowledged");
}

Test(black_hole, on_the_only_interface_is_waited_out)
{
	start_job(1, 0);
	lan_shell(&job, SWITCH, "ip link set f0 nomaster");
	JOB_UNTIL(&job, counters_of(SELF, SENDERS).routes[WEFT_NO_PATH] && warning_count());
	MUST(WARNINGS_WITH("300 s", "WEFT_RETRY_TIMEOUT", "10.9.0.2:"));
	lan_shell(&job, SWITCH, "ip link set f0 master br0");
	job_await_rails(&job, "tcp/eth0");
	job_move(&job, 4 * MIB);
	JOB_UNTIL(&job, warning_count() >= 2);
	job_end(&job);
	MUST(warning_count() == 2);
}

Test(black_hole, does_not_keep_a_small_send_whose_sender_has_stopped_calling)
{
	struct pair pair;
	struct peer peer;

	setenv("WEFT_STALL_MS", "400", 1);
	lan_open_with(2);
	lan_enter(FAR);
	peer_start(&peer, &(struct net){ .version = ABI_NEWEST }, "WEFT_STALL_MS=600000",
		   "recv 2x100 pause");
	lan_enter(NEAR);
	MUST(peer_try(&peer, &pair.tx, newest_net(), true, MIB) == OK);
	finish(&pair, start_send(&pair.tx, 0, 100, 0, 0), NULL, NULL);
	usleep(600000); /* so that the service thread has gone idle, and the send must wake it */
	lan_shell(NULL, SWITCH, "ip link set f0 nomaster");
	finish(&pair, start_send(&pair.tx, 0, 100, 0, 1), NULL, NULL);
	COUNTERS_AWAIT(runs_on(SELF, SENDERS, "tcp/eth1"));
	peer_await_pause(&peer);
	cr_assert_eq(peer_end(&peer, false), 0);
}

Test(fused, interfaces_carry_on_without_one_and_take_it_back)
{
	uint64_t before;

	setenv("WEFT_FUSE", "eth0,eth1", 1);
	start_job(2, 2);
	job_await_rails(&job, "tcp/eth0 tcp/eth1");
	lan_shell(&job, SWITCH, "ip link set f1 nomaster");
	job_await_rails(&job, "tcp/eth0");
	JOB_UNTIL(&job, WARNINGS_WITH("from eth0 to 10.9.0.2", "from eth1"));
	lan_check_interface(&job, 0);
	lan_shell(&job, SWITCH, "ip link set f1 master br1");
	job_await_rails(&job, "tcp/eth0 tcp/eth1");
	before = lan_bytes(1);
	JOB_UNTIL(&job, lan_bytes(1) > before + 4 * MIB);
	JOB_UNTIL(&job, warning_count() >= 2);
	job_end(&job);
	MUST(warning_count() == 2);
}

/* Take down the switch's port on one side of the interface in use, until the stream has left it. */
static void flap_interface_in_use(char side)
{
	static const char *const rails[] = { "tcp/eth0", "tcp/eth1" };
	int in_use = lanes_on(SELF, SENDERS, "tcp/eth1").up ? 1 : 0;
	char port[8];

	snprintf(port, sizeof(port), "%c%d", side, in_use);
	lan_set_link(SWITCH, port, false);
	job_await_rails(&job, rails[1 - in_use]);
	job_move(&job, MIB);
	lan_set_link(SWITCH, port, true);
}

Test(flaps, a_hundred_leave_nothing_behind)
{
	static const char sides[] = { 'n', 'f', 'f', 'n' }; /* both sides of both interfaces */
	struct resource_usage before[2];

	start_job(2, 2);
	for (int i = 0; i < 4; i++)
		flap_interface_in_use(sides[i]);
	await_all_lanes(2);
	job_move(&job, 64 * MIB); /* so that every buffer is resident */
	before[0] = resource_usage_of(getpid());
	before[1] = resource_usage_of(job.peer.pid);
	for (int i = 0; i < 100; i++)
		flap_interface_in_use(sides[i % 4]);
	job_await_no_growth(&job, before);
	job_end(&job);
}

static void set_first_link(bool up)
{
	lan_set_link(SWITCH, "n0", up);
}

Test(flaps, keep_an_interface_out_of_use_for_longer_each_time)
{
	setenv("WEFT_STALL_MS", "100", 1);
	start_job(2, 0);
	job_check_flap_damping(&job, set_first_link, "tcp/eth0", "tcp/eth1", 100);
	job_end(&job);
}

Test(retry_timeout, fails_both_ends_and_the_error_lists_what_was_tried)
{
	uint64_t lost_at;
	int status;

	setenv("WEFT_RETRY_TIMEOUT", "2", 1);
	start_job(2, 0);
	lost_at = weft_now();
	lan_shell(NULL, SWITCH, "ip link set n1 down; ip link set f0 nomaster");
	cr_assert_eq(job_await_error(&job), REMOTE_ERROR);
	cr_assert_geq(weft_now() - lost_at, 2 * WEFT_SEC);
	cr_assert_eq(counters_of(SELF, SENDERS).failed, 1);
	MUST(LAST_WARNING_HAS("2 s (WEFT_RETRY_TIMEOUT)",
			      "10.9.0.2:", "10.9.1.2:", "link that is down"));
	UNTIL(waitpid(job.peer.pid, &status, WNOHANG) > 0)
		usleep(1000);
	cr_assert(WIFEXITED(status) && WEXITSTATUS(status) == REMOTE_ERROR);
}

Test(retry_timeout, does_not_run_for_a_stopped_peer_even_after_a_reset)
{
	setenv("WEFT_RETRY_TIMEOUT", "1", 1);
	setenv("WEFT_STALL_MS", "200", 1);
	start_job(1, 2);
	kill(job.peer.pid, SIGSTOP);
	job_run(&job, 1500);
	MUST(!failovers() && !warning_count());
	MUST(reset_connections() > 0);
	job_run(&job, 2500);
	kill(job.peer.pid, SIGCONT);
	job_move(&job, 4 * MIB);
	JOB_UNTIL(&job, warning_count());
	job_end(&job);
	MUST(warning_count() == 1);
}

Test(idle, connections_are_kept_alive_and_repaired_with_no_call)
{
	int kept_alive = 0;

	start_job(1, 0);
	for (int fd = 0; fd < 64; fd++) {
		int on = 0, listening = 1, idle = 0;
		socklen_t len = sizeof(int);

		getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listening, &len);
		getsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, &len);
		getsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &idle, &len);
		if (on && !listening && idle == 15)
			kept_alive++;
	}
	cr_assert_eq(kept_alive, 1);
	usleep(500000); /* so that the service thread has gone idle, and the reset must wake it */
	MUST(reset_connections() == 1);
	COUNTERS_AWAIT(failovers() == 1 && runs_on(SELF, SENDERS, "tcp/eth0"));
	job_end(&job);
}
