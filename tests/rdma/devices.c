/* Speeds, names, PCI paths and fusion. */
#include "net/wire/handshake.h"
#include "tests/rdma/simulated.h"

static uint64_t bytes_of_primary_lane(enum which_conns which, int index)
{
	return lanes_numbered(SELF, which, WEFT_FIRST_PRIMARY_LANE + index).bytes;
}

Test(devices, every_width_and_rate_has_its_speed)
{
	/* Each entry is the code that verbs gives, and its number of links or its Mbit/s. */
	static const int widths[][2] = { { 1, 1 }, { 16, 2 }, { 2, 4 }, { 4, 8 }, { 8, 12 } };
	static const int rates[][2] = {
		{ 1, 2500 },   { 2, 5000 },   { 4, 10000 },  { 8, 10000 },
		{ 16, 14000 }, { 32, 25000 }, { 64, 50000 }, { 128, 100000 }
	};
	char name[16];

	for (int i = 0; i < 40; i++) {
		struct ibv_port_attr *port;

		snprintf(name, sizeof(name), "d%d", i);
		port = &sim_add_device(name, INFINIBAND, 1)->ports[0].attr;
		port->active_width = (uint8_t)widths[i / 8][0];
		port->active_speed = (uint8_t)rates[i % 8][0];
	}
	/* Verbs reports XDR as NDR. */
	sim_add_device("xdr", INFINIBAND, 1)->ports[0].attr.active_speed = 128;
	sim_write("sys/class/infiniband/xdr/ports/1/rate", "800 Gb/sec (4X XDR)");
	sim_add_device("sdr", INFINIBAND, 1);
	sim_write("sys/class/infiniband/sdr/ports/1/rate", "2.5 Gb/sec (1X SDR)");
	for (int i = 0; i < 40; i++) {
		snprintf(name, sizeof(name), "d%d", i);
		MUST(props_of(newest_net(), name).speed == widths[i / 8][1] * rates[i % 8][1]);
	}
	cr_assert_eq(props_of(newest_net(), "xdr").speed, 800000);
	cr_assert_eq(props_of(newest_net(), "sdr").speed, 2500);
}

Test(devices, order_and_names_do_not_depend_on_probing)
{
	static const char *const expected[] = { "mlx4_0:2", "mlx5_2", "mlx5_10" };

	sim_add_device("mlx5_10", ROCE, 1);
	sim_add_device("mlx4_0", ROCE, 2)->ports[0].attr.state = IBV_PORT_DOWN;
	sim_add_device("mlx5_2", ROCE, 1);
	sim_add_device("mlx5_3", INFINIBAND, 1)->ports[0].attr.state = IBV_PORT_INIT;
	cr_assert_eq(net_devices(newest_net()), 3);
	for (int i = 0; i < 3; i++)
		cr_assert_eq(net_device_named(newest_net(), expected[i]), i);
	cr_assert_eq(LINES_WITH(WEFT_INFO, "mlx4_0:1:", "down"), 1);
	cr_assert_eq(LINES_WITH(WEFT_INFO, "mlx5_3:", "subnet manager"), 1);
}

static void check_order(const char *const expected[4])
{
	plug(sim_add_device("mlx5_0", ROCE, 1), "0000:a0:00.0");
	sim_add_device("a_virtual", ROCE, 1);
	plug(sim_add_device("mlx5_1", ROCE, 1), "0001:0c:00.0");
	plug(sim_add_device("mlx5_2", ROCE, 1), "0000:9b:00.1");
	for (int i = 0; i < 4; i++)
		cr_assert_eq(net_device_named(newest_net(), expected[i]), i);
}

/* NCCL matches its own table's devices to ours (2.30.7, net_ib/init.cc, ncclIbCompareDevs). */
Test(devices, are_numbered_by_pci_address_as_nccls_are)
{
	check_order((const char *[]){ "mlx5_2", "mlx5_0", "mlx5_1", "a_virtual" });
}

Test(devices, are_not_sorted_by_pci_address_if_nccl_ib_device_pci_order_is_off)
{
	setenv("NCCL_IB_DEVICE_PCI_ORDER", "0", 1);
	check_order((const char *[]){ "mlx5_0", "a_virtual", "mlx5_1", "mlx5_2" });
}

