#include "tests/rma/group.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define CONTEXTS 4
#define MANY_RANKS 1024

/* As NCCL does, this initialises the net table first. */
static void init_version(struct rma *rma, int version)
{
	struct net *net = newest_net();

	note_version(version);
	MUST(rma_init(rma, version) == OK && rma_devices(rma) > 0);
	rma->connect_ctx = net->ctx;
}

void run_rma_versions(void (*body)(struct rma *rma))
{
	for (int version = getenv("TEST_NEWEST_ABI") ? RMA_NEWEST : RMA_OLDEST;
	     version <= RMA_NEWEST; version++) {
		struct rma rma;

		init_version(&rma, version);
		capture_clear();
		body(&rma);
		MUST(rma_call(&rma, RMA_FINALIZE, rma.ctx) == OK);
	}
}

struct rma *newest_rma(void)
{
	static struct rma rma;

	if (!rma.table)
		init_version(&rma, RMA_NEWEST);
	return &rma;
}

int device_of_rank(int number)
{
	const struct net net = { .version = ABI_NEWEST, .table = plugin_table("Net", ABI_NEWEST) };

	return net_device_from(&net, number == TARGET ? "TEST_RECV_DEVICE" : "TEST_SEND_DEVICE");
}

static void connect_rank(struct rank *rank, char handles[][HANDLE_BYTES], void *listen_comm,
			 int traffic_class)
{
	const struct group *group = rank->group;
	char copies[MAX_RANKS][HANDLE_BYTES];
	void *pointers[MAX_RANKS];

	for (int i = 0; i < group->size; i++)
		pointers[i] = memcpy(copies[i], handles[i], HANDLE_BYTES);
	MUST(rma_connect(group->rma, pointers, group->size, rank->number, listen_comm,
			 &rank->abort_flag, &rank->comm) == OK &&
	     rank->comm);
	/* NCCL uses the same buffer for the handles of its next group. */
	explicit_bzero(copies, sizeof(copies));
	MUST(rma_call(group->rma, RMA_CLOSE_LISTEN, listen_comm) == OK);
	MUST(rma_create_context(group->rma, rank->comm, CONTEXTS, traffic_class, &rank->block) ==
		     OK &&
	     rank->block);
}

static void group_init(struct group *group, struct rma *rma, int size)
{
	*group = (struct group){ .rma = rma, .size = size };
	for (int i = 0; i < size; i++)
		group->ranks[i] = (struct rank){ .group = group, .number = i };
}

void group_connect(struct group *group, struct rma *rma, int size, int traffic_class)
{
	char handles[MAX_RANKS][HANDLE_BYTES];
	void *listens[MAX_RANKS];

	group_init(group, rma, size);
	for (int i = 0; i < size; i++)
		MUST(rma_listen(rma, device_of_rank(i), handles[i], &listens[i]) == OK);
	for (int i = 0; i < size; i++)
		connect_rank(&group->ranks[i], handles, listens[i], traffic_class);
}

static void open_regions(struct rank *rank, size_t bytes)
{
	rank->data = region_open(rank, bytes, 0);
	rank->signals = region_open(rank, SIGNAL_BYTES, STRICT_ORDER);
}

void group_open(struct group *group, struct rma *rma, int size, size_t bytes)
{
	group_connect(group, rma, size, INT_MIN);
	for (int i = 0; i < size; i++)
		open_regions(&group->ranks[i], bytes);
}

void group_open_with_peer(struct group *group, struct rma *rma, struct peer *peer,
			  const char *script)
{
	char handles[2][HANDLE_BYTES], whole_script[64];
	void *listen_comm;

	group_init(group, rma, 2);
	snprintf(whole_script, sizeof(whole_script), "target%d %s", rma->version, script);
	peer_start(peer, &(struct net){ .version = ABI_NEWEST }, NULL, whole_script);
	MUST(rma_listen(rma, device_of_rank(ORIGIN), handles[ORIGIN], &listen_comm) == OK);
	MUST(read(peer->from, handles[TARGET], HANDLE_BYTES) == HANDLE_BYTES);
	MUST(write(peer->to, handles[ORIGIN], HANDLE_BYTES) == HANDLE_BYTES);
	connect_rank(&group->ranks[ORIGIN], handles, listen_comm, INT_MIN);
	open_regions(&group->ranks[ORIGIN], 4 * MIB);
}

/*
 * All the other ranks have the handle of a third listen, to which a connection could be made. It
 * ends with the table's context.
 */
void group_open_among_many(struct group *group, struct rma *rma)
{
	static void *pointers[MANY_RANKS];
	char handles[3][HANDLE_BYTES];
	void *listens[3];

	group_init(group, rma, 2);
	for (int i = 0; i < 3; i++)
		MUST(rma_listen(rma, device_of_rank(i), handles[i], &listens[i]) == OK);
	for (int i = 0; i < MANY_RANKS; i++)
		pointers[i] = handles[WEFT_MIN(i, 2)];
	for (int i = 0; i < 2; i++) {
		struct rank *rank = &group->ranks[i];

		MUST(rma_connect(rma, pointers, MANY_RANKS, i, listens[i], NULL, &rank->comm) ==
		     OK);
		MUST(rma_call(rma, RMA_CLOSE_LISTEN, listens[i]) == OK);
		MUST(rma_create_context(rma, rank->comm, MANY_CONTEXTS, INT_MIN, &rank->block) ==
		     OK);
		open_regions(rank, 4096);
	}
}

