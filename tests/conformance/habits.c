/*
 * Habits of NCCL and RCCL in loading the plugin and in connecting, which the ABI's header does not
 * state. Each test names where its habit can be read, under NCCL's src/. A test runs from the
 * version of the ABI in which its habit first appears. RCCL has the habits of the NCCL that it is
 * built on.
 */
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/support/pair.h"

static int send_device(const struct net *net)
{
	return net_device_from(net, "TEST_SEND_DEVICE");
}

static int recv_device(const struct net *net)
{
	return net_device_from(net, "TEST_RECV_DEVICE");
}

/* Move a small message, which TCP sends eagerly, and one that fills the buffer. Then close. */
static void use_and_close(struct pair *pair)
{
	transfer(pair, 100, 1);
	transfer(pair, pair->tx.bytes, 2);
	pair_close(pair);
}

static void check_devices_connect(struct net *net, int from, int to)
{
	struct pair pair;

	pair_open_on(&pair, net, from, to, 100 * KIB);
	use_and_close(&pair);
}

/*
 * NCCL closes the library with its last communicator, and opens it and calls init again for the
 * next (2.23.4 and 2.25.1, net.cc, and 2.28.9, plugin/net.cc: ncclNetPluginUnload). Before v11 the
 * plugin gets no notice, so its threads are still running.
 */
EACH_VERSION_FROM(8, habits, the_library_is_closed_and_opened_again_between_communicators)
{
	check_devices_connect(net, send_device(net), recv_device(net));
	MUST(net_finalize(net) == OK);
	MUST(plugin_unload());
	MUST(net_init(net, net->version) == OK);
	check_devices_connect(net, send_device(net), recv_device(net));
	MUST(!warning_count());
}

/*
 * Unless they are NULL, NCCL calls getDeviceMr when a device unpacks (2.19.3, transport/net.cc,
 * recvProxyConnect), and setNetAttr always (2.28.9, transport/net.cc, setNetAttrs). Weft has no use
 * for either, so a table must reach that far and hold NULL there. If regMrDmaBuf is NULL, NCCL uses
 * no dma-buf at all (2.18.3 to 2.30.7, init.cc, dmaBufSupported).
 */
EACH_VERSION(habits, optional_entries_are_judged_by_whether_they_are_null)
{
	MUST(net->version < 7 || !net_entry(net, GET_DEVICE_MR));
	MUST(net->version < 11 || !net_entry(net, SET_NET_ATTR));
	MUST(net_entry(net, REG_MR_DMABUF));
}

/* Ask for a device whose only member is the given one, and check it as NCCL will use it. */
static int wrap_device(const struct net *net, int device)
{
	int members[9] = { 1, device }, count = net_devices(net), index = 0;
	struct props inner, outer;

	MUST(net_properties(net, device, &inner) == OK);
	MUST(NET_CALL(net, MAKE_VDEVICE, int *, int *)(&index, members) == OK);
	MUST(index == count && net_devices(net) == count + 1);
	MUST(net_properties(net, index, &outer) == OK);
	MUST(outer.member_count == 1 && outer.members[0] == device);
	MUST(outer.guid == inner.guid && outer.port == inner.port && outer.speed == inner.speed);
	MUST(outer.ptr_support == inner.ptr_support && !outer.pci_path == !inner.pci_path);
	MUST(!inner.pci_path || !strcmp(outer.pci_path, inner.pci_path));
	/* NCCL finds a device by its name, and keeps the pointers to names across these calls. */
	MUST(net_device_named(net, outer.name) == index);
	MUST(net_device_named(net, inner.name) == device);
	return index;
}

/*
 * NCCL 2.25.1 and 2.26.6 ask for a fused device even where there is nothing to fuse, and then use
 * only those (graph/topo.cc, ncclTopoAutoMerge and ncclTopoProcessNet). The bootstrap ring may
 * already be connected over a real device by then (bootstrap.cc, bootstrapInit).
 */