static void add_bond(const char *name, const char *interface, const char *speed)
{
	char path[128];

	snprintf(path, sizeof(path), "sys/class/infiniband/%s/ports/1/gid_attrs/ndevs/%d", name,
		 sim_add_device(name, ROCE, 1)->ports[0].address_index);
	sim_write(path, interface);
	snprintf(path, sizeof(path), "sys/class/net/%.5s/bonding/slaves", interface);
	sim_write(path, "eth0 eth1");
	snprintf(path, sizeof(path), "sys/class/net/%.5s/speed", interface);
	sim_write(path, speed);
}

static void check_even_lanes(const char *from, const char *to, int count)
{
	struct pair pair;

	connect_named(&pair, newest_net(), from, to, 4 * MIB);
	transfer(&pair, 3 * MIB, 1);
	pair_close(&pair);
	cr_assert_eq(lanes_on(SELF, NEWEST_RECEIVER, "ib").count, count);
	for (int i = 0; i < count; i++)
		cr_assert_eq(bytes_of_primary_lane(NEWEST_RECEIVER, i), 3 * MIB / (size_t)count);
}

Test(devices, a_bond_has_its_total_speed_and_a_lane_per_member)
{
	add_bond("lacp", "bond0.100", "200000");
	add_bond("backup", "bond1", "100000");
	cr_assert_eq(props_of(newest_net(), "lacp").speed, 200000);
	cr_assert_eq(props_of(newest_net(), "backup").speed, 100000);
	check_even_lanes("lacp", "backup", 2);
	check_even_lanes("backup", "lacp", 1);
}

Test(devices, more_queue_pairs_can_be_asked_for)
{
	setenv("NCCL_IB_QPS_PER_CONNECTION", "3", 1);
	check_even_lanes("sim0", "sim1", 3);
}

Test(devices, a_connection_has_at_most_sixteen_queue_pairs)
{
	setenv("NCCL_IB_QPS_PER_CONNECTION", "128", 1);
	setenv("WEFT_FUSE", "sim0,sim1", 1);
	check_even_lanes("sim0+sim1", "sim2", 16);
}

/* Send messages over four lanes on two ports, with NCCL_IB_SPLIT_DATA_ON_QPS as given. */
static void send_with_split(const char *setting, int messages, size_t len)
{
	struct pair pair;

	setenv("NCCL_IB_SPLIT_DATA_ON_QPS", setting, 1);
	setenv("NCCL_IB_QPS_PER_CONNECTION", "2", 1);
	setenv("WEFT_FUSE", "sim0,sim1;sim2,sim3", 1);
	pair_open_on(&pair, newest_net(), 0, 1, MIB);
	for (int i = 0; i < messages; i++)
		transfer(&pair, len, (uint64_t)i);
	pair_close(&pair);
}

Test(devices, unsplit_a_message_takes_one_queue_pair_of_each_port_in_turn)
{
	send_with_split("0", 3, MIB);
	for (int i = 0; i < 4; i++)
		cr_assert_eq(bytes_of_primary_lane(SENDERS, i), i < 2 ? MIB : MIB / 2);
	cr_assert_eq(lanes_on(SELF, SENDERS, "ib/sim0").bytes,
		     lanes_on(SELF, SENDERS, "ib/sim1").bytes);
}

Test(devices, split_even_a_small_message_takes_every_queue_pair)
{
	send_with_split("1", 1, 1000);
	for (int i = 0; i < 4; i++)
		cr_assert_eq(bytes_of_primary_lane(SENDERS, i), i < 3 ? 256 : 232);
}

static void add_functions(void)
{
	plug(sim_add_device("pf0", ROCE, 1), "0000:3b:00.0")->guid = 7;
	plug(sim_add_device("pf1", ROCE, 1), "0000:3b:00.1")->guid = 7;
	plug(sim_add_device("vf", ROCE, 1), "0000:3c:02.5");
	sim_link("sys/devices/pci0000:00/0000:3c:02.5/physfn",
		 "sys/devices/pci0000:00/0000:3b:00.1");
	plug(sim_add_device("guest_vf", ROCE, 1), "0000:3b:04.2");
	plug(sim_add_device("lone", ROCE, 1), "0000:5e:01.3");
}

static const char *address_of(const char *name)
{
	return basename(props_of(newest_net(), name).pci_path);
}

Test(devices, functions_are_shown_at_their_cards_address_as_separate_ports)
{
	add_functions();
	cr_assert_str_eq(address_of("pf1"), "0000:3b:00.0");
	cr_assert_str_eq(address_of("vf"), "0000:3b:00.0");
	cr_assert_str_eq(address_of("guest_vf"), "0000:3b:00.0");
	cr_assert_str_eq(address_of("lone"), "0000:5e:01.3");
	cr_assert_eq(props_of(newest_net(), "pf0").guid, props_of(newest_net(), "pf1").guid);
	cr_assert_neq(props_of(newest_net(), "pf0").port, props_of(newest_net(), "pf1").port);
}

