/* What the drivers of real NICs ask of a port, with driver.h standing in for them. */
#include <stdlib.h>

#include "tests/dpdk/driver.h"
#include "tests/faults/lan.h"

#define MESSAGE (4 * MIB)

/* Send from the first port to the second. All of it must go by DPDK. */
static void send_messages(int count)
{
	struct lanes lanes;
	struct pair pair;

	lan_open(); /* an address serves one process of a network namespace */
	setenv("NCCL_SOCKET_IFNAME", "lo", 1);
	setenv("WEFT_DPDK_ARGS", DRIVER_EAL, 1);
	setenv("WEFT_DPDK_ADDR", "10.7.0.1/24,10.7.0.2/24", 1);
	cr_assert_eq(net_device_named(newest_net(), "dpdk1"), 1, "the ports did not start");
	pair_open_on(&pair, newest_net(), 0, 1, MESSAGE);
	for (int i = 0; i < count; i++)
		transfer(&pair, MESSAGE, (uint64_t)i);
	pair_close(&pair);
	lanes = closed_lanes(true);
	cr_assert_eq(bytes_by(&lanes, "dpdk/dpdk0"), (size_t)count * MESSAGE);
}

static void check_that_a_slow_receiver_misses_nothing(void)
{
	drivers[1].sloth = 15;
	send_messages(4);
	cr_assert_eq(drivers[1].missed, 0, "%u were missed", drivers[1].missed);
}

Test(rings, that_are_small_are_not_overrun)
{
	drivers[1].most_ring = 256;
	check_that_a_slow_receiver_misses_nothing();
}

Test(rings, that_the_driver_cuts_unasked_are_not_overrun)
{
	drivers[1].hidden_ring = 256;
	check_that_a_slow_receiver_misses_nothing();
}

Test(rings, that_are_large_get_buffers_enough)
{
	drivers[0].least_ring = drivers[1].least_ring = 4096;
	send_messages(4);
}

/* Only the second port's are large, so a pool that is sized by the first is too small. */
Test(rings, of_every_port_count_when_they_share_a_pool)
{
	setenv("WEFT_UNPACK", "1", 1);
	setenv("WEFT_DPDK_MTU", "9000", 1);
	drivers[0].most_ring = 256;
	drivers[1].least_ring = 8192;
	send_messages(2);
}
