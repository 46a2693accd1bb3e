/* Failover and path choice between two hosts of simulated adapters: ours are a*, the peer's b*. */
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/rdma/simulated.h"
#include "tests/support/job.h"

static struct sim_device *a[3], *b[3];
static struct job job;

static void add_hosts(int ports, bool infiniband)
{
	for (int i = 0; i < ports; i++) {
		a[i] = sim_add_device((char[]){ 'a', (char)('0' + i), '\0' }, infiniband, 1);
		b[i] = sim_add_device((char[]){ 'b', (char)('0' + i), '\0' }, infiniband, 1);
	}
	setenv("NCCL_IB_HCA", "a", 1);
	setenv("WEFT_STALL_MS", "200", 0);
}

static void start_fused(void)
{
	setenv("WEFT_FUSE", "a0,a1", 1);
	job_start(&job, "NCCL_IB_HCA=b WEFT_FUSE=b0,b1");
}

static uint64_t bytes_of(const struct sim_device *device)
{
	uint64_t bytes;

	sim_lock();
	bytes = device ? device->counts.bytes : 0;
	sim_unlock();
	return bytes;
}

/* The stream's next megabytes leave by these of our ports, a bit for each, and by no other. */
static void check_carriers(unsigned ports)
{
	uint64_t before[3];

	job_move(&job, STREAM_BYTES);
	for (int i = 0; i < 3; i++)
		before[i] = bytes_of(a[i]);
	job_move(&job, 8 * MIB);
	for (int i = 0; i < 3; i++)
		JOB_UNTIL(&job, !(ports >> i & 1) || bytes_of(a[i]) > before[i] + MIB);
	for (int i = 0; i < 3; i++)
		MUST(ports >> i & 1 || bytes_of(a[i]) < before[i] + 128 * KIB);
}

#define SET(device, field, value) (sim_lock(), (device)->ports[0].field = (value), sim_unlock())

Test(failover, goes_by_fused_lanes_then_another_port_then_tcp_and_all_the_way_back)
{
	struct lanes lanes;

	add_hosts(3, ROCE);
	start_fused();
	check_carriers(3);
	set_port(a[0], false);
	job_await(&job, 1, "failed over; now on RDMA from a1 to b1. Cause: RDMA from a0 to b0: ");
	check_carriers(2);
	set_port(a[1], false);
	job_await(&job, 1, "now on RDMA from a2 to b");
	check_carriers(4);
	set_port(a[2], false);
	job_await(&job, 1, "dropped to TCP; now on TCP from lo");
	check_carriers(0);
	for (int i = 3; i--;) {
		capture_clear();
		set_port(a[i], true);
		job_await(&job, 1, i == 2 ? "recovered; now on RDMA from a2" : "from a1 to b1");
		check_carriers(i ? 1u << i : 3);
		cr_assert_eq(capture_count(WEFT_WARN, ""), 1);
	}
	lanes = job_end(&job);
	cr_assert(bytes_by(&lanes, "tcp/lo") > 8 * MIB && bytes_by(&lanes, "ib/a2") > 16 * MIB);
}

Test(failover, pins_nothing_on_a_spare_port_until_it_is_needed)
{
	const struct sim_fabric *fabric = sim_fabric();
	int queue_pairs = 0, registrations = 0;

	add_hosts(3, INFINIBAND);
	job_start(&job, "NCCL_IB_HCA=b");
	check_carriers(1);
	sim_lock();
	for (int i = 0; i < (int)fabric->qp_slots.end; i++)
		queue_pairs += fabric->qps[i].number != 0;
	for (int i = 0; i < (int)fabric->mr_slots.end; i++)
		registrations += fabric->mrs[i].key != 0;
	sim_unlock();
	cr_assert(queue_pairs == 2 && registrations == 4, "at each end a mailbox and the buffer");
	job_end(&job);
}

Test(failover, takes_the_nearest_port_of_an_unfused_host)
{
	add_hosts(3, ROCE);
	plug(a[0], "0000:10:00.0/0000:11:00.0");
	plug(a[1], "0000:80:00.0/0000:81:00.0");
	plug(a[2], "0000:10:00.0/0000:12:00.0");
	job_start(&job, "NCCL_IB_HCA=b");
	set_port(a[0], false);
	job_await(&job, 1, "now on RDMA from a2 to b0");
	check_carriers(4);
	job_end(&job);
}

Test(failover, leaves_a_silent_port_for_two_others)
{
	add_hosts(2, INFINIBAND);
	job_start(&job, "NCCL_IB_HCA=b WEFT_STALL_MS=600000");
	SET(b[0], black_hole, true);
	job_await(&job, 1, "nothing was acknowledged for");
	job_await(&job, 1, "now on RDMA from a1 to b1");
	check_carriers(2);
	SET(b[0], black_hole, false);
	job_await(&job, 1, "recovered; now on RDMA from a0 to b0");
	check_carriers(1);
	job_end(&job);
}

