/* Unpacking. The test plays NCCL and its kernel, and knows the tables only by byte offsets. */
#include <dlfcn.h>
#include <stdlib.h>

#include "tests/support/counters.h"
#include "tests/support/pair.h"
#include "tests/support/resets.h"

#define SKEW 0x10000000000 /* added to a host address to give the simulated GPU's */
#define CAPACITY (600 * KIB)
#define DEPTH 8

static struct {
	int type, version;
	uint64_t state;
	size_t size;
	int needs_proxy_progress;
} handle;

static struct pair pair;
static uint64_t gathered, backwards;

static void set_up(void)
{
	setenv("WEFT_UNPACK", "1", 1);
	setenv("NCCL_ALGO", "RING", 1);
	setenv("SIM_HOST_SKEW", "0x10000000000", 1);
}

TestSuite(unpack, .init = set_up);

static void load_cuda(void)
{
	MUST(dlopen(SIM_CUDA, RTLD_NOW | RTLD_LOCAL));
}

static int type_under(int version)
{
	struct net net = { 0 };
	struct props props;

	MUST(net_init(&net, version) == OK && net_properties(&net, 0, &props) == OK);
	MUST(props.max_recvs == 1 && props.device_version == 7 * props.device_type);
	return props.device_type;
}

static void open_pair(struct net *net, size_t bytes)
{
	static void *pointer = &handle;

	load_cuda();
	MUST(type_under(net->version) == 1);
	memset(&handle, 0, sizeof(handle));
	handle.type = 1;
	handle.version = 7;
	net->dev_comm = (void *)&pointer;
	pair_open(&pair, net, bytes);
	MUST(handle.needs_proxy_progress == 1);
	gathered = 0;
}

static char *host_address(uint64_t address)
{
	return (char *)(uintptr_t)(address - SKEW); /* NOLINT(performance-no-int-to-ptr) */
}

static void gather(char *buffer, size_t len)
{
	uint64_t *state = (void *)host_address(handle.state), row = ++state[2] % 16, last = 0;
	const uint64_t *table = (void *)host_address(state[0]), count = table[65536 + row];

	MUST(count <= 2048 && state[0] % 16 == 0 && state[1] % 16 == 0);
	for (const uint64_t *entry = table + row * 4096; entry < table + row * 4096 + 2 * count;
	     entry += 2) {
		uint32_t from = (uint32_t)entry[0], bytes = (uint32_t)(entry[0] >> 32);

		MUST(entry[1] + bytes <= len && (from | entry[1]) % 16 == 0);
		memcpy(buffer + entry[1], host_address(state[1]) + from, bytes);
		gathered += bytes;
		if (entry[1] < last)
			backwards++;
		last = entry[1];
	}
}

static void consume(void)
{
	MUST(NET_CALL(pair.rx.net, IRECV_CONSUMED, void *, int, void *)(pair.rx.comm, 1, NULL) ==
	     OK);
}

static void move_one(size_t offset, size_t capacity, size_t len, uint64_t seed, bool polled)
{
	void *data = pair.rx.memory + offset, *recv, *send = NULL;
	int tag = 0;

	MUST(net_irecv(pair.rx.net, pair.rx.comm, 1, &data, &capacity, &tag, &pair.rx.mhandle,
		       polled, &recv) == OK &&
	     recv);
	pattern_fill(pair.tx.memory, len, seed);
	UNTIL((send = try_send(&pair.tx, 0, len, 0)))
		MUST(!is_done(&pair.rx, recv, NULL));
	MUST(finish(&pair, send, recv, NULL) == (int)len);
}

/*
 * The kernel runs a whole queue behind, so pages that it has not consumed must stay intact. Returns
 * the bytes of the receives that were not polled.
 */
static uint64_t move_queue(uint64_t *seed, bool with_polled)
{
	uint64_t first = *seed, total = 0;
	size_t lens[DEPTH];

	for (size_t i = 0; i < DEPTH; i++) {
		lens[i] = i == first % DEPTH ? 0 : random_below(seed, i % 3 ? CAPACITY : 3000);
		move_one(i * CAPACITY, CAPACITY, lens[i], first + i,
			 with_polled && (first >> i & 1));
	}
	for (size_t i = 0; i < DEPTH; i++) {
		if (!with_polled || !(first >> i & 1)) {
			gather(pair.rx.memory + i * CAPACITY, lens[i]);
			total += lens[i];
		}
		MUST(pattern_holds(pair.rx.memory + i * CAPACITY, lens[i], first + i));
		consume();
	}
	return total;
}

