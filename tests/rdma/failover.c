/* Failover and path choice between two hosts of simulated adapters: ours are a*, the peer's b*. */
#include <signal.h>
#include <unistd.h>

#include "net/wire/handshake.h"
#include "net/wire/msg.h"
#include "tests/rdma/simulated.h"
#include "tests/support/job.h"
#include "tests/support/resets.h"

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
	setenv("WEFT_MULTIPATH_LANES", "0", 0); /* Most tests count lanes, or their losses. */
}

/* Fuse the first two ports of each host. */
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

/* Sets of our ports. */
enum {
	NO_PORT = 0,
	A0 = 1 << 0,
	A1 = 1 << 1,
	A2 = 1 << 2
};

/* By the adapters' counts, the stream's next megabytes leave by all of these ports and no other. */
static void check_ports_in_use(unsigned ports)
{
	uint64_t before[3];

	job_move(&job, STREAM_BYTES);
	for (int i = 0; i < 3; i++)
		before[i] = bytes_of(a[i]);
	job_move(&job, 8 * MIB);
	for (int i = 0; i < 3; i++)
		if (ports & (1u << i))
			JOB_UNTIL(&job, bytes_of(a[i]) > before[i] + MIB);
	for (int i = 0; i < 3; i++)
		if (!(ports & (1u << i)))
			MUST(bytes_of(a[i]) < before[i] + 128 * KIB);
}

static void await_peer_rails(const char *rails)
{
	JOB_UNTIL(&job, runs_on(job.peer.pid, RECEIVERS, rails));
}

static int failovers_on(const char *rail)
{
	return lanes_on(SELF, SENDERS, rail).failovers;
}

/*
 * Change one of our ports, and check where the stream goes. The change must be announced by a
 * warning that has the headline and names the new path.
 */
static void check_step(int port, bool up, const char *rails, unsigned ports, const char *headline,
		       const char *path)
{
	capture_clear();
	set_port(a[port], up);
	job_await_rails(&job, rails);
	JOB_UNTIL(&job, WARNINGS_WITH(headline, path));
	check_ports_in_use(ports);
	MUST(!up || warning_count() == 1);
}

/* Whether the trace gives the sender this state. Any port that it lacks must be one of its own. */
static bool is_traced_as(bool lacks_lanes, bool off_rail)
{
	struct weft_trace_conn conn;

	newest_conn(SELF, true, &conn);
	return conn.lacks_lanes == lacks_lanes && conn.off_rail == off_rail &&
	       (conn.lost_link != 0) == lacks_lanes && conn.own_port_down == lacks_lanes;
}

/* The headlines are those that docs/failover.md tells operators to look for. */
Test(failover, goes_by_fused_lanes_then_another_port_then_tcp_and_all_the_way_back)
{
	add_hosts(3, ROCE);
	start_fused();
	check_ports_in_use(A0 | A1);
	check_step(0, false, "ib/a1", A1, "failed over; now on", "from a1 to b1");
	MUST(LAST_WARNING_HAS("Cause: ", "from a0 to b0"));
	JOB_UNTIL(&job, is_traced_as(true, false));
	/* If the backup lane is slow to make, it comes after a drop to TCP and is a recovery. */
	check_step(1, false, "ib/a2", A2, "now on", "from a2 to b");
	JOB_UNTIL(&job, is_traced_as(true, true));
	check_step(2, false, "tcp/lo", NO_PORT, "dropped to TCP; now on", "from lo");
	check_step(2, true, "ib/a2", A2, "recovered; now on", "from a2");
	check_step(1, true, "ib/a1", A1, "recovered; now on", "from a1 to b1");
	check_step(0, true, "ib/a0 ib/a1", A0 | A1, "from a0 to b0", "from a1 to b1");
	JOB_UNTIL(&job, is_traced_as(false, false));
	job_end(&job);
	cr_assert_gt(lanes_on(SELF, SENDERS, "tcp/lo").bytes, 8 * MIB);
	cr_assert_gt(lanes_on(SELF, SENDERS, "ib/a2").bytes, 16 * MIB);
}

/* With this stall time, the silent credit lane is kept for longer than the refusals take. */
Test(failover, a_firewall_is_no_exit_while_only_a_second_port_answers)
{
	enter_new_namespace();
	setenv("WEFT_STALL_MS", "60000", 1);
	add_hosts(2, ROCE);
	start_fused();
	job_shell(&job, REJECT_TCP);
	SIM_SET(a[0]->ports[0].black_hole, true);
	reset_connections();
	JOB_UNTIL(&job, lanes_numbered(SELF, SENDERS, WEFT_CTRL_LANE).retries);
	set_port(a[0], false);
	check_ports_in_use(A1);
	job_shell(&job, "nft flush ruleset");
	job_end(&job);
}

