/* Multipath on RoCE, over simulated spines that choose by a hash of the UDP port. */
#include <limits.h>

#include "net/wire/msg.h"
#include "tests/rdma/simulated.h"
#include "tests/support/job.h"

#define SPINES 4
#define SPINE_MBPS 200

static struct sim_spine *spines;
static struct job job;

static void add_spines(bool infiniband)
{
	struct sim_fabric *fabric = sim_fabric();

	sim_add_device("a", infiniband, 1);
	sim_add_device("b", infiniband, 1);
	spines = fabric->spines;
	fabric->spine_count = SPINES;
	for (int i = 0; i < SPINES; i++)
		spines[i].mbps = SPINE_MBPS;
	setenv("NCCL_IB_HCA", "a", 1);
	setenv("WEFT_STALL_MS", "200", 0);
	setenv("WEFT_TRANSPORTS", "ib", 1);
}

static void start_on_spines(bool infiniband, const char *peer_settings)
{
	char settings[128];

	add_spines(infiniband);
	snprintf(settings, sizeof(settings), "NCCL_IB_HCA=b %s", peer_settings);
	job_start(&job, settings);
}

static int spines_with(uint64_t bytes)
{
	int count = 0;

	sim_lock();
	for (int i = 0; i < SPINES; i++)
		count += spines[i].bytes >= bytes;
	sim_unlock();
	return count;
}

/* Count this process's queue pairs that are connected by the spine. */
static int lanes_by(const struct sim_spine *spine)
{
	const struct sim_fabric *fabric = sim_fabric();
	int count = 0;

	sim_lock();
	for (const struct sim_qp *qp = fabric->qps; qp < fabric->qps + fabric->qp_slots.end; qp++)
		count += qp->number && qp->pid == getpid() && qp->attr.qp_state == IBV_QPS_RTS &&
			 sim_spine_of(qp) == spine;
	sim_unlock();
	return count;
}

static void check_at_most(int lanes)
{
	for (uint64_t end = job.stream.bytes + 12 * MIB; job.stream.bytes < end;
	     job_move(&job, MIB))
		MUST(lanes_on(SELF, SENDERS, "ib").up <= lanes);
	job_end(&job);
}

static void finish_open_sends(void)
{
	while (job.stream.done < job.stream.started)
		MUST(stream_test(&job.stream) == OK);
}

Test(multipath, a_busy_connection_takes_further_spines_and_a_quiet_one_gives_them_up)
{
	setenv("WEFT_STALL_MS", "60", 1);
	start_on_spines(ROCE, "");
	JOB_UNTIL(&job, spines_with(2 * MIB) >= 3);
	finish_open_sends();
	COUNTERS_AWAIT(lanes_on(SELF, SENDERS, "ib").up == 1 &&
		       lanes_on(job.peer.pid, RECEIVERS, "ib").up == 1);
	job_end(&job);
	cr_assert_eq(lanes_on(SELF, SENDERS, "tcp").bytes, 0);
}

Test(multipath, a_connection_with_no_backlog_stays_at_one_lane)
{
	struct pair pair;

	add_spines(ROCE);
	connect_named(&pair, newest_net(), "a", "a", MIB);
	for (uint64_t end = weft_now() + 500 * WEFT_MSEC; weft_now() < end;)
		transfer(&pair, 256 * KIB, 1);
	pair_close(&pair);
	cr_assert_eq(lanes_on(SELF, SENDERS, "ib").count, 1);
}

/* The spine is so slow that it sets the rate, however busy the machine is. */
static void start_on_one_spine(void)
{
	setenv("WEFT_STALL_MS", "2000", 1);
	add_spines(ROCE);
	sim_fabric()->spine_count = 1;
	spines[0].mbps = SPINE_MBPS / 2;
	job_start(&job, "NCCL_IB_HCA=b");
}

Test(multipath, lanes_that_add_nothing_are_dismissed)
{
	start_on_one_spine();
	JOB_UNTIL(&job, LINES_WITH(WEFT_INFO, "lanes gave", "dismissed"));
	JOB_UNTIL(&job, lanes_on(SELF, SENDERS, "ib").up <=
				1 + 8 * LINES_WITH(WEFT_INFO, "lanes gave", "kept"));
	job_end(&job);
}