Test(devices, a_virtual_function_keeps_its_address_if_nccl_ib_merge_vfs_is_off)
{
	setenv("NCCL_IB_MERGE_VFS", "0", 1);
	add_functions();
	cr_assert_str_eq(address_of("pf1"), "0000:3b:00.0");
	cr_assert_str_eq(address_of("vf"), "0000:3c:02.5");
}

static int make_vdevice(const struct net *net, int *index, int count, int first, int second)
{
	int vprops[9] = { count, first, second };

	return NET_CALL(net, MAKE_VDEVICE, int *, int *)(index, vprops);
}

/* At the chosen end, each of the rails a and b carries half of a large message. */
static void check_halves(struct net *net, int from, int to, enum which_conns end, const char *a,
			 const char *b)
{
	struct pair pair;

	pair_open_on(&pair, net, from, to, MIB);
	transfer(&pair, MIB, 1);
	pair_close(&pair);
	MUST(lanes_on(SELF, end, a).bytes == MIB / 2 && lanes_on(SELF, end, b).bytes == MIB / 2);
}

static void check_cards(struct net *net)
{
	int fused = net_device_named(net, "pf0+pf1");

	if (net->version >= 9) {
		MUST(net_devices(net) == 5 && fused < 0);
		return;
	}
	MUST(net_devices(net) == 4 && fused >= 0);
	MUST(props_of(net, "pf0+pf1").speed == 200000);
	check_halves(net, fused, net_device_named(net, "lone"), NEWEST_SENDER, "ib/pf0", "ib/pf1");
}

Test(fusion, before_v9_the_ports_of_a_card_come_fused)
{
	add_functions();
	run_versions(ABI_OLDEST, check_cards);
}

static void check_unfused(struct net *net)
{
	int index;

	MUST(net_devices(net) == 5);
	MUST(net->version < 9 || make_vdevice(net, &index, 2, 2, 3) == INVALID_USAGE);
	MUST(!warning_count());
}

Test(fusion, nccl_ib_merge_nics_turns_it_off)
{
	setenv("NCCL_IB_MERGE_NICS", "0", 1);
	add_functions();
	run_versions(ABI_OLDEST, check_unfused);
}

EACH_VERSION_FROM(9, fusion, nccl_can_ask_for_it)
{
	struct props props;
	int pair, single;

	MUST(net_devices(net) == 4);
	MUST(make_vdevice(net, &pair, 2, 3, 1) == OK && pair == 4);
	MUST(make_vdevice(net, &single, 1, 0, 0) == OK && single == 5 && net_devices(net) == 6);
	props = props_of(net, "sim3+sim1");
	MUST(props.speed == 200000 && props.member_count == 2 && props.members[0] == 3 &&
	     props.members[1] == 1);
	MUST(net_device_named(net, "sim0+") == single && props_of(net, "sim0+").members[0] == 0);
	check_halves(net, pair, single, NEWEST_SENDER, "ib/sim3", "ib/sim1");
	check_halves(net, single, pair, NEWEST_RECEIVER, "ib/sim3", "ib/sim1");
	MUST(make_vdevice(net, &pair, 2, 1, 1) == INVALID_USAGE);
	MUST(make_vdevice(net, &pair, 2, 1, 4) == INVALID_ARGUMENT);
	MUST(make_vdevice(net, &pair, 0, 1, 2) == INVALID_ARGUMENT);
	MUST(make_vdevice(net, &pair, net->version == 12 ? 9 : 5, 1, 2) == INVALID_ARGUMENT);
}

static void check_ids(const char *name, int rail, int plane)
{
	cr_assert_eq(props_of(newest_net(), name).rail_id, rail, "%s", name);
	cr_assert_eq(props_of(newest_net(), name).plane_id, plane, "%s", name);
}

/* NCCL's rule is in ncclIbMakeVDeviceInternal (2.30.7, net_ib/init.cc). */
Test(fusion, rail_and_plane_ids_come_from_nccl_ib_hca_and_are_combined_as_nccls_are)
{
	int index;

	setenv("NCCL_IB_HCA", "sim0:1:3:7, sim1::3:5, sim2:1:4, sim3", 1);
	check_ids("sim0", 3, 7);
	check_ids("sim1", 3, 5);
	check_ids("sim2", 4, -1);
	check_ids("sim3", -1, -1);
	for (int i = 0; i < 3; i++)
		MUST(make_vdevice(newest_net(), &index, 2, i, i + 1) == OK);
	check_ids("sim0+sim1", 3, 0x4006);
	check_ids("sim1+sim2", -1, 0x4005);
	check_ids("sim2+sim3", -1, -1);
}