Test(failover, registers_nothing_on_a_backup_port_until_it_is_needed)
{
	const struct sim_fabric *fabric = sim_fabric();
	int queue_pairs = 0, registrations = 0;

	add_hosts(3, INFINIBAND);
	job_start(&job, "NCCL_IB_HCA=b");
	check_ports_in_use(A0);
	sim_lock();
	for (int i = 0; i < (int)fabric->qp_slots.end; i++)
		if (fabric->qps[i].number)
			queue_pairs++;
	for (int i = 0; i < (int)fabric->mr_slots.end; i++)
		if (fabric->mrs[i].key)
			registrations++;
	sim_unlock();
	cr_assert(queue_pairs == 2 && registrations == 4,
		  "at each end a control area and the buffer");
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
	job_await_rails(&job, "ib/a2");
	await_peer_rails("ib/b0");
	check_ports_in_use(A2);
	job_end(&job);
}

Test(failover, leaves_a_silent_port_for_two_others)
{
	add_hosts(2, INFINIBAND);
	job_start(&job, "NCCL_IB_HCA=b WEFT_STALL_MS=600000");
	SIM_SET(b[0]->ports[0].black_hole, true);
	job_await_rails(&job, "ib/a1");
	await_peer_rails("ib/b1");
	JOB_UNTIL(&job, WARNINGS_WITH("from a0 to b0", "acknowledged"));
	check_ports_in_use(A1);
	SIM_SET(b[0]->ports[0].black_hole, false);
	job_await_rails(&job, "ib/a0");
	await_peer_rails("ib/b0");
	check_ports_in_use(A0);
	job_end(&job);
}

Test(failover, sends_nothing_twice_when_only_acknowledgements_are_lost)
{
	setenv("SIM_SCATTER", "1", 1);
	add_hosts(2, ROCE);
	start_fused();
	for (int i = 1; i <= 3; i++) {
		const char *rail = i % 2 ? "ib/a1" : "ib/a0";
		int before = failovers_on(rail);

		SIM_SET(a[i % 2]->ports[0].loses_acks, true);
		JOB_UNTIL(&job, failovers_on(rail) > before && !lanes_on(SELF, SENDERS, rail).up);
		job_move(&job, STREAM_BYTES);
		SIM_SET(a[i % 2]->ports[0].loses_acks, false);
		job_await_rails(&job, "ib/a0 ib/a1");
	}
	job_end(&job);
}

Test(failover, counts_a_fragment_that_was_acknowledged_before_its_completion_could_be_seen)
{
	struct sim_device *near = sim_add_device("a", ROCE, 1), *far = sim_add_device("b", ROCE, 1);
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
	cr_assert_eq(lanes_on(SELF, RECEIVERS, "ib").bytes, 3000);
	cr_assert_eq(lanes_on(SELF, RECEIVERS, "tcp").bytes, 1000);
}

Test(failover, follows_a_post_that_is_refused_with_a_negated_errno)
{
	add_hosts(2, ROCE);
	start_fused();
	sim_lock();
	a[1]->post_result = -EINVAL;
	sim_unlock();
	JOB_UNTIL(&job, failovers_on("ib/a1") && WARNINGS_WITH("a1: ", "post", strerror(EINVAL)));
	job_await_rails(&job, "ib/a0 ib/a1");
	check_ports_in_use(A0 | A1);
	job_end(&job);
}

Test(failover, gives_a_failed_completion_once_and_in_words)
{
	char host[65] = "", both[200];

	add_hosts(2, ROCE);
	start_fused();
	sim_lock();
	a[1]->fail_next = IBV_WC_REM_ACCESS_ERR;
	sim_unlock();
	JOB_UNTIL(&job, failovers_on("ib/a1") && warning_count() >= 2);
	job_await_rails(&job, "ib/a0 ib/a1");
	gethostname(host, sizeof(host) - 1);
	snprintf(both, sizeof(both), "%s, sending to %s (pid %d", host, host, job.peer.pid);
	MUST(WARNINGS_WITH(both, "remote access error", "status 10", "a1 at GID 10.0.0.3",
			   "GID 10.0.0.4") == 1);
	MUST(warning_count() == 2 && failovers_on("ib") == 1);
	job_end(&job);
}

static void set_first_port(bool up)
{
	set_port(a[0], up);
}

Test(failover, damps_a_flapping_port)
{
	setenv("WEFT_STALL_MS", "100", 1);
	add_hosts(2, ROCE);
	start_fused();
	job_check_flap_damping(&job, set_first_port, "ib/a0 ib/a1", "ib/a1", 100);
	job_end(&job);
}

Test(failover, a_hundred_times_leaves_nothing_behind)
{
	struct resource_usage before[2];

	setenv("WEFT_TRANSPORTS", "ib", 1);
	add_hosts(1, ROCE);
	job_start(&job, "NCCL_IB_HCA=b");
	for (int i = 1; i <= 104; i++) {
		if (i == 5) {
			before[0] = resource_usage_of(getpid());
			before[1] = resource_usage_of(job.peer.pid);
		}
		sim_raise_event(a[0], IBV_EVENT_PORT_ERR);
		JOB_UNTIL(&job, failovers_on("ib/a0") >= i);
		job_await_rails(&job, "ib/a0");
		job_move(&job, MIB);
	}
	job_await_no_growth(&job, before);
	job_end(&job);
}

