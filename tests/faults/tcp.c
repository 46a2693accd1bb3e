/* Real faults under a TCP stream between two hosts. */
#include <netinet/tcp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/faults/lan.h"
#include "tests/support/resets.h"

static struct job job;

static void start(int interfaces, const char *threads)
{
	setenv("WEFT_STALL_MS", "400", 0);
	setenv("WEFT_TCP_THREADS", threads, 1);
	lan_open_with(interfaces);
	lan_start(&job, NULL);
	job_run(&job, 100);
}

static void check_resets(const char *threads)
{
	struct lanes lanes;

	start(1, threads);
	for (int i = 0; i < 20; i++) {
		int sockets = reset_connections();

		job_await(&job, 1, "Look for a firewall or NAT");
		job_move(&job, 4 * MIB);
		MUST(capture_count(WEFT_WARN,
				   "failed over; now on TCP from eth0 to 10.9.0.2. Cause: "));
		MUST(capture_count(WEFT_WARN, "") <= sockets);
		capture_clear();
	}
	lanes = job_end(&job);
	for (int i = 0; i < lanes.count; i++)
		cr_assert_gt(lanes.lane[i].bytes, 0);
	cr_assert_eq(lanes.count, 1 + strtol(threads, NULL, 10));
}

Test(resets, of_the_only_socket)
{
	check_resets("0");
}

Test(resets, of_the_bulk_sockets_too)
{
	check_resets("2");
}

/* For as long as the rule stands, redialling is refused as if the peer had exited. */
Test(resets, by_a_firewall_at_either_end)
{
	start(1, "2");
	for (int i = 1; i <= 6; i++) {
		lan_shell(&job, i % 2 ? NEAR : FAR,
			  "echo \"table ip t { chain c { type filter hook input priority 0; "
			  "tcp flags & rst == 0 reject with tcp reset; }; }\" | nft -f -; "
			  "sleep 0.03; nft flush ruleset");
		job_await(&job, i, "failed over");
		job_move(&job, 4 * MIB);
	}
	job_end(&job);
}

Test(resets, during_set_up)
{
	struct pair pair;

	lan_open();
	setenv("NCCL_SOCKET_IFNAME", "lo", 1);
	setenv("NCCL_SOCKET_FAMILY", "AF_INET", 1);
	for (int delay = 0, resets = 0; delay < 100 || !resets; delay++) {
		char handle[HANDLE_BYTES];
		void *listen_comm, *comm;

		MUST(net_listen(newest_net(), 0, handle, &listen_comm) == OK);
		MUST(net_connect(newest_net(), 0, handle, &comm) == OK && !comm);
		for (uint64_t until = weft_now() + 4 * WEFT_USEC * (uint64_t)delay;
		     weft_now() < until;)
			;
		resets += reset_connections();
		MUST(pair_try(&pair, newest_net(), 0, handle, listen_comm, 4096) == OK);
		transfer(&pair, 100, 1);
		pair_close(&pair);
	}
}

static void check_move_and_return(enum place place, const char *harm, const char *cure,
				  const char *cause)
{
	struct lanes lanes;

	start(2, "2");
	lan_check_carrier(&job, 0);
	lan_shell(&job, place, "%s", harm);
	cr_assert(
		strstr(job_await(&job, 1, "failed over; now on TCP from eth1 to 10.9.1.2"), cause),
		"%s", capture_last(WEFT_WARN, ""));
	lan_check_carrier(&job, 1);
	lan_shell(&job, place, "%s", cure);
	job_await(&job, 1, "recovered; now on TCP from eth0 to 10.9.0.2");
	lan_check_carrier(&job, 0);
	lanes = job_end(&job);
	cr_assert(bytes_by(&lanes, "tcp/eth0") > 16 * MIB &&
		  bytes_by(&lanes, "tcp/eth1") > 8 * MIB);
	cr_assert_eq(capture_count(WEFT_WARN, ""), 2);
}

Test(link_down, at_the_sender)
{
	check_move_and_return(NEAR, "ip link set eth0 down", "ip link set eth0 up",
			      "eth0 went down. Check its cable");
}

Test(link_down, that_only_the_receiver_sees)
{
	check_move_and_return(SWITCH, "ip link set f0 down", "ip link set f0 up",
			      "at the peer, eth0 went down");
}

Test(black_hole, is_left_for_another_interface)
{
	check_move_and_return(SWITCH, "ip link set f0 nomaster", "ip link set f0 master br0",
			      "nothing was acknowledged for");
}

Test(black_hole, on_the_only_interface_is_waited_out)
{
	start(1, "0");
	lan_shell(&job, SWITCH, "ip link set f0 nomaster");
	cr_assert(strstr(job_await(&job, 1, "no path to the peer; trying for up to 300 s"),
			 "10.9.0.2:"));
	lan_shell(&job, SWITCH, "ip link set f0 master br0");
	job_await(&job, 1, "failed over");
	job_move(&job, 4 * MIB);
	job_end(&job);
	cr_assert_eq(capture_count(WEFT_WARN, ""), 2);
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
	usleep(600000);
	lan_shell(NULL, SWITCH, "ip link set f0 nomaster");
	finish(&pair, start_send(&pair.tx, 0, 100, 0, 1), NULL, NULL);
	UNTIL(capture_count(WEFT_WARN, "now on TCP from eth1"))
		usleep(1000);
	peer_await_pause(&peer);
	cr_assert_eq(peer_end(&peer, false), 0);
}