Test(failover, sends_nothing_twice_when_only_acknowledgements_are_lost)
{
	setenv("SIM_SCATTER", "1", 1);
	add_hosts(2, ROCE);
	start_fused();
	for (int i = 1; i <= 3; i++) {
		SET(a[i % 2], loses_acks, true);
		job_await(&job, i, "failed over");
		SET(a[i % 2], loses_acks, false);
		job_await(&job, i, "recovered");
	}
	job_end(&job);
}

Test(failover, counts_a_piece_that_was_acknowledged_before_its_completion_could_be_seen)
{
	struct sim_device *near = sim_add_device("a", ROCE, 1), *far = sim_add_device("b", ROCE, 1);
	struct lanes lanes;
	struct pair pair;
	void *recv;
	int queue;

	connect_named(&pair, newest_net(), "a", "b", 4096);
	queue = qp_of(far)->recv_cq;
	sim_lock();
	sim_fabric()->cqs[queue].blind_polls = UINT32_MAX;
	sim_unlock();
	recv = start_recv(&pair.rx, 0, 4096, 0);
	finish(&pair, start_send(&pair.tx, 0, 3000, 0, 1), NULL, NULL);
	set_port(near, false);
	set_port(far, false);
	cr_assert_eq(finish(&pair, NULL, recv, NULL), 3000);
	cr_assert(!memcmp(pair.rx.memory, pair.tx.memory, 3000));
	transfer(&pair, 1000, 2);
	pair_close(&pair);
	lanes = closed_lanes(false);
	cr_assert(bytes_by(&lanes, "ib") == 3000 && bytes_by(&lanes, "tcp") == 1000);
}

Test(failover, follows_a_post_that_is_refused_with_a_negated_errno)
{
	add_hosts(2, ROCE);
	start_fused();
	sim_lock();
	a[1]->post_result = -EINVAL;
	sim_unlock();
	job_await(&job, 1, "a1: cannot post a write: Invalid argument");
	job_await(&job, 1, "recovered");
	check_carriers(3);
	job_end(&job);
}

Test(failover, gives_a_failed_completion_once_and_in_words)
{
	char host[65] = "", both[200];
	const char *warning;

	add_hosts(2, ROCE);
	start_fused();
	sim_lock();
	a[1]->fail_next = IBV_WC_REM_ACCESS_ERR;
	sim_unlock();
	job_await(&job, 1, "recovered");
	gethostname(host, sizeof(host) - 1);
	snprintf(both, sizeof(both), "%s, sending to %s (pid %d", host, host, job.peer.pid);
	warning = capture_last(WEFT_WARN, "failed over");
	cr_assert(strstr(warning, both) && strstr(warning, "remote access error (status 10") &&
			  strstr(warning,
				 "a1 at GID 10.0.0.3 and the peer at GID 10.0.0.4. The peer"),
		  "%s", warning);
	cr_assert_eq(capture_count(WEFT_WARN, ""), 2);
	job_end(&job);
}

Test(failover, damps_a_flapping_port)
{
	add_hosts(2, ROCE);
	start_fused();
	for (int i = 0; i < 6; i++) {
		uint64_t lost = weft_now();

		set_port(a[0], false);
		job_await(&job, i + 1, "failed over");
		set_port(a[0], true);
		job_await(&job, i + 1, "recovered");
		cr_assert_geq(weft_now() - lost, 50 * WEFT_MSEC << i);
	}
	job_end(&job);
}

Test(failover, a_hundred_times_leaves_nothing_behind)
{
	struct holdings before[2];

	setenv("WEFT_TRANSPORTS", "ib", 1);
	add_hosts(1, ROCE);
	job_start(&job, "NCCL_IB_HCA=b");
	for (int i = 1; i <= 104; i++) {
		if (i == 5) {
			before[0] = holdings_of(getpid());
			before[1] = holdings_of(job.peer.pid);
		}
		capture_clear();
		sim_raise(a[0], IBV_EVENT_PORT_ERR);
		job_await(&job, 1, "failed over; now on RDMA from a0 to b0");
		job_move(&job, MIB);
	}
	job_await_flat(&job, before);
	job_end(&job);
}

Test(retry_timeout, weft_transports_forbids_the_drop_and_the_error_lists_what_was_tried)
{
	struct lanes lanes;
	const char *error;

	setenv("WEFT_RETRY_TIMEOUT", "1", 1);
	add_hosts(3, ROCE);
	setenv("WEFT_FUSE", "a0,a1", 1);
	job_start(&job, "NCCL_IB_HCA=b WEFT_FUSE=b0,b1 WEFT_TRANSPORTS=ib");
	for (int i = 0; i < 3; i++)
		SET(b[i], network, 7);
	cr_assert_eq(job_await_error(&job), REMOTE_ERROR);
	error = capture_last(WEFT_WARN, "no path to the peer for 1 s (WEFT_RETRY_TIMEOUT)");
	cr_assert(strstr(error, "RDMA from a0 to b0: transport retry") &&
			  strstr(error, "RDMA from a1 to b1") &&
			  strstr(error, "Other ports were tried") &&
			  strstr(error, "WEFT_TRANSPORTS forbids it"),
		  "%s", capture_last(WEFT_WARN, ""));
	end_close(&job.tx);
	lanes = closed_lanes(true);
	cr_assert_eq(bytes_by(&lanes, "tcp"), 0);
	peer_end(&job.peer, true);
}

