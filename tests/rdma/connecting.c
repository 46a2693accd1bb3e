/* GIDs, ECE, and the settings that reach a queue pair. */
#include "net/wire/handshake.h"
#include "tests/rdma/simulated.h"

static struct sim_device *a, *b;

static void add_two(bool infiniband)
{
	a = sim_add_device("a", infiniband, 1);
	b = sim_add_device("b", infiniband, 1);
}

static struct lane_counters primary_lane(void)
{
	return lanes_numbered(SELF, NEWEST_SENDER, WEFT_FIRST_PRIMARY_LANE);
}

/* Connect a to b, move data and close. attrs receives the attributes of a's and b's queue pairs. */
static void connect_and_query(struct net *net, struct ibv_qp_attr attrs[2])
{
	struct pair pair;

	connect_named(&pair, net, "a", "b", MIB);
	transfer(&pair, 100000, 1);
	attrs[0] = qp_of(a)->attr;
	attrs[1] = qp_of(b)->attr;
	pair_close(&pair);
}

static void check_gid_indices(int of_a, int of_b)
{
	struct ibv_qp_attr attrs[2];

	connect_and_query(newest_net(), attrs);
	cr_assert_eq(attrs[0].ah_attr.grh.sgid_index, of_a);
	cr_assert_eq(attrs[1].ah_attr.grh.sgid_index, of_b);
}

/* Fill a GID table like that of an mlx5 port in a container. Some entries move up by `shift`. */
static void fill_sparse_table(struct sim_device *device, int host, int shift)
{
	char link_local[32], ipv6[32], ipv4[32], second_ipv4[32];

	snprintf(link_local, sizeof(link_local), "fe80::%d", host);
	snprintf(ipv6, sizeof(ipv6), "fd57::%d", host);
	snprintf(ipv4, sizeof(ipv4), "10.1.0.%d", host);
	snprintf(second_ipv4, sizeof(second_ipv4), "10.2.0.%d", host);
	sim_clear_gids(device);
	sim_set_gid(device, 0, link_local, 2);
	sim_set_gid(device, 2, "10.9.9.9", 2);
	sim_hide_gid(device, 2);
	sim_set_gid(device, 3, "fe80::", 2);
	sim_set_gid(device, 4, "::", 2);
	sim_set_gid(device, 5 + shift, ipv6, 2);
	sim_set_gid(device, 7 + shift, ipv4, 1);
	sim_set_gid(device, 9 + shift, ipv4, 2);
	sim_set_gid(device, 12, second_ipv4, 2);
}

static void add_sparse_tables(void)
{
	add_two(ROCE);
	fill_sparse_table(a, 1, 0);
	fill_sparse_table(b, 2, 1);
}

Test(gids, roce_v2_over_ipv4_is_found_among_holes_and_unreadable_entries)
{
	add_sparse_tables();
	check_gid_indices(9, 10);
	cr_assert_eq(LINES_WITH(WEFT_INFO, "a: GID 9 10.1.0.1", "10.1.0.2", "RoCE v2", "MTU 4096",
				"IPv4"),
		     1);
}

Test(gids, the_family_is_one_that_both_ends_have)
{
	add_sparse_tables();
	for (int i = 9; i < 13; i++)
		sim_set_gid(b, i, NULL, 0);
	check_gid_indices(5, 6);
	cr_assert_eq(capture_count(WEFT_INFO, "no IPv4"), 2);
	sim_set_gid(a, 5, NULL, 0);
	check_gid_indices(0, 0);
}

#define NARROWED(name, setting, value, of_a, of_b)                                                 \
	Test(gids, name)                                                                           \
	{                                                                                          \
		setenv(setting, value, 1);                                                         \
		add_sparse_tables();                                                               \
		check_gid_indices(of_a, of_b);                                                     \
		cr_assert_eq(capture_count(WEFT_INFO, "given " setting), 2);                       \
	}

NARROWED(narrowed_by_index, "NCCL_IB_GID_INDEX", "12", 12, 12)
NARROWED(narrowed_by_family, "NCCL_IB_ADDR_FAMILY", "AF_INET6", 5, 6)
NARROWED(narrowed_by_range, "NCCL_IB_ADDR_RANGE", "10.2.0.0 / 15", 12, 12)
NARROWED(narrowed_by_version, "NCCL_IB_ROCE_VERSION_NUM", "1", 7, 8)

/*
 * Connect a to b where that path cannot work, and return the one warning. Both ends are on one
 * host, so the backup lane finds a port that reaches itself.
 */