EACH_VERSION_FROM(7, unpack, a_kernel_gathers_all_but_what_it_polls)
{
	uint64_t seed = (uint64_t)net->version, total = 0;

	if (net->version < 9)
		setenv("NCCL_PROTO", "simple", 1);
	else
		unsetenv("NCCL_PROTO");
	open_pair(net, DEPTH * CAPACITY);
	for (int i = 0; i < 4; i++)
		total += move_queue(&seed, net->version >= 9);
	/*
	 * Over TCP the smallest messages are eager, so they are copied into place and not gathered.
	 */
	MUST(gathered <= total && gathered >= (over_tcp() ? total * 9 / 10 : total));
	MUST(!getenv("TEST_REORDERS") || backwards > 100);
	pair_close(&pair);
	MUST(!capture_count(WEFT_WARN, ""));
}

Test(unpack, consumed_pages_are_reused_and_what_does_not_fit_is_placed)
{
	const size_t len = 6 * MIB;
	uint64_t before;

	open_pair(newest_net(), 16 * len);
	for (size_t i = 0; i < 16; i++)
		move_one(i * len, len, len, i, false);
	MUST(!try_recv(&pair.rx, 0, 8, 0));
	for (size_t i = 0; i < 16; i++) {
		gather(pair.rx.memory + i * len, len);
		MUST(pattern_holds(pair.rx.memory + i * len, len, i));
		consume();
	}
	MUST(gathered > 16 * MIB && gathered <= 64 * MIB);
	before = gathered;
	move_one(0, 2 * len, 2 * len, 99, false); /* more than a row can list */
	gather(pair.rx.memory, 2 * len);
	MUST(pattern_holds(pair.rx.memory, 2 * len, 99) && gathered > before + MIB &&
	     gathered <= before + 8 * MIB);
	pair_close(&pair);
}

Test(unpack, fragments_that_are_cut_off_and_retransmitted_gather_right)
{
	const size_t len = 4 * MIB;

	if (!over_tcp())
		cr_skip_test("it resets sockets");
	setenv("WEFT_STALL_MS", "100", 1);
	open_pair(newest_net(), len);
	for (uint64_t i = 0; i < 8; i++) {
		void *recv = start_recv(&pair.rx, 0, len, 0),
		     *send = start_send(&pair.tx, 0, len, 0, i);

		recv = is_done(&pair.rx, recv, NULL) ? NULL : recv;
		reset_connections();
		finish(&pair, send, recv, NULL);
		gather(pair.rx.memory, len);
		MUST(pattern_holds(pair.rx.memory, len, i));
		consume();
	}
	MUST(counters_of(SELF, ALL_CONNS).failovers > 0 && gathered > 4 * len);
	pair_close(&pair);
}

Test(unpack, a_group_is_refused)
{
	void *data[2], *mhandles[2], *request;

	open_pair(newest_net(), 4096);
	data[0] = data[1] = pair.rx.memory;
	mhandles[0] = mhandles[1] = pair.rx.mhandle;
	MUST(net_irecv(pair.rx.net, pair.rx.comm, 2, data, (size_t[]){ 8, 8 }, (int[]){ 0, 1 },
		       mhandles, false, &request) == INVALID_ARGUMENT);
	pair_close(&pair);
}

Test(unpack, is_not_offered_where_nccl_would_not_gather)
{
	MUST(!type_under(12) &&
	     capture_count(WEFT_WARN, "placed directly: only NCCL's kernels and Weft's") == 1);
	load_cuda();
	MUST(type_under(12) && type_under(9) && !type_under(8) && !type_under(7));
	setenv("NCCL_NET_OPTIONAL_RECV_COMPLETION", "0", 1);
	MUST(!type_under(12));
	setenv("NCCL_PROTO", "Simple", 1);
	MUST(type_under(12) && type_under(7));
	setenv("NCCL_ALLOC_P2P_NET_LL_BUFFERS", "1", 1);
	MUST(!type_under(7));
	unsetenv("NCCL_NET_OPTIONAL_RECV_COMPLETION");
	setenv("NCCL_ALGO", "Ring,Tree", 1);
	MUST(!type_under(12));
	unsetenv("NCCL_ALGO");
	MUST(!type_under(12) && capture_count(WEFT_WARN, "") == 1);
}

Test(unpack, payloads_are_placed_if_the_gpu_cannot_be_shown_memory)
{
	setenv("SIM_HOST_SKEW", "-1", 1);
	open_pair(newest_net(), MIB);
	MUST(handle.type == 0 && capture_count(WEFT_WARN, "placed directly"));
	transfer(&pair, MIB, 1);
	consume();
	pair_close(&pair);
}