EACH_VERSION_FROM(9, habits, every_device_is_wrapped_in_a_fused_device_of_one)
{
	int count = net_devices(net);
	struct pair ring;

	pair_open(&ring, net, 100 * KIB);
	for (int device = 0; device < count; device++)
		MUST(wrap_device(net, device) == count + device);
	check_devices_connect(net, count + send_device(net), count + recv_device(net));
	use_and_close(&ring);
}

/*
 * NCCL 2.25.1 keeps its count of fused devices when it closes the library (graph/topo.cc,
 * netStates). After the next init it uses their numbers without asking for them again. So does
 * 2.28.9 after its last finalize, if NCCL_NET_PLUGIN_REF_COUNT is 1 (ncclTopoProcessNet).
 */
EACH_VERSION_FROM(9, habits, fused_devices_are_used_after_another_init_without_being_asked_for)
{
	int from = wrap_device(net, send_device(net)), to = recv_device(net);
	struct props props;

	MUST(net_finalize(net) == OK && net_init(net, net->version) == OK);
	MUST(net_properties(net, from, &props) == OK && props.members[0] == send_device(net));
	check_devices_connect(net, from, to);
}

/*
 * A handle lies in a buffer of the proxy's request, which is freed when the request ends or is
 * aborted (2.18.3, proxy.cc, asyncProxyOpDequeue). So the plugin may touch a handle only during a
 * call, and the handle of another listen can turn up at the address of one that was given up.
 */
EACH_VERSION(habits, a_handle_is_freed_between_calls_and_its_address_is_used_again)
{
	char *handle = mmap(NULL, HANDLE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			    -1, 0);
	char *written = malloc(HANDLE_BYTES);
	void *given_up, *listen_comm, *comm;
	struct pair pair;

	MUST(handle != MAP_FAILED && written);
	MUST(net_listen(net, recv_device(net), handle, &given_up) == OK);
	MUST(net_connect(net, send_device(net), handle, &comm) == OK && !comm);
	MUST(!mprotect(handle, HANDLE_BYTES, PROT_NONE));
	MUST(net_listen(net, recv_device(net), written, &listen_comm) == OK);
	DURING(10)
		MUST(net_accept(net, listen_comm, &comm) == OK && !comm);
	MUST(!mprotect(handle, HANDLE_BYTES, PROT_READ | PROT_WRITE));
	memcpy(handle, written, HANDLE_BYTES);
	free(written);
	MUST(pair_try(&pair, net, send_device(net), handle, listen_comm, 100 * KIB) == OK);
	munmap(handle, HANDLE_BYTES);
	use_and_close(&pair);
	MUST(net_close(net, CLOSE_LISTEN, given_up) == OK);
}

/*
 * The proxy gives connect and accept a pointer to a NULL device handle. If that is no longer NULL
 * afterwards, NCCL asks the handle whether to drive the connection at all (2.19.3 to 2.30.7,
 * transport/net.cc, sendProxyConnect and recvProxyConnect).
 */
EACH_VERSION_FROM(7, habits, a_null_device_handle_must_stay_null)
{
	void *device_handle = NULL;

	net->dev_comm = &device_handle;
	check_devices_connect(net, send_device(net), recv_device(net));
	net->dev_comm = NULL;
	MUST(!device_handle);
}

/*
 * Ranks connect when the program first sends or receives, and NCCL sets no limit on how late one
 * may be (2.18.3 to 2.30.7, transport.cc, ncclTransportP2pSetup). Between two tries of one
 * connection, the proxy may also spend any time allocating and registering for others.
 */
Test(habits, either_end_may_be_later_than_the_connect_timeout)
{
	char handles[2][HANDLE_BYTES];
	void *listens[2], *comm;
	struct pair pair;
	struct net *net;

	if (!over_tcp())
		cr_skip_test("an emulated adapter may itself need longer than this timeout");
	setenv("WEFT_CONNECT_TIMEOUT", "1", 1);
	net = newest_net();
	for (int i = 0; i < 2; i++)
		MUST(net_listen(net, recv_device(net), handles[i], &listens[i]) == OK);
	/* Until the timeout has passed, handle 0 is only dialled and handle 1 is only accepted. */
	MUST(net_connect(net, send_device(net), handles[0], &comm) == OK && !comm);
	DURING(1300) {
		MUST(net_accept(net, listens[1], &comm) == OK && !comm);
		usleep(10000);
	}
	for (int i = 0; i < 2; i++) {
		MUST(pair_try(&pair, net, send_device(net), handles[i], listens[i], 4096) == OK);
		use_and_close(&pair);
	}
}