static const char *connect_by_backup_lane(void)
{
	struct pair pair;

	capture_clear();
	connect_named(&pair, newest_net(), "a", "b", 4096);
	transfer(&pair, 1000, 1);
	pair_close(&pair);
	cr_assert_eq(lanes_numbered(SELF, NEWEST_SENDER, WEFT_BACKUP_LANE).bytes, 1000);
	MUST(warning_count() == 1);
	return capture_last(WEFT_WARN, "");
}

/*
 * The stall time limits the search for a backup lane, and sets when a failed lane is tried again.
 */
static void disable_stall_timers(void)
{
	setenv("WEFT_STALL_MS", "600000", 1);
}

/* Add two ports that each have a link-local address at index 0 and an IPv4 address at index 1. */
static void add_short_tables(void)
{
	add_two(ROCE);
	sim_clear_gids(a);
	sim_set_gid(a, 0, "fe80::1", 2);
	sim_set_gid(a, 1, "10.0.0.1", 2);
	sim_clear_gids(b);
	sim_set_gid(b, 0, "fe80::2", 2);
	sim_set_gid(b, 1, "10.0.0.2", 2);
}

Test(gids, ends_with_nothing_in_common_are_told_what_each_has)
{
	setenv("NCCL_IB_GID_INDEX", "1", 1);
	disable_stall_timers();
	add_short_tables();
	sim_set_gid(b, 1, "fd57::2", 2);
	MUST(HAS_FACTS(connect_by_backup_lane(), "here GID 1 fd57::2", "there GID 1 10.0.0.1"));
}

Test(gids, the_address_is_remembered_and_not_its_index)
{
	add_short_tables();
	check_gid_indices(1, 1);
	sim_set_gid(a, 1, "10.0.0.77", 2);
	sim_set_gid(a, 6, "10.0.0.1", 2);
	check_gid_indices(6, 1);
}

/* Raise the event on a, and wait until Weft has logged the new table, which must have the entry. */
static void announce_gid_change(const char *entry)
{
	capture_clear();
	sim_raise_event(a, IBV_EVENT_GID_CHANGE);
	UNTIL(LINES_WITH(WEFT_INFO, " a: ", entry))
		usleep(1000);
}

Test(gids, a_change_event_brings_a_better_address_into_use)
{
	add_short_tables();
	sim_set_gid(a, 1, NULL, 0);
	check_gid_indices(0, 0);
	sim_set_gid(a, 3, "10.0.0.1", 2);
	announce_gid_change("GID 3 10.0.0.1");
	check_gid_indices(3, 1);
	sim_raise_event(a, IBV_EVENT_PORT_ERR);
	UNTIL(WARNINGS_WITH(" a: ", "down"))
		usleep(1000);
}

Test(gids, in_a_pod_under_ofed_the_hosts_entries_are_skipped)
{
	setenv("SIM_DRIVER", "ofed-pod", 1);
	add_two(ROCE);
	check_gid_indices(7, 7);
	cr_assert_eq(warning_count(), 0);
}

/* An upstream kernel hides nothing. The addresses of lo are the only ones that every host has. */
Test(gids, an_address_of_this_namespace_comes_before_one_of_another)
{
	add_short_tables();
	sim_set_gid(a, 5, "127.0.0.1", 2);
	sim_set_gid(b, 6, "127.0.0.1", 2);
	check_gid_indices(5, 6);
}

Test(gids, an_entry_that_the_driver_refuses_is_blamed_on_its_namespace)
{
	setenv("NCCL_IB_GID_INDEX", "1", 1);
	disable_stall_timers();
	add_short_tables();
	b->ports[0].gids[1].state = SIM_FOREIGN; /* sysfs still shows it */
	MUST(HAS_FACTS(connect_by_backup_lane(), "GID 1 10.0.0.2", "network namespace"));
}

Test(gids, a_self_assigned_address_comes_last_and_one_on_the_peers_subnet_first)
{
	add_short_tables();
	sim_set_gid(a, 1, "169.254.7.7", 2);
	sim_set_gid(a, 2, "10.5.0.1", 2);
	sim_set_gid(a, 3, "10.0.0.1", 2);
	sim_set_gid(b, 2, "169.254.8.8", 2);
	check_gid_indices(3, 1);
	cr_assert_eq(warning_count(), 0);
}

