/* What NCCL finds when it loads an RMA table, when the table declines, and setting groups up. */
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdlib.h>

#include "tests/rma/group.h"

EACH_RMA_VERSION(tables, have_nccls_size_and_no_empty_entry)
{
	size_t pointers = rma->version < 16 ? 21 : 22;
	const ElfW(Sym) * symbol;
	Dl_info info;

	MUST(dladdr1(rma->table, &info, (void **)&symbol, RTLD_DL_SYMENT));
	MUST(symbol->st_size == pointers * sizeof(void *));
	MUST(!strcmp(rma_entry(rma, RMA_NAME), "Weft"));
	for (size_t i = 0; i < pointers; i++)
		MUST(!all_bytes_are(rma->table + i * sizeof(void *), sizeof(void *), 0));
}

static void check_devices(struct rma *rma)
{
	const struct net net = { .version = ABI_NEWEST, .table = plugin_table("Net", ABI_NEWEST) };
	struct props ours, nets;

	MUST(rma_devices(rma) == net_devices(&net));
	for (int i = 0; i < rma_devices(rma); i++) {
		MUST(rma_properties(rma, i, &ours) == OK && net_properties(&net, i, &nets) == OK);
		MUST(!strcmp(ours.name, nets.name) && ours.pci_path == nets.pci_path);
		MUST(ours.guid == nets.guid && ours.port == nets.port && ours.speed == nets.speed);
		MUST(ours.ptr_support == nets.ptr_support && !ours.overran);
		/* 2 is the GIN proxy. NCCL's queues have 32 entries for each of max_recvs. */
		MUST(ours.device_type == 2 && ours.max_recvs == 8);
	}
	MUST(rma_properties(rma, rma_devices(rma), &ours) == INVALID_ARGUMENT);
}

Test(tables, list_the_net_tables_devices_as_proxies)
{
	run_rma_versions(check_devices);
}

Test(tables, keep_nccls_queues_deep_though_the_net_table_unpacks)
{
	setenv("WEFT_UNPACK", "1", 1);
	run_rma_versions(check_devices);
}

EACH_RMA_VERSION(tables, from_v16_promise_no_order_among_origins)
{
	char props[2] = { 0x5a, 0x5a };
	struct group group;

	if (rma->version < 16)
		return;
	group_connect(&group, rma, 1, INT_MIN);
	MUST(rma_group_properties(rma, group.ranks[0].comm, props) == OK);
	MUST(props[0] == 0 && props[1] == 0x5a);
	group_close(&group);
}

/* NCCL initialises the table once for host RMA and once for the GIN proxy. */
EACH_RMA_VERSION(tables, serve_two_contexts_that_end_apart)
{
	struct group groups[2];
	struct rma second;

	MUST(rma_init(&second, rma->version) == OK);
	second.connect_ctx = NULL;
	group_open(&groups[0], rma, 2, 4096);
	group_open(&groups[1], &second, 2, 4096);
	check_round_trip(&groups[1].ranks[ORIGIN], TARGET, 1000, 1);
	MUST(all_bytes_are(groups[0].ranks[TARGET].data.view, 4096, 0));
	group_close(&groups[1]);
	MUST(rma_call(&second, RMA_FINALIZE, second.ctx) == OK);
	check_round_trip(&groups[0].ranks[ORIGIN], TARGET, 1000, 2);
	group_close(&groups[0]);
}

static void check_declined(const char *why)
{
	for (int version = RMA_OLDEST; version <= RMA_NEWEST; version++) {
		struct rma rma;

		capture_clear();
		MUST(rma_init(&rma, version) != OK && !rma.ctx);
		MUST(LINES_WITH(WEFT_INFO, "one-sided", why) == 1 && !warning_count());
		/* After a failed init, NCCL may finalize with another table's context. */
		MUST(rma_call(&rma, RMA_FINALIZE, &rma) == OK);
	}
}

Test(declining, with_weft_rma_off_leaves_the_net_table_working)
{
	struct pair pair;

	setenv("WEFT_RMA", "off", 1);
	pair_open(&pair, newest_net(), 4096);
	check_declined("WEFT_RMA is off");
	transfer(&pair, 1000, 1);
	pair_close(&pair);
}

/* With NCCL_NET=IB, NCCL never initialises the net table (2.30.7, plugin/net.cc: ncclNetInit). */
Test(declining, happens_if_nccl_has_chosen_another_network_unless_weft_rma_is_on)
{
	struct group group;
	struct rma rma;

	check_declined("another network");
	setenv("WEFT_RMA", "on", 1);
	MUST(rma_init(&rma, RMA_NEWEST) == OK);
	group_open(&group, &rma, 2, 4096);
	check_round_trip(&group.ranks[ORIGIN], TARGET, 1000, 1);
	group_close(&group);
}