struct rank {
	struct net net;
	struct pair pair;
	pthread_t thread;
};

static void *init_rank(void *arg)
{
	struct rank *rank = arg;

	MUST(net_init(&rank->net, ABI_NEWEST) == OK);
	return NULL;
}

static void *connect_rank(void *arg)
{
	struct rank *rank = arg;

	pair_open_on(&rank->pair, &rank->net, send_device(&rank->net), recv_device(&rank->net),
		     100 * KIB);
	return NULL;
}

static void *drive_rank(void *arg)
{
	struct rank *rank = arg;

	for (uint64_t i = 0; i < 6; i++)
		transfer(&rank->pair, i % 2 ? 100 : 100 * KIB, i);
	return NULL;
}

static void *close_rank(void *arg)
{
	struct rank *rank = arg;

	pair_close(&rank->pair);
	return NULL;
}

/* Run a stage for all the ranks at once, each on a new thread, and wait for those to exit. */
static void run_stage(struct rank *ranks, size_t count, void *(*stage)(void *rank))
{
	for (size_t i = 0; i < count; i++)
		MUST(!pthread_create(&ranks[i].thread, NULL, stage, &ranks[i]));
	for (size_t i = 0; i < count; i++)
		MUST(!pthread_join(ranks[i].thread, NULL));
}

/*
 * In a group, init runs on a thread that exits when the group ends (2.18.3 to 2.30.7, group.cc,
 * ncclAsyncJobMain). Each rank then has one thread that connects and closes and another that moves
 * data, which has exited before the close (proxy.cc, ncclProxyService). The ranks of one process
 * all pass the same communicator id (2.28.9, plugin/net.cc, ncclNetPluginInit).
 */
Test(habits, ranks_run_side_by_side_and_each_stage_is_on_a_thread_that_exits)
{
	struct rank ranks[3] = { 0 };

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(ranks); i++)
		run_stage(&ranks[i], 1, init_rank);
	run_stage(ranks, WEFT_ARRAY_SIZE(ranks), connect_rank);
	run_stage(ranks, WEFT_ARRAY_SIZE(ranks), drive_rank);
	run_stage(ranks, WEFT_ARRAY_SIZE(ranks), close_rank);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(ranks); i++)
		MUST(net_finalize(&ranks[i].net) == OK);
	MUST(!warning_count());
}

/*
 * Each communicator has a context, which is finalized when that one ends, whatever the others are
 * doing (2.28.9 and 2.30.7, init.cc, commFree). The first to be made may be the first to go.
 */
EACH_VERSION_FROM(11, habits, one_context_is_finalized_while_another_connects_and_receives)
{
	char handle[HANDLE_BYTES];
	struct pair open, half_made;
	void *listen_comm, *comm, *recv;
	struct net other = { 0 };

	MUST(net_init(&other, net->version) == OK);
	pair_open(&open, &other, 100 * KIB);
	recv = start_recv(&open.rx, 0, 100 * KIB, 0);
	MUST(net_listen(&other, recv_device(net), handle, &listen_comm) == OK);
	MUST(net_connect(&other, send_device(net), handle, &comm) == OK && !comm);
	MUST(net_finalize(net) == OK);
	MUST(finish(&open, start_send(&open.tx, 0, 100 * KIB, 0, 1), recv, NULL) == 100 * KIB);
	MUST(pattern_holds(open.rx.memory, 100 * KIB, 1));
	MUST(pair_try(&half_made, &other, send_device(net), handle, listen_comm, 4096) == OK);
	use_and_close(&half_made);
	pair_close(&open);
	MUST(net_finalize(&other) == OK && net_init(net, net->version) == OK);
}

