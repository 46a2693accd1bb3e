#include "tests/dpdk/cable.h"

#include <stdlib.h>

void start_ports(void)
{
	lan_open(); /* An address serves only one process of a network namespace. */
	/* A port acknowledges only while its process runs, and a busy machine must not stall it. */
	setenv("WEFT_STALL_MS", "600000", 0);
	setenv("WEFT_DPDK_QUEUES", "1", 0);
	setenv("NCCL_SOCKET_IFNAME", "lo", 1);
	setenv("WEFT_DPDK_ARGS", DRIVER_EAL, 0);
	setenv("WEFT_DPDK_ADDR", "10.7.0.1/24,10.7.0.2/24", 1);
	cr_assert_eq(net_device_named(newest_net(), "dpdk1"), 1, "the ports did not start");
}

void open_across_cable(struct pair *pair)
{
	start_ports();
	pair_open_on(pair, newest_net(), 0, 1, MESSAGE);
}

void send_messages(int count)
{
	struct lanes lanes;
	struct pair pair;

	open_across_cable(&pair);
	for (int i = 0; i < count; i++)
		transfer(&pair, MESSAGE, (uint64_t)i);
	pair_close(&pair);
	lanes = closed_lanes(true);
	cr_assert_eq(bytes_by(&lanes, "dpdk/dpdk0"), (size_t)count * MESSAGE);
	cr_assert_eq(drivers[0].bad_csums + drivers[1].bad_csums, 0);
	cr_assert_gt(drivers[1].received, (size_t)count * MESSAGE, "it did not cross the cable");
}