/* Give port a `count` IPv4 addresses, from index 1 on. Only trying them can tell them apart. */
static void add_addresses(int count)
{
	char address[32];

	setenv("WEFT_STALL_MS", "200", 1);
	add_short_tables();
	for (int i = 1; i <= count; i++) {
		snprintf(address, sizeof(address), "10.%d.0.1", i);
		sim_set_gid(a, i, address, 2);
	}
}

/*
 * Port a has `dead` IPv4 addresses that reach nothing, and then one that works. Returns its index.
 */
static int connect_with_dead_addresses(struct pair *pair, int dead)
{
	add_addresses(dead + 1);
	a->ports[0].unreachable_gids = (1u << (dead + 1)) - 1; /* the link-local one too */
	connect_named(pair, newest_net(), "a", "b", MIB);
	return dead + 1;
}

static void close_and_check_primary_lane_carried(struct pair *pair, uint64_t bytes)
{
	pair_close(pair);
	cr_assert_eq(primary_lane().bytes, bytes);
	cr_assert_eq(lanes_on(SELF, NEWEST_RECEIVER, "ib/b").bytes, bytes);
	cr_assert_eq(counters_of(SELF, NEWEST_RECEIVER).bytes, bytes);
}

Test(gids, each_address_is_tried_before_any_other_port)
{
	struct pair pair;
	int good = connect_with_dead_addresses(&pair, 2);

	transfer(&pair, 5000, 1);
	cr_assert_eq(qp_of(a)->attr.ah_attr.grh.sgid_index, good);
	close_and_check_primary_lane_carried(&pair, 5000);
}

Test(gids, addresses_that_set_up_does_not_wait_for_are_tried_afterwards)
{
	struct pair pair;

	connect_with_dead_addresses(&pair, 6);
	COUNTERS_AWAIT(primary_lane().up && runs_on(SELF, NEWEST_SENDER, "ib/a"));
	transfer(&pair, 5000, 1);
	close_and_check_primary_lane_carried(&pair, 5000);
}

Test(gids, only_losing_an_address_that_is_in_use_ends_a_lane)
{
	struct pair pair;
	uint32_t first;
	int good = connect_with_dead_addresses(&pair, 1);

	first = qp_of(a)->number;
	sim_set_gid(a, 1, NULL, 0);
	announce_gid_change("GID 2 10.2.0.1");
	DURING(50)
		transfer(&pair, 5000, 1);
	cr_assert(qp_of(a)->number == first && !primary_lane().failovers && !warning_count());
	sim_set_gid(a, good, NULL, 0);
	sim_raise_event(a, IBV_EVENT_GID_CHANGE);
	COUNTERS_AWAIT(primary_lane().failovers && WARNINGS_WITH("from a to b", "address"));
}

Test(gids, a_passing_failure_does_not_leave_a_lane_on_a_worse_address)
{
	add_short_tables();
	b->arp_timeouts = 2; /* enough to fail one attempt */
	check_gid_indices(1, 1);
	cr_assert_eq(LINES_WITH(WEFT_INFO, "a: GID 0 fe80::1", "fe80::2"), 1);
}

Test(gids, a_lane_that_has_worked_waits_for_its_own_addresses)
{
	struct pair pair;

	setenv("WEFT_STALL_MS", "40", 1);
	add_short_tables();
	connect_named(&pair, newest_net(), "a", "b", MIB);
	sim_lock();
	a->ports[0].unreachable_gids = 1u << 1;
	sim_unlock();
	UNTIL(primary_lane().retries >= 6)
		transfer(&pair, 5000, 1);
	cr_assert(primary_lane().failovers == 1 && !primary_lane().up);
}

/* Pauses that doubled with each try would put the fourth round of eight pairs minutes away. */
Test(gids, pauses_grow_with_each_round_of_addresses_and_not_with_each_try)
{
	struct pair pair;

	add_addresses(7);
	a->ports[0].network = 1;
	connect_named(&pair, newest_net(), "a", "b", MIB);
	COUNTERS_AWAIT(primary_lane().retries > 3 * 8);
}

Test(gids, are_usable_where_sysfs_shows_no_types)
{
	char path[256];

	add_short_tables();
	snprintf(path, sizeof(path), "%s/sys/class/infiniband/a/ports/1/gid_attrs/types/1",
		 getenv("SIM_ROOT"));
	MUST(!remove(path));
	check_gid_indices(1, 1);
}

Test(gids, a_few_lost_arp_replies_are_tolerated_and_more_are_explained)
{
	disable_stall_timers();
	add_short_tables();
	a->arp_timeouts = b->arp_timeouts = 1;
	check_gid_indices(1, 1);
	b->arp_timeouts = 4; /* two for each pair of addresses */
	MUST(HAS_FACTS(connect_by_backup_lane(), "no route", "10.0.0.2 to GID 10.0.0.1"));
}

