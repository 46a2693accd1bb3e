/* The end of a job under stock NCCL, which closes connections alike when it aborts. */
#include <signal.h>
#include <stdlib.h>

#include "tests/hosts/plugin_pair.h"
#include "tests/support/deadline.h"

#define CONNS 6
#define LAST_SENDS 4
#define SEND_BYTES 2000 /* Such a send is reported done before it has arrived. */

static bool exits_quickly;

/* Rank 0 makes its last sends after step 1, closes, and exits. */
static void end_with_sends(void)
{
	struct end ends[CONNS];
	uint64_t start;

	for (int i = 0; i < CONNS; i++) {
		plugin_connect(&ends[i], 0, 0, SEND_BYTES);
		plugin_move(&ends[i], SEND_BYTES, 0);
	}
	pause_at(1);
	if (rank)
		pause_at(2);
	for (int i = 0; i < CONNS * LAST_SENDS; i++)
		plugin_move(&ends[i % CONNS], SEND_BYTES, (uint64_t)i);
	start = weft_now();
	for (int i = 0; i < CONNS; i++)
		end_close(&ends[i]);
	board->of[rank].figure = weft_now() - start;
	reach(3);
	if (exits_quickly)
		_exit(EXIT_SUCCESS);
}

static void start_sending_job(void)
{
	lan_open_with(1);
	setenv("NCCL_DEBUG", "", 1); /* NCCL then drops warnings, so Weft prints its notices. */
	ranks_start(2, end_with_sends);
	ranks_await(1);
}

static void close_during_outage(void)
{
	start_sending_job();
	lan_shell(NULL, SWITCH, "ip link set f0 nomaster");
	ranks_release(1);
	rank_await(0, 3);
}

static void heal_and_receive(void)
{
	lan_shell(NULL, SWITCH, "ip link set f0 master br0");
	ranks_release(2);
	ranks_finish();
}

Test(deadline_plugin_end, closing_waits_at_most_a_second_in_all)
{
	close_during_outage();
	MUST_TAKE_AT_MOST(board->of[0].figure, WEFT_SEC);
}

Test(plugin_end, a_normal_exit_goes_on_delivering_and_says_so)
{
	close_during_outage();
	COUNTERS_AWAIT(HAS_FACTS(rank_log(0), "exiting", "last messages", "WEFT_RETRY_TIMEOUT"));
	usleep(3000000);
	MUST(rank_poll(0) == RANK_RUNS);
	heal_and_receive();
}

Test(plugin_end, a_normal_exit_gives_up_at_the_retry_deadline)
{
	setenv("WEFT_RETRY_TIMEOUT", "2", 1);
	close_during_outage();
	rank_finish(0);
}

Test(plugin_end, a_normal_exit_stops_delivering_when_the_peer_has_gone)
{
	start_sending_job();
	kill(board->of[1].pid, SIGSTOP);
	ranks_release(1);
	rank_await(0, 3);
	rank_kill(1);
	rank_finish(0);
}

Test(plugin_end, after_a_quick_exit_the_kernel_delivers_through_an_outage)
{
	exits_quickly = true;
	close_during_outage();
	rank_finish(0);
	heal_and_receive();
}

Test(plugin_end, after_a_quick_exit_a_receiver_that_was_suspended_gets_everything)
{
	exits_quickly = true;
	start_sending_job();
	kill(board->of[1].pid, SIGSTOP);
	ranks_release(2);
	rank_finish(0);
	kill(board->of[1].pid, SIGCONT);
	rank_finish(1);
}

/*
 * Rank 0's send is done only when it has been acknowledged, and rank 1 exits once it has the data.
 */