#define RING_RANKS 3

/* All-gather one slice from each rank round the ring. links[r] leads from rank r to the next. */
static void gather(struct pair *links, size_t slice)
{
	char *tables[RING_RANKS];
	void *sends[RING_RANKS], *recvs[RING_RANKS];

	for (size_t r = 0; r < RING_RANKS; r++) {
		struct end *ends[] = { &links[r].tx, &links[(r + RING_RANKS - 1) % RING_RANKS].rx };

		tables[r] = calloc(RING_RANKS, slice);
		MUST(tables[r]);
		pattern_fill(tables[r] + r * slice, slice, r);
		for (size_t i = 0; i < WEFT_ARRAY_SIZE(ends); i++) {
			ends[i]->memory = tables[r];
			MUST(net_reg(ends[i]->net, ends[i]->comm, tables[r], RING_RANKS * slice,
				     HOST_MEMORY, &ends[i]->mhandle) == OK);
		}
	}
	for (size_t step = 0; step < RING_RANKS - 1; step++) {
		for (size_t r = 0; r < RING_RANKS; r++) {
			size_t offset = (r + RING_RANKS - step) % RING_RANKS * slice;

			recvs[r] = start_recv(&links[r].rx, offset, slice, (int)step);
			sends[r] = post_send(&links[r].tx, offset, slice, (int)step);
		}
		for (size_t r = 0; r < RING_RANKS; r++) {
			await_done(&links[r].rx, recvs[r], NULL);
			finish(&links[r], sends[r], NULL, NULL);
		}
	}
	for (size_t r = 0; r < RING_RANKS; r++) {
		MUST(net_dereg(links[r].tx.net, links[r].tx.comm, links[r].tx.mhandle) == OK);
		MUST(net_dereg(links[r].rx.net, links[r].rx.comm, links[r].rx.mhandle) == OK);
	}
	for (size_t r = 0; r < RING_RANKS; r++) {
		for (size_t from = 0; from < RING_RANKS; from++)
			MUST(pattern_holds(tables[r] + from * slice, slice, from));
		free(tables[r]);
	}
}

/*
 * With NCCL_OOB_NET_ENABLE the bootstrap ring runs over the plugin (2.23.4 to 2.30.7, bootstrap.cc,
 * netRingConnect, netRingAllGather and bootstrapClose). Each gather registers one unaligned heap
 * block on a sending and a receiving connection, uses the step as the tag, and passes no sizes to
 * test. Listens are closed last. The probe for GPUDirect (2.18.3, net.cc, ncclGpuGdrSupport) also
 * closes its listen last, and dials the very buffer that listen filled.
 */
EACH_VERSION(habits, the_bootstrap_ring_gathers_in_heap_memory_and_closes_its_listens_last)
{
	struct pair links[RING_RANKS];
	void *listens[RING_RANKS];

	for (int r = 0; r < RING_RANKS; r++) {
		struct end *tx = &links[r].tx, *rx = &links[r].rx;
		char handle[HANDLE_BYTES];

		*tx = *rx = (struct end){ .net = net };
		MUST(net_listen(net, recv_device(net), handle, &listens[r]) == OK);
		UNTIL(tx->comm && rx->comm) {
			if (!tx->comm)
				MUST(net_connect(net, send_device(net), handle, &tx->comm) == OK);
			if (!rx->comm)
				MUST(net_accept(net, listens[r], &rx->comm) == OK);
		}
	}
	gather(links, 4);
	gather(links, 5003);
	for (int r = 0; r < RING_RANKS; r++) {
		MUST(net_close(net, CLOSE_SEND, links[r].tx.comm) == OK);
		MUST(net_close(net, CLOSE_RECV, links[r].rx.comm) == OK);
		MUST(net_close(net, CLOSE_LISTEN, listens[r]) == OK);
	}
	MUST(!warning_count());
}