Test(infiniband, is_addressed_by_lid_and_ignores_the_gid_settings)
{
	struct ibv_qp_attr attrs[2];

	setenv("NCCL_IB_GID_INDEX", "3", 1);
	add_two(INFINIBAND);
	connect_and_query(newest_net(), attrs);
	cr_assert(!attrs[0].ah_attr.is_global && attrs[0].ah_attr.dlid == b->ports[0].attr.lid);
}

static void check_route(const struct sim_device *from, bool global, uint16_t dlid)
{
	struct pair pair;

	connect_named(&pair, newest_net(), "a", "b", MIB);
	transfer(&pair, 5000, 1);
	cr_assert_eq(qp_of(from)->attr.ah_attr.is_global, global);
	cr_assert_eq(qp_of(from)->attr.ah_attr.dlid, dlid);
	pair_close(&pair);
	cr_assert(lanes_on(SELF, NEWEST_RECEIVER, "ib/b").bytes == 5000 && !warning_count());
}

Test(infiniband, a_port_that_requires_a_grh_gets_one_in_both_directions)
{
	add_two(INFINIBAND);
	b->ports[0].attr.flags = IBV_QPF_GRH_REQUIRED;
	b->dmabuf = true; /* so that it has a flusher too */
	check_route(a, true, b->ports[0].attr.lid);
	check_route(b, true, a->ports[0].attr.lid);
}

static void add_routable(int index, int subnet_of_b)
{
	char address[48];

	add_two(INFINIBAND);
	sim_set_gid(a, 0, "fec0:0:0:1::a", 0);
	sim_set_gid(a, index, "fec0:0:c001:1::a", 0);
	snprintf(address, sizeof(address), "fec0:0:0:%d::b", subnet_of_b);
	sim_set_gid(b, 0, address, 0);
	snprintf(address, sizeof(address), "fec0:0:c002:%d::b", subnet_of_b);
	sim_set_gid(b, index, address, 0);
}

Test(infiniband, another_subnet_is_reached_by_flid)
{
	add_routable(1, 2);
	check_route(a, true, 0xc002);
	check_route(b, true, 0xc001);
}

Test(infiniband, the_flid_can_be_in_another_entry)
{
	setenv("NCCL_IB_ROUTABLE_FLID_GID_INDEX", "4", 1);
	add_routable(4, 2);
	check_route(a, true, 0xc002);
}

Test(infiniband, flids_are_not_used_within_a_subnet)
{
	add_routable(1, 1);
	check_route(a, false, b->ports[0].attr.lid);
}

/* The simulator enforces the order of the calls, and that the ends agree. */
static void check_ece(uint32_t of_a, uint32_t of_b, uint32_t agreed)
{
	struct pair pair;

	a->ece_options = of_a;
	b->ece_options = of_b;
	connect_named(&pair, newest_net(), "a", "b", MIB);
	transfer(&pair, 100, 1);
	cr_assert_eq(qp_of(a)->ece_in_force, agreed);
	cr_assert_eq(qp_of(b)->ece_in_force, agreed);
	pair_close(&pair);
	cr_assert_eq(warning_count(), 0);
}

Test(ece, is_agreed_if_both_ends_have_it_and_skipped_if_not)
{
	setenv("SIM_DRIVER", "mlx5", 1);
	add_two(ROCE);
	check_ece(0x1d, 0x37, 0x15);
	check_ece(0x1d, 0, 0);
	check_ece(0, 0x37, 0);
	check_ece(0, 0, 0);
	b->driver = SIM_BNXT_RE;
	check_ece(0x1d, 0, 0);
}

Test(ece, can_be_turned_off)
{
	setenv("NCCL_IB_ECE_ENABLE", "0", 1);
	add_two(ROCE);
	check_ece(0x1d, 0x37, 0);
}

Test(attributes, both_ends_take_the_smaller_mtu)
{
	struct ibv_qp_attr attrs[2];

	add_two(ROCE);
	for (int i = 0; i < 2; i++) {
		a->ports[0].attr.active_mtu = i ? IBV_MTU_1024 : IBV_MTU_4096;
		b->ports[0].attr.active_mtu = i ? IBV_MTU_4096 : IBV_MTU_1024;
		connect_and_query(newest_net(), attrs);
		cr_assert(attrs[0].path_mtu == IBV_MTU_1024 && attrs[1].path_mtu == IBV_MTU_1024);
	}
}

