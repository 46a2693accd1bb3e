/* What the drivers of real NICs demand of a port. driver.h stands in for them. */
#include <criterion/criterion.h>
#include <criterion/parameterized.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/module.h"
#include "net/transport.h"
#include "tests/dpdk/cable.h"

#define BURST 64 /* The frames that a port sends at once. */

static void check_that_a_slow_receiver_misses_nothing(void)
{
	drivers[1].empty_polls = 15;
	send_messages(4);
	cr_assert_eq(drivers[1].missed, 0, "%u were missed", drivers[1].missed);
}

Test(rings, that_are_small_are_not_overrun)
{
	drivers[1].max_ring = 256;
	check_that_a_slow_receiver_misses_nothing();
}

Test(rings, that_the_driver_cuts_unasked_are_not_overrun)
{
	drivers[1].hidden_ring = 256;
	check_that_a_slow_receiver_misses_nothing();
}

Test(rings, that_are_large_get_buffers_enough)
{
	drivers[0].min_ring = drivers[1].min_ring = 4096;
	send_messages(4);
}

/* Only the second port's rings are large, so a pool sized by the first port would be too small. */
Test(rings, of_every_port_count_when_they_share_a_pool)
{
	setenv("WEFT_UNPACK", "1", 1);
	setenv("WEFT_DPDK_MTU", "9000", 1);
	drivers[0].max_ring = 256;
	drivers[1].min_ring = 8192;
	send_messages(2);
}

Test(tx_prepare, is_done_once_for_each_frame_though_the_driver_takes_few_at_a_time)
{
	drivers[0].offers_csums = true;
	drivers[0].burst = drivers[1].burst = 5;
	send_messages(2);
	cr_assert_eq(drivers[0].badly_prepared + drivers[1].badly_prepared, 0);
	cr_assert_gt(drivers[0].csums_made, 2 * MESSAGE / 1500);
}

Test(tx_prepare, that_refuses_the_offload_leaves_checksums_to_the_cpu)
{
	drivers[0].offers_csums = drivers[0].refuses_csums = true;
	send_messages(2);
	cr_assert_eq(drivers[0].badly_prepared, 0);
	cr_assert(drivers[0].refused && drivers[0].refused <= BURST);
	cr_assert_eq(capture_count(WEFT_INFO, "dpdk0: the driver refuses to make checksums"), 1);
	MUST(!capture_count(WEFT_WARN, ""));
}

/*
 * The lane probes with frames of 9,000 bytes until the stall time ends, and then takes a smaller
 * MTU. TCP is ruled out, so that a slow machine only makes the connection wait.
 */
Test(tx_prepare, that_refuses_a_frame_drops_that_one_alone)
{
	setenv("WEFT_DPDK_MTU", "9000", 1);
	setenv("WEFT_STALL_MS", "300", 1);
	setenv("WEFT_TRANSPORTS", "dpdk", 1);
	drivers[0].offers_csums = true;
	drivers[0].max_mtu = 1500;
	send_messages(2);
	cr_assert_eq(drivers[0].badly_prepared, 0);
	cr_assert_eq(capture_count(WEFT_WARN, "dpdk0: the driver refuses a frame of 9014 bytes"),
		     1);
	MUST(driver_refusal_was_freed());
	cr_assert_gt(drivers[0].csums_made, 2 * MESSAGE / 1500);
}

/* A lane that had to take a smaller MTU would have warned. */
static void check_mtu(int mtu)
{
	char text[8];

	snprintf(text, sizeof(text), "%d", mtu);
	setenv("WEFT_DPDK_MTU", text, 1);
	send_messages(1);
	cr_assert(!capture_count(WEFT_WARN, ""), "%s", capture_last(WEFT_WARN, ""));
}

/* The least and the greatest MTU, and some that leave the driver too little of their last KiB. */
ParameterizedTestParameters(buffers, have_room_for_tags_at_any_mtu)
{
	static int mtus[] = { 576, 2048 - 18, 4096 - 37, 9216 - 18, 9600 };

	return cr_make_param_array(int, mtus, WEFT_ARRAY_SIZE(mtus));
}

/* virtio counts an Ethernet header, a tag and up to 20 bytes of its own. */
ParameterizedTest(const int *mtu, buffers, have_room_for_tags_at_any_mtu)
{
	drivers[0].buffer_framing = drivers[1].buffer_framing = 14 + 4 + 20;
	check_mtu(*mtu);
}

Test(buffers, suit_a_driver_that_has_few_sizes)
{
	drivers[0].few_buffer_sizes = drivers[1].few_buffer_sizes = true;
	check_mtu(3000);
}

Test(buffers, take_the_largest_mtu_of_a_driver_that_counts_no_crc)
{
	drivers[0].max_mtu = drivers[1].max_mtu = 8896;
	drivers[0].framing = drivers[1].framing = 14;
	check_mtu(8896);
}

static const struct weft_rail *rails[2];

static void note_rail(struct weft_rail *rail)
{
	rails[rails[0] != NULL] = rail;
}

/* The plugin has started the ports, so the module only lists them. */
Test(speed, is_a_guess_if_the_driver_gives_none)
{
	const struct weft_module *module = dlsym(dlopen(TEST_MODULE, RTLD_NOW), "weft_module");
	const struct weft_transport *transport = module->table;

	drivers[1].hides_speed = true;
	start_ports();
	transport->rail_ops->discover(NULL, &(struct weft_discovery){ .found = note_rail });
	MUST(!rails[0]->mbps_is_guess && rails[1]->mbps_is_guess && rails[1]->mbps > 0);
}
