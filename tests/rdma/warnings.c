/* What reaches the operator when RDMA goes unused, also under NCCL's default log level. */
#include <sys/mman.h>
#include <unistd.h>

#include "net/wire/handshake.h"
#include "tests/rdma/simulated.h"

#define UNUSED "this host has RDMA adapters and uses none"

static int stderr_file;

/* Set NCCL_DEBUG to the level, and redirect standard error to a file for printed() to search. */
static void capture_stderr(const char *level)
{
	setenv("NCCL_DEBUG", level, 1);
	stderr_file = memfd_create("stderr", MFD_CLOEXEC);
	MUST(stderr_file >= 0 && dup2(stderr_file, STDERR_FILENO) >= 0);
}

static int printed(const char *text)
{
	static char all[64 * KIB];
	ssize_t len = pread(stderr_file, all, sizeof(all) - 1, 0);
	int count = 0;

	MUST(len >= 0);
	all[len] = '\0';
	for (const char *at = strstr(all, text); at; at = strstr(at + 1, text))
		count++;
	return count;
}

/* Initialise the plugin twice, as NCCL may. Returns the one warning that this must give. */
static const char *only_warning(void)
{
	struct net again = { 0 };

	capture_stderr("");
	cr_assert_eq(net_device_named(newest_net(), "lo"), 0);
	MUST(net_init(&again, 8) == OK);
	cr_assert(warning_count() == 1 && printed("WARN NET/Weft: " UNUSED) == 1);
	return capture_last(WEFT_WARN, UNUSED);
}

Test(unused, ports_that_are_down_are_one_warning_with_a_cause_and_a_cure)
{
	setenv("NCCL_IB_HCA", "b,c", 1);
	sim_add_device("a", ROCE, 1);
	sim_add_device("b", ROCE, 1)->ports[0].attr.state = IBV_PORT_DOWN;
	sim_add_device("c", ROCE, 1)->ports[0].attr.state = IBV_PORT_DOWN;
	cr_assert(HAS_FACTS(only_warning(), " b: ", "down", "cable"));
}

/* providers/efa/efa.c gives the node no type, so libibverbs/init.c gives it no transport. */
Test(unused, an_efa_is_told_which_plugin_it_needs)
{
	plug(sim_add_device("rdmap16s27", ROCE, 1), "0000:10:1b.0")->transport =
		IBV_TRANSPORT_UNSPECIFIED;
	sim_link("sys/devices/pci0000:00/0000:10:1b.0/driver", "sys/bus/pci/drivers/efa");
	cr_assert(HAS_FACTS(only_warning(), "EFA", "aws-ofi-nccl"));
}

Test(unused, a_container_is_told_which_device_node_it_lacks)
{
	setenv("NCCL_IB_HCA", "mlx5", 1);
	sim_write("sys/class/infiniband_verbs/uverbs0/ibdev", "mlx5_0");
	cr_assert(HAS_FACTS(only_warning(), "mlx5_0", "/dev/infiniband/uverbs0"));
}

Test(unused, a_list_that_names_no_adapter_is_pointed_out)
{
	setenv("NCCL_IB_HCA", "mlx5", 1);
	cr_assert(HAS_FACTS(only_warning(), "NCCL_IB_HCA", "no adapter"));
}

#define QUIET(name, setting, value)                                                                \
	Test(unused, name)                                                                         \
	{                                                                                          \
		setenv(setting, value, 1);                                                         \
		cr_assert_eq(net_device_named(newest_net(), "lo"), 0);                             \
		cr_assert_eq(warning_count(), 0);                                                  \
	}

QUIET(is_no_warning_with_nccl_ib_disable, "NCCL_IB_DISABLE", "1")
QUIET(is_no_warning_with_weft_transports, "WEFT_TRANSPORTS", "tcp")
QUIET(is_no_warning_if_every_adapter_is_excluded, "NCCL_IB_HCA", "^sim")

/* Ten connections fail over to a backup port, and then drop to TCP. */
static void fail_twice(void)
{
	struct sim_device *devices[3];
	struct pair pairs[10];

	for (int i = 0; i < 3; i++)
		devices[i] = sim_add_device((char[]){ (char)('a' + i), '\0' }, INFINIBAND, 1);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(pairs); i++)
		connect_named(&pairs[i], newest_net(), "a", "b", 4096);
	set_port(devices[0], false);
	COUNTERS_AWAIT(lanes_numbered(SELF, SENDERS, WEFT_BACKUP_LANE).up == 10 &&
		       warning_count() >= 10);
	set_port(devices[1], false);
	set_port(devices[2], false);
	COUNTERS_AWAIT(counters_of(SELF, SENDERS).routes[WEFT_DROPPED_TO_TCP] == 10 &&
		       WARNINGS_WITH("dropped to TCP") >= 10);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(pairs); i++)
		pair_close(&pairs[i]);
}

/* Weft prints three warnings of each kind, and then one more for every 10 s that have passed. */
Test(printing, a_few_of_each_kind_reach_standard_error_if_nccl_would_drop_them)
{
	uint64_t start = weft_now();
	int later;

	capture_stderr("");
	fail_twice();
	later = (int)((weft_now() - start) / (10 * WEFT_SEC));
	cr_assert(printed("dropped to TCP") >= 3 && printed("dropped to TCP") <= 3 + later);
	cr_assert_geq(printed("failed over"), WEFT_MIN(capture_count(WEFT_WARN, "failed over"), 3));
	cr_assert_leq(printed("failed over"), 3 + later);
	cr_assert_eq(printed("recovered"), 0);
}

Test(printing, nothing_reaches_standard_error_if_nccl_debug_is_set)
{
	capture_stderr("WARN");
	fail_twice();
	cr_assert_eq(printed("Weft"), 0);
}