Test(attributes, follow_nccls_settings_ahead_of_the_communicator)
{
	static const char *const settings[][2] = { { "NCCL_IB_TC", "106" },
						   { "NCCL_IB_SL", "3" },
						   { "NCCL_IB_PKEY", "2" },
						   { "NCCL_IB_TIMEOUT", "22" },
						   { "NCCL_IB_RETRY_CNT", "5" } };
	struct net net = { .traffic_class = 40 };
	struct ibv_qp_attr attrs[2];

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(settings); i++)
		setenv(settings[i][0], settings[i][1], 1);
	add_two(ROCE);
	MUST(net_init(&net, ABI_NEWEST) == OK);
	connect_and_query(&net, attrs);
	for (int i = 0; i < 2; i++) {
		cr_assert(attrs[i].ah_attr.grh.traffic_class == 106 && attrs[i].ah_attr.sl == 3);
		cr_assert(attrs[i].pkey_index == 2 && attrs[i].timeout == 22 &&
			  attrs[i].retry_cnt == 5);
	}
}

Test(attributes, credits_can_have_a_traffic_class_of_their_own)
{
	struct ibv_qp_attr attrs[2];

	setenv("NCCL_IB_TC", "52", 1);
	setenv("NCCL_IB_FIFO_TC", "84", 1);
	add_two(ROCE);
	connect_and_query(newest_net(), attrs);
	cr_assert(attrs[0].ah_attr.grh.traffic_class == 52 &&
		  attrs[1].ah_attr.grh.traffic_class == 84);
}

static void check_communicator_class(bool infiniband)
{
	struct ibv_qp_attr attrs[2];

	add_two(infiniband);
	for (int version = 10; version <= ABI_NEWEST; version++) {
		struct net net = { .traffic_class = version };

		MUST(net_init(&net, version) == OK);
		connect_and_query(&net, attrs);
		for (int i = 0; i < 2; i++) {
			cr_assert_eq(attrs[i].ah_attr.grh.traffic_class, infiniband ? 0 : version);
			cr_assert_eq(attrs[i].ah_attr.sl, infiniband ? version : 0);
		}
	}
}

Test(attributes, the_communicators_class_is_the_class_byte_on_roce)
{
	check_communicator_class(ROCE);
}

Test(attributes, the_communicators_class_is_the_service_level_on_infiniband)
{
	check_communicator_class(INFINIBAND);
}

Test(attributes, a_partition_key_index_past_the_table_is_named)
{
	struct pair pair;

	setenv("NCCL_IB_PKEY", "0x8001", 1);
	add_two(INFINIBAND);
	connect_named(&pair, newest_net(), "a", "b", 4096);
	cr_assert_eq(counters_of(SELF, SENDERS).routes[WEFT_DROPPED_TO_TCP], 1);
	transfer(&pair, 1000, 1);
	pair_close(&pair);
	cr_assert_eq(lanes_on(SELF, RECEIVERS, "tcp").bytes, 1000);
	cr_assert_eq(counters_of(SELF, RECEIVERS).bytes, 1000);
	MUST(WARNINGS_WITH("sending to", "NCCL_IB_PKEY"));
}

static void check_relaxed(int expected)
{
	struct pair pair;
	int relaxed = 0;

	connect_named(&pair, newest_net(), "sim0", "sim1", MIB);
	for (const struct sim_mr *mr = sim_fabric()->mrs; mr < sim_fabric()->mrs + SIM_MRS; mr++)
		if (mr->key && (mr->access & IBV_ACCESS_RELAXED_ORDERING))
			relaxed++;
	cr_assert_eq(relaxed, expected);
}

Test(attributes, relaxed_ordering_is_for_data_and_not_ctrl_areas)
{
	check_relaxed(2);
}

Test(attributes, relaxed_ordering_can_be_turned_off)
{
	setenv("NCCL_IB_PCI_RELAXED_ORDERING", "0", 1);
	check_relaxed(0);
}

Test(attributes, fork_protection_is_asked_for_where_the_kernel_needs_it)
{
	sim_fabric()->fork_status = IBV_FORK_DISABLED;
	newest_net();
	cr_assert_eq(sim_fabric()->fork_status, IBV_FORK_ENABLED);
}

Test(attributes, fork_protection_is_not_asked_for_where_the_kernel_needs_none)
{
	newest_net();
	cr_assert_eq(sim_fabric()->fork_status, IBV_FORK_UNNEEDED);
}
