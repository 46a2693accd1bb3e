/* The soak on two simulated adapters. Its connections also drop to TCP and return to RDMA. */
#include "tests/rdma/simulated.h"

#include "tests/soak/soak.h"
#include "tests/support/counters.h"

#define SPINES 4
#define FULL_MBPS 100000

static struct sim_device *adapters[2];
static _Atomic bool faults_have_begun;
static uint64_t bytes_before_faults[2];

/* Every fault of an adapter begins here. */
static struct sim_device *choose_adapter(uint64_t *random)
{
	if (!faults_have_begun)
		for (int i = 0; i < 2; i++)
			bytes_before_faults[i] = adapters[i]->counts.bytes;
	faults_have_begun = true;
	return adapters[random_below(random, 2)];
}

/* Some faults end before Weft notices them, and some have a reset of the sockets in their midst. */
static void let_fault_last(uint64_t *random)
{
	soak_sleep_up_to(random, 200);
	if (random_below(random, 4) == 0)
		soak_reset_sockets(random);
	soak_sleep_up_to(random, 200);
}

static bool has_work_waiting(const struct sim_device *adapter)
{
	const struct sim_fabric *fabric = sim_fabric();
	bool waiting = false;

	sim_lock();
	for (const struct sim_qp *qp = fabric->qps; qp < fabric->qps + fabric->qp_slots.end; qp++)
		waiting |= qp->number && &fabric->devices[qp->device] == adapter &&
			   qp->executed != qp->posted;
	sim_unlock();
	return waiting;
}

static bool take_port_down(uint64_t *random)
{
	struct sim_device *adapter = choose_adapter(random);
	int failovers = lanes_on(SELF, SENDERS, "ib").failovers;
	bool hit;

	set_port(adapter, false);
	soak_sleep_up_to(random, 50);
	hit = lanes_on(SELF, SENDERS, "ib").failovers > failovers;
	let_fault_last(random);
	set_port(adapter, true);
	return hit;
}

/* With both ports down the data takes TCP, where `fault` can hit it. */
static bool with_both_ports_down(bool (*fault)(uint64_t *random), uint64_t *random)
{
	bool hit;

	choose_adapter(random);
	for (int i = 0; i < 2; i++)
		set_port(adapters[i], false);
	let_fault_last(random);
	hit = fault(random);
	for (int i = 0; i < 2; i++)
		set_port(adapters[i], true);
	return hit;
}

static bool has_dropped_to_tcp(uint64_t *random)
{
	(void)random;
	return counters_of(SELF, SENDERS).routes[WEFT_DROPPED_TO_TCP] > 0;
}

static bool take_both_ports_down(uint64_t *random)
{
	return with_both_ports_down(has_dropped_to_tcp, random);
}

static bool corrupt_tcp(uint64_t *random)
{
	return with_both_ports_down(soak_corrupt_sockets, random);
}

/* Set one of the adapter's flags that keep work from completing. */
static bool hold_work(const struct sim_device *adapter, bool *flag, uint64_t *random)
{
	bool hit;

	SIM_SET(*flag, true);
	let_fault_last(random);
	hit = has_work_waiting(adapter);
	SIM_SET(*flag, false);
	return hit;
}

static bool lose_all_packets(uint64_t *random)
{
	struct sim_device *adapter = choose_adapter(random);

	return hold_work(adapter, &adapter->ports[0].black_hole, random);
}

static bool lose_acks(uint64_t *random)
{
	struct sim_device *adapter = choose_adapter(random);

	return hold_work(adapter, &adapter->ports[0].loses_acks, random);
}

static bool fail_write(uint64_t *random)
{
	struct sim_device *adapter = choose_adapter(random);
	bool hit;

	SIM_SET(adapter->fail_next, IBV_WC_RETRY_EXC_ERR);
	let_fault_last(random);
	sim_lock();
	hit = adapter->fail_next == IBV_WC_SUCCESS;
	adapter->fail_next = IBV_WC_SUCCESS;
	sim_unlock();
	return hit;
}

/* An adapter drops a packet whose CRC is wrong, so corruption on RDMA is a loss. */
static bool corrupt_packet(uint64_t *random)
{
	struct sim_device *adapter = choose_adapter(random);
	bool hit;

	SIM_SET(adapter->loses_next, true);
	let_fault_last(random);
	sim_lock();
	hit = !adapter->loses_next;
	adapter->loses_next = false;
	sim_unlock();
	return hit;
}

static bool slow_spine(uint64_t *random)
{
	struct sim_spine *spine = &sim_fabric()->spines[random_below(random, SPINES)];
	uint64_t before;
	bool hit;

	sim_lock();
	spine->mbps = 1u << random_below(random, 8);
	before = spine->bytes;
	sim_unlock();
	let_fault_last(random);
	sim_lock();
	hit = spine->bytes > before;
	spine->mbps = FULL_MBPS;
	sim_unlock();
	return hit;
}

static bool both_adapters_have_carried_data(void)
{
	if (!faults_have_begun)
		return false;
	for (int i = 0; i < 2; i++)
		if (adapters[i]->counts.bytes <= bytes_before_faults[i] + 64 * KIB)
			return false;
	return true;
}

/* A lane that is up has a queue pair at each end. With no connection left, nothing may be held. */
static bool holds_only_open_lanes(char *text, size_t size)
{
	int lanes = lanes_on(SELF, SENDERS, "ib").up;
	struct sim_usage usage = sim_usage();

	snprintf(text, size,
		 "the process holds %zu queue pairs, %zu completion queues and %zu regions for %d "
		 "lanes",
		 usage.queue_pairs, usage.completion_queues, usage.regions, lanes);
	if (counters_of(SELF, ALL_CONNS).open == 0 && (usage.completion_queues || usage.regions))
		return false;
	return usage.queue_pairs == 2 * (size_t)lanes;
}

static void check_verbs_objects(void)
{
	char text[128];

	UNTIL_OR_SAY(holds_only_open_lanes(text, sizeof(text)), text)
		usleep(2000);
}

Test(soak, rdma)
{
	static const struct soak_hooks hooks = {
		.faults = { { "a port down", take_port_down },
			    { "both ports down", take_both_ports_down },
			    { "a black hole", lose_all_packets },
			    { "lost acknowledgements", lose_acks },
			    { "a failed write", fail_write },
			    { "resets", soak_reset_sockets },
			    { "corruption on RDMA", corrupt_packet },
			    { "corruption on TCP", corrupt_tcp },
			    { "a slow spine", slow_spine } },
		.has_covered_enough = both_adapters_have_carried_data,
		.check_resources = check_verbs_objects,
	};

	adapters[0] = sim_add_device("a", ROCE, 1);
	adapters[1] = sim_add_device("b", ROCE, 1);
	sim_fabric()->spine_count = SPINES;
	for (int i = 0; i < SPINES; i++)
		sim_fabric()->spines[i].mbps = FULL_MBPS;
	setenv("WEFT_STALL_MS", "100", 1);
	soak(&hooks);
	cr_log_info("%zu and %zu MiB by the adapters", adapters[0]->counts.bytes / MIB,
		    adapters[1]->counts.bytes / MIB);
}