Test(retry_timeout, weft_transports_forbids_the_drop_and_the_error_lists_what_was_tried)
{
	setenv("WEFT_RETRY_TIMEOUT", "1", 1);
	add_hosts(3, ROCE);
	setenv("WEFT_FUSE", "a0,a1", 1);
	job_start(&job, "NCCL_IB_HCA=b WEFT_FUSE=b0,b1 WEFT_TRANSPORTS=ib");
	for (int i = 0; i < 3; i++)
		SIM_SET(b[i]->ports[0].network, 7);
	cr_assert_eq(job_await_error(&job), REMOTE_ERROR);
	MUST(LAST_WARNING_HAS("1 s (WEFT_RETRY_TIMEOUT)", "from a0 to b0: transport retry",
			      "from a1 to b1", "Other ports", "WEFT_TRANSPORTS"));
	cr_assert_gt(lanes_numbered(SELF, SENDERS, WEFT_BACKUP_LANE).retries +
			     counters_of(SELF, SENDERS).former_retries,
		     1);
	end_close(&job.tx);
	cr_assert_eq(lanes_on(SELF, SENDERS, "tcp").bytes, 0);
	peer_end(&job.peer, true);
}

/*
 * While the peer is stopped, every try of the primary lane fails. So does the first backup pair
 * later.
 */
Test(retry_timeout, does_not_run_for_a_stopped_peer_even_after_a_fault)
{
	setenv("WEFT_RETRY_TIMEOUT", "1", 1);
	setenv("WEFT_TRANSPORTS", "ib", 1);
	add_hosts(2, ROCE);
	a[1]->ports[0].network = b[1]->ports[0].network = 1;
	job_start(&job, "NCCL_IB_HCA=b");
	peer_stop(&job.peer);
	job_run(&job, 1200);
	MUST(!failovers_on("") && !warning_count());
	set_port(a[0], false);
	job_run(&job, 3200); /* Weft takes a peer that is silent for 3 s to have been stopped */
	kill(job.peer.pid, SIGCONT);
	check_ports_in_use(A1);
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
	peer_stop(&job.peer);
	DURING(1500) {
		MUST(net_connect(newest_net(), 0, handle, &comm) == OK && !comm);
		usleep(1000);
	}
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
	check_ports_in_use(A0 | A1);
	job_end(&job);
	MUST(warning_count() == 1 &&
	     LAST_WARNING_HAS("took another path; now on", "from a0 to b1", "from a1 to b0"));
}

Test(choice, a_smaller_mtu_in_the_middle)
{
	add_hosts(1, ROCE);
	b[0]->ports[0].switch_mtu = 1500;
	job_start(&job, "NCCL_IB_HCA=b");
	check_ports_in_use(A0);
	cr_assert(qp_of(a[0])->attr.path_mtu == IBV_MTU_1024);
	job_end(&job);
	MUST(warning_count() == 1 && LAST_WARNING_HAS("1024 bytes", "4096", "MTU"));
}

enum host_kind {
	INFINIBAND_HOST,
	ROCE_HOST,
	TCP_HOST,
	HOST_KINDS
};

/* This process is one kind of host, and sends to a peer of each kind. */
static void check_mixed_job(enum host_kind own)
{
	static const char *const settings[HOST_KINDS] = { "NCCL_IB_HCA=ib", "NCCL_IB_HCA=roce",
							  "NCCL_IB_HCA=none" };
	int warnings_of_each_kind = own == TCP_HOST ? 0 : 1;
	struct job jobs[HOST_KINDS];
	uint64_t total = 0, by_rdma;

	sim_add_device("ib", INFINIBAND, 1);
	sim_add_device("roce", ROCE, 1);
	setenv("NCCL_IB_HCA", strchr(settings[own], '=') + 1, 1);
	for (enum host_kind kind = 0; kind < HOST_KINDS; kind++) {
		const char *transport = kind == own && own != TCP_HOST ? "ib" : "tcp";

		job_start(&jobs[kind], settings[kind]);
		MUST(runs_on(SELF, NEWEST_SENDER, transport));
	}
	for (enum host_kind kind = 0; kind < HOST_KINDS; kind++) {
		job_end(&jobs[kind]);
		total += jobs[kind].stream.bytes;
	}
	by_rdma = own == TCP_HOST ? 0 : jobs[own].stream.bytes;
	cr_assert_eq(lanes_on(SELF, SENDERS, "ib").bytes, by_rdma);
	cr_assert_eq(lanes_on(SELF, SENDERS, "tcp").bytes, total - by_rdma);
	cr_assert_eq(WARNINGS_WITH("InfiniBand", "RoCE"), warnings_of_each_kind);
	cr_assert_eq(WARNINGS_WITH("only one end", "RDMA"), warnings_of_each_kind);
}

Test(choice, an_infiniband_host_in_a_mixed_job)
{
	check_mixed_job(INFINIBAND_HOST);
}

Test(choice, a_roce_host_in_a_mixed_job)
{
	check_mixed_job(ROCE_HOST);
}

Test(choice, a_host_without_rdma_in_a_mixed_job)
{
	check_mixed_job(TCP_HOST);
}