/* NCCL's GIN proxy has one table for the whole process (2.30.7, gin_host_proxy.cc: rmaBackend). */
Test(declining, never_follows_an_init_that_succeeded)
{
	struct rma later;

	newest_rma();
	MUST(net_finalize(newest_net()) == OK);
	cr_assert_eq(rma_init(&later, RMA_NEWEST), OK);
}

Test(declining, is_a_count_of_zero_on_a_host_without_devices)
{
	char handle[HANDLE_BYTES];
	void *listen_comm;
	struct rma rma;

	setenv("WEFT_RMA", "on", 1);
	setenv("WEFT_TRANSPORTS", "tcp", 1);
	setenv("NCCL_SOCKET_IFNAME", "=absent0", 1);
	MUST(rma_init(&rma, RMA_NEWEST) == OK && rma_devices(&rma) == 0);
	MUST(rma_listen(&rma, 0, handle, &listen_comm) == INVALID_ARGUMENT && !listen_comm);
	MUST(rma_call(&rma, RMA_FINALIZE, rma.ctx) == OK);
}

/*
 * Check that nothing answers at a handle any more. A group that was merely never connected would
 * keep the origin waiting, beyond the test's patience.
 */
static void check_is_gone(struct rma *rma, void *gone)
{
	struct group group = { .rma = rma, .size = 1 };
	struct rank *rank = &group.ranks[0];
	char own[HANDLE_BYTES];
	void *listen_comm;

	rank->group = &group;
	MUST(rma_listen(rma, device_of_rank(ORIGIN), own, &listen_comm) == OK);
	MUST(rma_connect(rma, (void *[]){ own, gone }, 2, 0, listen_comm, NULL, &rank->comm) == OK);
	MUST(rma_call(rma, RMA_CLOSE_LISTEN, listen_comm) == OK);
	MUST(rma_create_context(rma, rank->comm, 1, INT_MIN, &rank->block) == OK);
	rank->data = region_open(rank, 4096, 0);
	MUST(result_of_op(rank, get_op(rank, 1, 0, 0, 8)) == REMOTE_ERROR);
	group_close(&group);
}

/* If its set-up fails, NCCL leaves the listen open (2.30.7, gin_host.cc: ncclGinConnectOnce). */
static void check_unconnected_listens(struct rma *rma)
{
	char closed[HANDLE_BYTES], left[HANDLE_BYTES];
	void *listen_comm;
	struct rma other;

	MUST(rma_init(&other, rma->version) == OK);
	MUST(rma_listen(&other, device_of_rank(TARGET), closed, &listen_comm) == OK);
	MUST(rma_call(&other, RMA_CLOSE_LISTEN, listen_comm) == OK);
	MUST(rma_listen(&other, device_of_rank(TARGET), left, &listen_comm) == OK);
	check_is_gone(rma, closed);
	MUST(rma_call(&other, RMA_FINALIZE, other.ctx) == OK);
	check_is_gone(rma, left);
}

Test(setup, a_listen_that_never_connects_ends_with_its_close_or_with_its_context)
{
	setenv("WEFT_CONNECT_TIMEOUT", "86400", 1);
	run_rma_versions(check_unconnected_listens);
}

EACH_RMA_VERSION(setup, refuses_bad_arguments_and_can_then_go_on)
{
	char handle[HANDLE_BYTES], junk[HANDLE_BYTES] = "not a handle", memory[8];
	void *listen_comm, *comm, *again, *mhandle;
	void *handles[] = { handle, junk };

	MUST(rma_listen(rma, rma_devices(rma), handle, &listen_comm) == INVALID_ARGUMENT);
	MUST(!listen_comm && rma_listen(rma, device_of_rank(ORIGIN), handle, &listen_comm) == OK);
	MUST(rma_connect(rma, handles, 1, 1, listen_comm, NULL, &comm) == INVALID_ARGUMENT);
	MUST(!comm && rma_connect(rma, handles, 2, 0, listen_comm, NULL, &comm) != OK && !comm);
	MUST(rma_connect(rma, handles, 1, 0, listen_comm, NULL, &comm) == OK);
	MUST(rma_connect(rma, handles, 1, 0, listen_comm, NULL, &again) == INVALID_ARGUMENT);
	MUST(rma_call(rma, RMA_CLOSE_LISTEN, listen_comm) == OK);
	MUST(rma_reg(rma, comm, memory, sizeof(memory), 8, 0, &mhandle) == INVALID_ARGUMENT);
	MUST(!mhandle && warning_count() == 5);
	MUST(rma_call(rma, RMA_CLOSE_COLL, comm) == OK);
}