Test(fused, interfaces_carry_on_without_one_and_take_it_back)
{
	uint64_t before;

	setenv("WEFT_FUSE", "eth0,eth1", 1);
	start(2, "2");
	lan_shell(&job, SWITCH, "ip link set f1 nomaster");
	job_await(&job, 1, "failed over; now on TCP from eth0 to 10.9.0.2. Cause: TCP from eth1");
	lan_check_carrier(&job, 0);
	lan_shell(&job, SWITCH, "ip link set f1 master br1");
	job_await(&job, 1, "recovered");
	before = lan_bytes(1);
	JOB_UNTIL(&job, lan_bytes(1) > before + 4 * MIB);
	job_end(&job);
	cr_assert_eq(capture_count(WEFT_WARN, ""), 2);
}

Test(flaps, a_hundred_leave_nothing_behind)
{
	struct holdings before[2];
	int carrier = 0;

	start(2, "2");
	for (int i = 1; i <= 104; i++) {
		if (i == 5) {
			job_run(&job, 200);
			before[0] = holdings_of(getpid());
			before[1] = holdings_of(job.peer.pid);
		}
		carrier = strstr(capture_last(WEFT_WARN, ""), "now on TCP from eth1") != NULL;
		capture_clear();
		lan_shell(&job, SWITCH, "ip link set %c%d down", "nf"[i / 2 % 2], carrier);
		job_await(&job, 1, carrier ? "now on TCP from eth0" : "now on TCP from eth1");
		job_move(&job, MIB);
		lan_shell(&job, SWITCH, "ip link set %c%d up", "nf"[i / 2 % 2], carrier);
	}
	job_await_flat(&job, before);
	job_end(&job);
}

Test(flaps, keep_an_interface_out_of_use_for_longer_each_time)
{
	setenv("WEFT_STALL_MS", "200", 1);
	start(2, "0");
	for (int i = 0; i < 6; i++) {
		uint64_t lost = weft_now();

		lan_shell(&job, SWITCH, "ip link set n0 down");
		job_await(&job, i + 1, "failed over");
		lan_shell(&job, SWITCH, "ip link set n0 up");
		job_await(&job, i + 1, "recovered");
		cr_assert_geq(weft_now() - lost, 50 * WEFT_MSEC << i);
	}
	job_end(&job);
}

Test(retry_timeout, ends_both_ends_with_what_was_tried)
{
	const char *error;
	uint64_t lost;
	int status;

	setenv("WEFT_RETRY_TIMEOUT", "2", 1);
	start(2, "0");
	lost = weft_now();
	lan_shell(&job, SWITCH, "ip link set f0 nomaster; ip link set n1 down");
	cr_assert_eq(job_await_error(&job), REMOTE_ERROR);
	cr_assert_geq(weft_now() - lost, 2 * WEFT_SEC);
	error = capture_last(WEFT_WARN, "no path to the peer for 2 s (WEFT_RETRY_TIMEOUT)");
	cr_assert(strstr(error, "10.9.0.2:") && strstr(error, "10.9.1.2:") &&
			  strstr(error, "behind a link that is down"),
		  "%s", capture_last(WEFT_WARN, ""));
	UNTIL(waitpid(job.peer.pid, &status, WNOHANG) > 0)
		usleep(1000);
	cr_assert(WIFEXITED(status) && WEXITSTATUS(status) == REMOTE_ERROR);
}

Test(retry_timeout, does_not_run_for_a_stopped_peer_even_after_a_reset)
{
	setenv("WEFT_RETRY_TIMEOUT", "1", 1);
	setenv("WEFT_STALL_MS", "200", 1);
	start(1, "2");
	kill(job.peer.pid, SIGSTOP);
	job_run(&job, 1500);
	cr_assert_eq(capture_count(WEFT_WARN, ""), 0);
	MUST(reset_connections() > 0);
	job_run(&job, 2500);
	kill(job.peer.pid, SIGCONT);
	job_move(&job, 4 * MIB);
	job_end(&job);
	cr_assert_eq(capture_count(WEFT_WARN, ""), 1);
}

Test(idle, connections_are_kept_alive_and_mended_with_no_call)
{
	int kept = 0;

	start(1, "0");
	for (int fd = 0; fd < 64; fd++) {
		int on = 0, listening = 1, idle = 0;
		socklen_t len = sizeof(int);

		getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listening, &len);
		getsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, &len);
		getsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &idle, &len);
		kept += on && !listening && idle == 15;
	}
	cr_assert_eq(kept, 1);
	usleep(500000);
	MUST(reset_connections() == 1);
	UNTIL(capture_count(WEFT_WARN, "failed over"))
		usleep(1000);
	job_end(&job);
}