static void end_with_a_large_send(void)
{
	struct end end;

	plugin_connect(&end, 0, 0, 100 * KIB);
	plugin_move(&end, 100 * KIB, 0);
	if (rank) {
		void *recv = start_recv(&end, 0, 100 * KIB, 0);

		pause_at(1);
		await_done(&end, recv, NULL);
		MUST(pattern_holds(end.memory, 100 * KIB, 1));
	} else {
		pause_at(1);
		plugin_move(&end, 100 * KIB, 1);
	}
	end_close(&end);
	reach(2);
}

/* The firewall lets TCP's own acknowledgements out, and none of the receiver's messages. */
Test(plugin_end, a_receiver_that_exits_first_tells_the_sender_what_it_has_had)
{
	setenv("WEFT_TCP_THREADS", "0", 1);
	lan_open_with(1);
	ranks_start(2, end_with_a_large_send);
	ranks_await(1);
	lan_shell(NULL, NEAR,
		  "sleep 0.2; echo 'table ip t { chain c { type filter hook input priority 0; "
		  "tcp flags & (psh | fin | rst) != 0 drop; }; }' | nft -f -");
	ranks_release(1);
	rank_await(1, 2);
	/* The sender's keepalives meanwhile reach a socket that has been shut down. */
	usleep(400000);
	lan_shell(NULL, NEAR, "nft flush ruleset");
	ranks_finish();
}

/* Damage every frame and handshake that a host sends. TCP's header has 32 bytes, with timestamps.
 */
static void damage_all_from(enum place place)
{
	lan_shell(NULL, place,
		  "echo 'table ip t { chain c { type filter hook output priority 0; "
		  "tcp flags & psh != 0 @th,%d,16 set 0xa5a5; }; }' | nft -f -",
		  8 * (32 + 4));
}

Test(plugin_end, a_receiver_whose_last_words_are_damaged_does_not_fail_the_sender)
{
	setenv("WEFT_TCP_THREADS", "0", 1);
	lan_open_with(1);
	ranks_start(2, end_with_a_large_send);
	ranks_await(1);
	usleep(200000); /* The credit must pass. */
	damage_all_from(FAR);
	ranks_release(1);
	ranks_finish();
}

/* Rank 0's connect returns into an outage, and it has nothing to send. */
static void end_with_a_connect(void)
{
	struct net *net = newest_net();
	void *listen_comm, *made = NULL;

	if (rank) {
		MUST(net_listen(net, 0, board->of[1].handle, &listen_comm) == OK);
		pause_at(1);
		pause_at(3);
		UNTIL(made)
			MUST(net_accept(net, listen_comm, &made) == OK);
		return;
	}
	pause_at(1);
	MUST(net_connect(net, 0, board->of[1].handle, &made) == OK && !made);
	COUNTERS_AWAIT(lanes_on(SELF, SENDERS, "tcp").up);
	pause_at(2);
	UNTIL(made)
		MUST(net_connect(net, 0, board->of[1].handle, &made) == OK);
	MUST(net_close(net, CLOSE_SEND, made) == OK);
	reach(3);
}

Test(plugin_end, a_connect_that_was_reported_done_can_be_accepted_after_the_exit)
{
	lan_open_with(2);
	ranks_start(2, end_with_a_connect);
	ranks_await(1);
	ranks_release(1);
	rank_await(0, 2);
	lan_shell(NULL, SWITCH, "ip link set f0 nomaster");
	ranks_release(2);
	rank_finish(0);
	ranks_release(3);
	rank_finish(1);
}

Test(plugin_end, a_connect_whose_rtu_is_damaged_can_be_accepted_after_the_exit)
{
	lan_open_with(1);
	ranks_start(2, end_with_a_connect);
	ranks_await(1);
	ranks_release(1);
	rank_await(0, 2);
	/* While the receiver is stopped, its kernel acknowledges the RTU and nobody checks it. */
	kill(board->of[1].pid, SIGSTOP);
	damage_all_from(NEAR);
	ranks_release(2);
	rank_finish(0);
	kill(board->of[1].pid, SIGCONT);
	ranks_release(3);
	rank_finish(1);
}
