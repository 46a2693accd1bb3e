/* Addresses that are odd, or that change while a job runs. */
#include <stdlib.h>

#include "tests/hosts/plugin_pair.h"

#define STAGE_BYTES (4 * MIB)

/* At each of two steps, move data both through the plugin and through the library. */
static void move_in_stages(void)
{
	struct end end;

	plugin_connect(&end, 0, 0, STAGE_BYTES);
	join();
	for (int step = 1; step <= 2; step++) {
		pause_at(step);
		plugin_move(&end, STAGE_BYTES, (uint64_t)step);
		broadcast(comm, 0, STAGE_BYTES, (uint64_t)step);
		all_reduce(comm, 2);
	}
	end_close(&end);
	CALL(ncclCommDestroy(comm));
}

static void run_first_stage(void)
{
	ranks_start(2, move_in_stages);
	ranks_release(1);
	ranks_await(2);
}

/* Both kinds of data must leave the near host by ethN, and next to nothing by the other one. */
static void run_last_stage_by(int number, int other)
{
	uint64_t before = lan_bytes(number), other_before = other < 0 ? 0 : lan_bytes(other);

	ranks_release(2);
	ranks_finish();
	cr_assert_geq(lan_bytes(number) - before, 2 * STAGE_BYTES);
	if (other >= 0)
		cr_assert_lt(lan_bytes(other) - other_before, STAGE_BYTES / 8);
}

/* Both interfaces are on one subnet and one switch, and routing takes the first. */
static void share_one_subnet(void)
{
	lan_open_with(2);
	lan_shell(NULL, SWITCH, "ip link set n1 master br0; ip link set f1 master br0");
	for (int place = NEAR; place <= FAR; place++)
		lan_shell(NULL, place,
			  "ip address flush eth1; ip address add 10.9.0.1%d/24 dev eth1",
			  1 + place);
	setenv("NCCL_SOCKET_IFNAME", "=eth1", 1);
}

Test(addresses, data_leaves_by_the_named_interface_though_routing_prefers_another)
{
	share_one_subnet();
	for (int place = NEAR; place <= FAR; place++)
		lan_shell(
			NULL, place,
			"cd /proc/sys/net/ipv4/conf/all; echo 1 >arp_ignore; echo 2 >arp_announce");
	run_first_stage();
	run_last_stage_by(1, 0);
}

Test(addresses, link_local_ones_keep_data_on_the_named_interface_when_both_answer_arp)
{
	share_one_subnet();
	for (int place = NEAR; place <= FAR; place++)
		lan_shell(NULL, place, "ip address add fe80::%d/64 dev eth1 nodad", 1 + place);
	run_first_stage();
	run_last_stage_by(1, 0);
}

Test(addresses, a_carrier_that_comes_after_init_is_used_when_the_first_rail_dies)
{
	lan_open_with(2);
	lan_set_link(SWITCH, "n1", false);
	run_first_stage();
	lan_set_link(SWITCH, "n1", true);
	lan_set_link(SWITCH, "n0", false);
	run_last_stage_by(1, 0);
}

Test(addresses, an_interface_that_is_added_after_init_is_told_to_the_peer)
{
	lan_open_with(1);
	run_first_stage();
	lan_add(1, 1500);
	/* Once the first rail has died neither host could call the other at a known address. */
	lan_shell(NULL, SWITCH, "sleep 3; ip link set f0 nomaster");
	run_last_stage_by(1, -1);
}

static void change_only_address_of(enum place place)
{
	lan_open_with(1);
	run_first_stage();
	lan_shell(NULL, place, "ip address flush eth0; ip address add 10.9.0.77/24 dev eth0");
	run_last_stage_by(0, -1);
}

Test(addresses, the_senders_only_one_may_change)
{
	change_only_address_of(NEAR);
}

Test(addresses, the_receivers_only_one_may_change)
{
	change_only_address_of(FAR);
}

/*
 * This is routing to the host: the uplinks have only link-local addresses, each towards a router.
 */
static void put_addresses_on_lo(void)
{
	lan_open_with(2);
	lan_shell(NULL, SWITCH,
		  "echo 1 >/proc/sys/net/ipv4/ip_forward; ip address add 10.8.0.9/32 dev lo");
	for (int place = NEAR; place <= FAR; place++) {
		lan_shell(NULL, SWITCH,
			  "ip address add fe80::9/64 dev br%d nodad; "
			  "ip route add 10.8.0.%d via inet6 fe80::%d dev br%d",
			  place, 1 + place, 1 + place, place);
		lan_shell(
			NULL, place,
			"ip link delete eth%d; ip address flush eth%d; "
			"ip address add 10.8.0.%d/32 dev lo; ip address add fe80::%d/64 dev eth%d "
			"nodad; ip route add 10.8.0.0/24 via inet6 fe80::9 dev eth%d src 10.8.0.%d",
			1 - place, place, 1 + place, 1 + place, place, place, 1 + place);
	}
}

Test(addresses, a_routable_one_on_lo_serves_when_lo_is_named)
{
	put_addresses_on_lo();
	setenv("NCCL_SOCKET_IFNAME", "lo", 1);
	run_first_stage();
	run_last_stage_by(0, -1);
}

Test(addresses, a_routable_one_on_lo_serves_with_no_setting)
{
	put_addresses_on_lo();
	setenv("NCCL_SOCKET_IFNAME", "", 1); /* Unset, the tests would choose lo. */
	run_first_stage();
	run_last_stage_by(0, -1);
}
