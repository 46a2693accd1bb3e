/* The soak on two simulated adapters. Its connections also drop to TCP and return to RDMA. */
#include "tests/rdma/simulated.h"

#include "tests/soak/soak.h"
#include "tests/support/counters.h"

static struct sim_device *adapters[2];
static _Atomic bool faults_have_begun;
static uint64_t bytes_before_faults[2];

enum fault {
	PORT_DOWN,
	BOTH_DOWN,
	BLACK_HOLE,
	LOST_ACKS,
	FAILED_WRITE,
	RESETS,
	FAULTS
};

static void set_fault(enum fault fault, int port, bool on)
{
	for (int i = 0; i < 2; i++)
		if (fault == BOTH_DOWN || (fault == PORT_DOWN && i == port))
			set_port(adapters[i], !on);
	sim_lock();
	adapters[port]->ports[0].black_hole = on && fault == BLACK_HOLE;
	adapters[port]->ports[0].loses_acks = on && fault == LOST_ACKS;
	adapters[port]->fail_next =
		on && fault == FAILED_WRITE ? IBV_WC_RETRY_EXC_ERR : IBV_WC_SUCCESS;
	sim_unlock();
}

/* Some faults end before Weft notices them, and some have a reset of the sockets in their midst. */
static void inject_fault(uint64_t *random)
{
	enum fault fault = (enum fault)random_below(random, FAULTS);
	int port = (int)random_below(random, 2);

	if (!faults_have_begun)
		for (int i = 0; i < 2; i++)
			bytes_before_faults[i] = adapters[i]->counts.bytes;
	faults_have_begun = true;
	set_fault(fault, port, true);
	usleep((useconds_t)random_below(random, 200000));
	if (fault == RESETS || random_below(random, 4) == 0)
		soak_reset_sockets(random);
	usleep((useconds_t)random_below(random, 200000));
	set_fault(fault, port, false);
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
	static const struct soak_hooks hooks = { inject_fault, both_adapters_have_carried_data,
						 check_verbs_objects };

	adapters[0] = sim_add_device("a", ROCE, 1);
	adapters[1] = sim_add_device("b", ROCE, 1);
	setenv("WEFT_STALL_MS", "100", 1);
	soak(&hooks);
	cr_log_info("%zu and %zu MiB by the adapters", adapters[0]->counts.bytes / MIB,
		    adapters[1]->counts.bytes / MIB);
}