static void stop_peer(void)
{
	int status;

	sim_lock(); /* or it might be stopped with the lock */
	kill(job.peer.pid, SIGSTOP);
	MUST(waitpid(job.peer.pid, &status, WUNTRACED) == job.peer.pid);
	sim_unlock();
}

/* Meanwhile every try of the main lane fails, and after it the first spare pair too. */
Test(retry_timeout, does_not_run_for_a_stopped_peer_even_after_a_fault)
{
	setenv("WEFT_RETRY_TIMEOUT", "1", 1);
	setenv("WEFT_TRANSPORTS", "ib", 1);
	add_hosts(2, ROCE);
	a[1]->ports[0].network = b[1]->ports[0].network = 1;
	job_start(&job, "NCCL_IB_HCA=b");
	stop_peer();
	job_run(&job, 1200);
	cr_assert_eq(capture_count(WEFT_WARN, ""), 0);
	set_port(a[0], false);
	job_run(&job, 3200);
	kill(job.peer.pid, SIGCONT);
	check_carriers(2);
	job_end(&job);
}

Test(connect_timeout, does_not_run_for_a_stopped_peer)
{
	char handle[HANDLE_BYTES];
	void *comm = NULL;

	setenv("WEFT_CONNECT_TIMEOUT", "1", 1);
	add_hosts(1, ROCE);
	a[0]->ports[0].network = 1;
	job_spawn(&job, "NCCL_IB_HCA=b");
	MUST(read(job.peer.from, handle, sizeof(handle)) == sizeof(handle));
	stop_peer();
	DURING(1500)
		MUST(net_connect(newest_net(), 0, handle, &comm) == OK && !comm);
	kill(job.peer.pid, SIGCONT);
	UNTIL(comm)
		MUST(net_connect(newest_net(), 0, handle, &comm) == OK);
	peer_end(&job.peer, true);
}

/* Every InfiniBand fabric has the same prefix, so only trying tells them apart. */
Test(choice, separate_fabrics_in_different_orders)
{
	add_hosts(2, INFINIBAND);
	a[0]->ports[0].network = b[1]->ports[0].network = 1;
	start_fused();
	check_carriers(3);
	job_end(&job);
	cr_assert_eq(capture_count(WEFT_WARN, ""), 1);
	cr_assert_eq(capture_count(WEFT_WARN, "now on RDMA from a0 to b1 and RDMA from a1 to b0"),
		     1);
}

Test(choice, a_smaller_mtu_in_the_middle)
{
	add_hosts(1, ROCE);
	b[0]->ports[0].switch_mtu = 1500;
	job_start(&job, "NCCL_IB_HCA=b");
	check_carriers(1);
	cr_assert(qp_of(a[0])->attr.path_mtu == IBV_MTU_1024);
	job_end(&job);
	cr_assert_eq(capture_count(WEFT_WARN, ""), 1);
	cr_assert_eq(capture_count(WEFT_WARN, "packets of 1024 bytes get from GID"), 1);
}

/* This process is each of the three hosts in turn, with peers of all three kinds. */
static void check_mixed_job(int own)
{
	static const char *const hosts[] = { "NCCL_IB_HCA=ib", "NCCL_IB_HCA=roce",
					     "NCCL_IB_HCA=none" };
	struct job jobs[3];

	sim_add_device("ib", INFINIBAND, 1);
	sim_add_device("roce", ROCE, 1);
	setenv("NCCL_IB_HCA", strchr(hosts[own], '=') + 1, 1);
	for (int i = 0; i < 3; i++)
		job_start(&jobs[i], hosts[i]);
	for (int i = 0; i < 3; i++) {
		struct lanes lanes = job_end(&jobs[i]);

		cr_assert_eq(bytes_by(&lanes, i == own && own < 2 ? "ib" : "tcp"),
			     jobs[i].stream.bytes);
	}
	cr_assert_eq(capture_count(WEFT_WARN, "one end is InfiniBand and the other RoCE"), own < 2);
	cr_assert_eq(capture_count(WEFT_WARN, "only one end has RDMA"), own < 2);
}

Test(choice, an_infiniband_host_in_a_mixed_job)
{
	check_mixed_job(0);
}

Test(choice, a_roce_host_in_a_mixed_job)
{
	check_mixed_job(1);
}

Test(choice, a_host_without_rdma_in_a_mixed_job)
{
	check_mixed_job(2);
}