void rank_close(struct rank *rank)
{
	if (!rank->comm)
		return;
	MUST(rma_call(rank->group->rma, RMA_DESTROY_CONTEXT, rank->block) == OK);
	region_close(rank, &rank->signals);
	region_close(rank, &rank->data);
	MUST(rma_call(rank->group->rma, RMA_CLOSE_COLL, rank->comm) == OK);
	rank->comm = rank->block = NULL;
}

void group_close(struct group *group)
{
	for (int i = group->size - 1; i >= 0; i--)
		rank_close(&group->ranks[i]);
}

void group_progress(struct group *group)
{
	for (int i = 0; i < group->size && !group->never_progresses; i++)
		if (group->ranks[i].block)
			MUST(rma_call(group->rma, RMA_PROGRESS, group->ranks[i].block) == OK);
}

struct region region_open(struct rank *rank, size_t len, uint64_t flags)
{
	struct region region = { .len = len, .is_mapped = true };

	region.view = mmap(NULL, len, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	MUST(region.view != MAP_FAILED);
	MUST(rma_reg(rank->group->rma, rank->comm, region.view, len, HOST_MEMORY, flags,
		     &region.mhandle) == OK &&
	     region.mhandle);
	return region;
}

void region_deregister(struct rank *rank, struct region *region)
{
	MUST(rma_dereg(rank->group->rma, rank->comm, region->mhandle) == OK);
	region->mhandle = NULL;
}

void region_close(struct rank *rank, struct region *region)
{
	if (region->mhandle)
		region_deregister(rank, region);
	if (region->is_mapped)
		munmap(region->view, region->len);
	*region = (struct region){ 0 };
}

struct rma_op put_op(const struct rank *from, int to, size_t src_offset, size_t dst_offset,
		     size_t len)
{
	return (struct rma_op){ .rank = (uint32_t)to,
				.src = from->data.mhandle,
				.dst = from->data.mhandle,
				.src_offset = src_offset,
				.dst_offset = dst_offset,
				.len = len };
}

struct rma_op get_op(const struct rank *by, int from, size_t src_offset, size_t dst_offset,
		     size_t len)
{
	struct rma_op op = put_op(by, from, src_offset, dst_offset, len);

	op.is_get = true;
	return op;
}

struct rma_op with_signal(const struct rank *from, struct rma_op put, size_t word, uint64_t value)
{
	put.signal_op = SIGNAL_ADD;
	put.signal = from->signals.mhandle;
	put.signal_offset = word * sizeof(uint64_t);
	put.signal_value = value;
	return put;
}

struct rma_op signal_op(const struct rank *from, int to, size_t word, uint64_t value)
{
	return with_signal(from, (struct rma_op){ .rank = (uint32_t)to }, word, value);
}

void *post(struct rank *rank, struct rma_op op)
{
	void *request;

	MUST(rma_post(rank->group->rma, rank->block, &op, &request) == OK && request);
	return request;
}

bool request_is_done(struct rank *rank, void *request)
{
	int done;

	MUST(rma_test(rank->group->rma, rank->comm, request, &done) == OK);
	MUST(done == 0 || done == 1);
	return done;
}

void await_request(struct rank *rank, void *request)
{
	GROUP_UNTIL(rank->group, request_is_done(rank, request));
}

void perform(struct rank *rank, struct rma_op op)
{
	await_request(rank, post(rank, op));
}

int result_of_request(struct rank *rank, void *request)
{
	int result, done;

	GROUP_UNTIL(rank->group,
		    (result = rma_test(rank->group->rma, rank->comm, request, &done)) != OK ||
			    done);
	MUST(done == (result == OK));
	return result;
}

int result_of_op(struct rank *rank, struct rma_op op)
{
	void *request;
	int result = rma_post(rank->group->rma, rank->block, &op, &request);

	MUST(!request == (result != OK));
	return result == OK ? result_of_request(rank, request) : result;
}

uint64_t signal_at(const struct rank *rank, size_t word)
{
	return __atomic_load_n((const uint64_t *)rank->signals.view + word, __ATOMIC_ACQUIRE);
}

uint64_t await_signal(struct rank *rank, size_t word, uint64_t old)
{
	uint64_t value;

	GROUP_UNTIL(rank->group, (value = signal_at(rank, word)) != old);
	return value;
}

/* Post a put with the fence's signal, and return its request once the target has seen that. */
static void *post_until_seen(struct rank *from, struct rma_op put)
{
	struct rank *target = &from->group->ranks[put.rank];
	size_t word = FREE_WORDS + (size_t)from->number;
	uint64_t old = signal_at(target, word);
	void *request = post(from, with_signal(from, put, word, 1));

	MUST(await_signal(target, word, old) == old + 1);
	return request;
}

void fence(struct rank *from, int to)
{
	await_request(from, post_until_seen(from, (struct rma_op){ .rank = (uint32_t)to }));
}

/* The bytes go from the start of the data to its end, so a rank can be its own target. */
void check_round_trip(struct rank *from, int to, size_t len, uint64_t seed)
{
	const struct region *there = &from->group->ranks[to].data;
	size_t offset = there->len - len;
	void *request;

	pattern_fill(from->data.view, len, seed);
	request = post_until_seen(from, put_op(from, to, 0, offset, len));
	MUST(pattern_holds(there->view + offset, len, seed));
	await_request(from, request);
	memset(from->data.view, 0, len);
	perform(from, get_op(from, to, offset, 0, len));
	MUST(pattern_holds(from->data.view, len, seed));
}