Test(fusion, its_devices_are_counted_until_no_communicator_is_left)
{
	struct net first = { 0 }, second = { 0 };
	struct props props;
	int index;

	MUST(net_init(&first, 11) == OK && net_init(&second, 11) == OK);
	MUST(make_vdevice(&first, &index, 2, 0, 1) == OK);
	MUST(net_finalize(&first) == OK && net_devices(&second) == 5);
	MUST(net_finalize(&second) == OK && net_init(&first, 11) == OK && net_devices(&first) == 4);
	/* An NCCL that kept the plugin loaded still remembers the number. */
	cr_assert(net_properties(&first, index, &props) == OK && !strcmp(props.name, "sim0+sim1"));
}

static void check_named_groups(struct net *net)
{
	MUST(net_devices(net) == 2 && net_device_named(net, "sim3+sim0") == 0);
	MUST(net->version < 9 || props_of(net, "sim1+sim2").members[0] == 1);
	check_halves(net, 0, 1, NEWEST_SENDER, "ib/sim0", "ib/sim3");
	check_halves(net, 0, 1, NEWEST_RECEIVER, "ib/sim1", "ib/sim2");
}

Test(fusion, weft_fuse_replaces_the_named_devices_under_every_version)
{
	setenv("WEFT_FUSE", " sim3, SIM0 ; sim1,sim2, ;\r", 1);
	run_versions(ABI_OLDEST, check_named_groups);
}

Test(fusion, a_bad_group_is_left_unfused_with_the_reason)
{
	setenv("WEFT_FUSE", "a,nosuch;a,b;a,a;a,c", 1);
	sim_add_device("a", ROCE, 1);
	sim_add_device("b", INFINIBAND, 1);
	sim_add_device("c", ROCE, 1);
	cr_assert_eq(net_devices(newest_net()), 2);
	cr_assert_eq(net_device_named(newest_net(), "a+c"), 0);
	cr_assert_eq(WARNINGS_WITH("nosuch:", "a,b;c,d", "a b c"), 1);
	cr_assert_eq(WARNINGS_WITH("mixed"), 1);
	cr_assert_eq(WARNINGS_WITH("twice"), 1);
}

static void add_on_network(const char *name, int network)
{
	struct sim_device *device = sim_add_device(name, ROCE, 1);
	char address[32];

	snprintf(address, sizeof(address), "10.%d.0.%d", network, sim_fabric()->device_count);
	sim_set_address(device, address);
	device->ports[0].network = network;
}

Test(fusion, rails_are_paired_by_subnet_whatever_their_order_and_number)
{
	static const int networks[] = { 1, 2, 2, 1, 2 };
	struct pair pair;

	setenv("WEFT_FUSE", "a,b;c,d", 1);
	for (int i = 0; i < 5; i++)
		add_on_network((char[]){ (char)('a' + i), '\0' }, networks[i]);
	check_halves(newest_net(), 0, 1, NEWEST_RECEIVER, "ib/c", "ib/d");
	connect_named(&pair, newest_net(), "e", "a+b", MIB);
	transfer(&pair, MIB, 1);
	pair_close(&pair);
	cr_assert_eq(lanes_on(SELF, NEWEST_RECEIVER, "ib/b").bytes, MIB);
	connect_named(&pair, newest_net(), "a+b", "e", MIB);
	transfer(&pair, MIB, 1);
	pair_close(&pair);
	cr_assert_eq(lanes_on(SELF, NEWEST_SENDER, "ib/b").bytes, MIB);
}

Test(fusion, stripes_are_cut_at_whole_lines_and_small_messages_not_at_all)
{
	struct pair pair;

	setenv("WEFT_FUSE", "sim0,sim1,sim2", 1);
	pair_open_on(&pair, newest_net(), 0, 1, MIB);
	transfer(&pair, 1000001, 1);
	pair_close(&pair);
	for (int i = 0; i < 2; i++)
		cr_assert_eq(bytes_of_primary_lane(NEWEST_SENDER, i), 333440);
	pair_open_on(&pair, newest_net(), 0, 1, MIB);
	transfer(&pair, 200000, 1);
	pair_close(&pair);
	cr_assert_eq(bytes_of_primary_lane(NEWEST_SENDER, 0), 200000);
}