static bool first_lane_is_up(void)
{
	return lanes_numbered(SELF, SENDERS, WEFT_FIRST_PRIMARY_LANE).up;
}

/* A receiver writes only to the credit lane. Without ARP, no lane that is lost comes back. */
Test(multipath, lanes_that_add_nothing_are_kept_while_there_is_no_other)
{
	struct sim_device *devices;

	start_on_one_spine();
	devices = sim_fabric()->devices;
	JOB_UNTIL(&job, lanes_on(SELF, SENDERS, "ib").up > 2);
	SIM_SET(devices[0].arp_timeouts, INT_MAX);
	while (first_lane_is_up()) {
		int failovers = counters_of(SELF, SENDERS).failovers;

		SIM_SET(devices[1].fail_next, IBV_WC_RETRY_EXC_ERR);
		JOB_UNTIL(&job, counters_of(SELF, SENDERS).failovers > failovers);
	}
	job_move(&job, 16 * MIB); /* several times as long as a trial */
	finish_open_sends();
	usleep(200000); /* A dismissed lane is closed only when it is idle. */
	job_move(&job, MIB);
	SIM_SET(devices[0].arp_timeouts, 0);
	JOB_UNTIL(&job, first_lane_is_up() && LINES_WITH(WEFT_INFO, "lanes gave"));
	job_end(&job);
}

/* The stall time is so long that the slow spine does not seem silent. */
Test(multipath, lanes_leave_a_slow_spine)
{
	struct sim_spine *slow;

	setenv("WEFT_STALL_MS", "2000", 1);
	start_on_spines(ROCE, "");
	slow = sim_spine_of(qp_of(&sim_fabric()->devices[0]));
	JOB_UNTIL(&job, LINES_WITH(WEFT_INFO, "lanes gave", "kept"));
	capture_clear();
	SIM_SET(slow->mbps, SPINE_MBPS / 10);
	JOB_UNTIL(&job, !lanes_by(slow) && LINES_WITH(WEFT_INFO, "held a message up") +
						   LINES_WITH(WEFT_INFO, "is slow"));
	job_end(&job);
}

Test(multipath, a_lane_leaves_a_silent_spine_for_another_between_the_same_ports)
{
	struct sim_spine *silent;

	setenv("WEFT_MULTIPATH_LANES", "0", 1);
	start_on_spines(ROCE, "");
	silent = sim_spine_of(qp_of(&sim_fabric()->devices[0]));
	SIM_SET(silent->mbps, 0);
	job_move(&job, STREAM_BYTES + MIB);
	job_end(&job);
	cr_assert_geq(spines_with(MIB / 2), 2);
}

/* Each spine in turn drops all for a moment, as full queues do. */
Test(multipath, gives_its_lanes_up_in_a_network_that_keeps_losing_packets)
{
	start_on_spines(ROCE, "");
	JOB_UNTIL(&job, spines_with(MIB) >= 3);
	for (int turn = 0; !LINES_WITH(WEFT_INFO, "is congested"); turn++) {
		MUST(turn < 100);
		SIM_SET(spines[turn % SPINES].mbps, 0);
		job_run(&job, 120);
		SIM_SET(spines[turn % SPINES].mbps, SPINE_MBPS);
	}
	JOB_UNTIL(&job, lanes_on(SELF, SENDERS, "ib").up == 1);
	job_end(&job);
}

Test(multipath, keeps_to_the_senders_limit)
{
	setenv("WEFT_MULTIPATH_LANES", "2", 1);
	start_on_spines(ROCE, "WEFT_MULTIPATH_LANES=256");
	JOB_UNTIL(&job, lanes_on(SELF, SENDERS, "ib").up > 1);
	check_at_most(3);
}

Test(multipath, keeps_to_the_receivers_limit)
{
	start_on_spines(ROCE, "WEFT_MULTIPATH_LANES=2");
	JOB_UNTIL(&job, lanes_on(SELF, SENDERS, "ib").up > 1);
	for (int i = 0; i < 12; i++) {
		job_move(&job, MIB);
		MUST(lanes_on(job.peer.pid, RECEIVERS, "ib").up <= 3);
	}
	job_end(&job);
}

/* Its subnet manager chooses one path for two ports. */
Test(multipath, is_not_tried_on_infiniband)
{
	start_on_spines(INFINIBAND, "");
	check_at_most(1);
}
