/*
 * Seeded fault schedules of puts, gets, flushes and signals, among three ranks on the two hosts.
 *
 * Each origin has a few cells in each target's inbox, and all origins add to one word there, each
 * in bits of its own. A reader checks a cell the moment that the word covers it, and then poisons
 * it. A source is overwritten the moment that its put is done. So a signal that is early or
 * doubled, and a fragment that is late or read late, all show. So does a put that is overtaken by a
 * later one to the same bytes.
 */
#include <criterion/criterion.h>
#include <stdio.h>

#include "base/clock.h"
#include "net/rma.h"
#include "tests/schedules/world.h"

#define RANKS 3
#define CELLS 4
#define CELL_BYTES ((size_t)160 * LINE)
#define PAGE 4096
#define COUNT_BITS 20
#define MANY_VIEWS 280    /* More than a connection has slots. */
#define MANY_SIGNALS 2300 /* More than twice what a ring holds. */
#define MANY_OPEN 300     /* More than a connection has sends. */
#define POISON 0xa5

/* The regions, in the order of registration. View k is the inbox and the 8 k bytes before it. */
enum {
	WORDS,
	LOCAL,
	DOOMED, /* One rank deregisters it while the others are using it. */
	FIRST_VIEW
};

static _Alignas(PAGE) struct {
	uint64_t words[RANKS][PAGE / 8];
	struct rank_memory {
		char before[PAGE], inbox[RANKS][CELLS][CELL_BYTES];
		char doomed[CELL_BYTES];
		struct {
			char sources[RANKS][CELLS][CELL_BYTES], landings[RANKS][CELLS][CELL_BYTES];
			char decoy[CELL_BYTES];
			char scrap[CELL_BYTES]; /* The local side of operations on DOOMED. */
		} local;
	} ranks[RANKS];
} memory;

struct cell {
	bool full;             /* It has been put to, and not yet poisoned. */
	bool putting, getting; /* That request is open. */
	size_t offset, len;
	uint64_t pattern;
	int op;      /* The number of its put among the pair's operations. */
	int signals; /* How many had been sent before it. */
};

/* An origin and a target. */
struct pair {
	int origin, target;
	int ops, total; /* The last one is a signal. */
	int signals, seen;
	int open_gets;
	int view;
	bool may_fail; /* One of the two has quit. */
	struct cell cells[CELLS];
};

enum kind {
	PUT,
	SIGNAL,
	GET,
	FLUSH,
	DECOY, /* A put that the next one overwrites. */
	DOOMED_PUT,
	DOOMED_GET
};

struct request {
	struct weft_rma_req *req;
	enum kind kind;
	struct pair *pair;
	int cell, op, signals;
};

struct rank {
	int number;
	char handle[WEFT_HANDLE_BYTES];
	struct weft_rma_group *group; /* It is NULL once it is closed. */
	struct weft_rma_region *regions[FIRST_VIEW + MANY_VIEWS];
	int registered;
	uint64_t paused_until; /* Of its join and its registrations. */
	volatile uint32_t abort_flag;
	bool joined, in_call, has_quit;
	bool polls;          /* It calls for progress. Otherwise only the thread serves it. */
	bool leaves;         /* It tests nothing while it has anything else to do. */
	bool closes_at_once; /* It does not wait until its own signals have been seen. */
	bool local_is_gone, doomed_is_gone;
	int open;
	struct request requests[MANY_OPEN];
};

static struct run {
	struct rank ranks[RANKS];
	struct pair pairs[RANKS][RANKS];
	int views, most_open;
	bool only_signals, deregistering;
	int ops;                  /* How many all ranks have started. */
	int victim, doomed_at_op; /* The rank that deregisters DOOMED, or -1. */
	int quitter, quit_at_op;  /* The rank that gives up in the middle, or -1. */
} run;

static void print_state(void)
{
	fprintf(stderr, "victim %d, quitter %d, %d views\n", run.victim, run.quitter, run.views);
	for (int i = 0; i < RANKS * RANKS; i++) {
		const struct pair *pair = &run.pairs[i / RANKS][i % RANKS];

		if (pair->total)
			fprintf(stderr,
				"%d to %d: %d of %d operations, %d of %d signals seen, %d gets "
				"open\n",
				pair->origin, pair->target, pair->ops, pair->total, pair->seen,
				pair->signals, pair->open_gets);
	}
	for (const struct rank *rank = run.ranks; rank < run.ranks + RANKS; rank++)
		fprintf(stderr, "rank %d: %d open%s\n", rank->number, rank->open,
			rank->group ? "" : ", closed");
}

static char *inbox_of(const struct pair *pair, int cell)
{
	return memory.ranks[pair->target].inbox[pair->origin][cell] + pair->cells[cell].offset;
}

static char *source_of(const struct pair *pair, int cell)
{
	return memory.ranks[pair->origin].local.sources[pair->target][cell];
}

static char *landing_of(const struct pair *pair, int cell)
{
	return memory.ranks[pair->origin].local.landings[pair->target][cell];
}

static bool holds(const char *bytes, const struct cell *cell)
{
	return pattern_holds(bytes, cell->len, cell->pattern);
}

static int signals_in_word(const struct pair *pair)
{
	return (int)(memory.words[pair->target][0] >> COUNT_BITS * pair->origin) %
	       (1 << COUNT_BITS);
}

/* A cell that is being got is poisoned afterwards. */
static void read_cells(struct pair *pair)
{
	for (int i = 0; i < CELLS; i++) {
		struct cell *cell = &pair->cells[i];

		if (!cell->full || cell->signals >= pair->seen)
			continue;
		CHECK(holds(inbox_of(pair, i), cell));
		if (cell->getting)
			continue;
		memset(inbox_of(pair, i), POISON, cell->len);
		cell->full = false;
	}
}

static void poll_words(void)
{
	for (int i = 0; i < RANKS * RANKS; i++) {
		struct pair *pair = &run.pairs[i / RANKS][i % RANKS];
		int count = signals_in_word(pair);

		if (count == pair->seen)
			continue;
		CHECK(count > pair->seen && count <= pair->signals &&
		      run.ranks[pair->target].group);
		pair->seen = count;
		read_cells(pair);
	}
}

/* A get or a flush is done only when the pair's earlier operations have taken effect. */
static void check_earlier_ops(const struct request *request)
{
	const struct pair *pair = request->pair;

	CHECK(signals_in_word(pair) >= request->signals);
	for (int i = 0; i < CELLS && run.ranks[pair->target].group; i++)
		CHECK(!pair->cells[i].full || pair->cells[i].op > request->op ||
		      holds(inbox_of(pair, i), &pair->cells[i]));
}

static bool is_get(enum kind kind)
{
	return kind == GET || kind == FLUSH || kind == DOOMED_GET;
}

static void on_end(const struct request *request, int err)
{
	struct pair *pair = request->pair;
	struct cell *cell = &pair->cells[request->cell];

	if (err == -ERANGE && request->kind >= DOOMED_PUT) {
		CHECK(run.ranks[pair->target].doomed_is_gone || pair->may_fail);
		world.seen[REGION_REVOKED]++;
	} else if (err) {
		CHECK(pair->may_fail && (err == -ENOTCONN || err == -ECANCELED || err == -ERANGE));
		world.seen[REQUEST_FAILED]++;
		pair->total = pair->ops;
	} else if (is_get(request->kind)) {
		check_earlier_ops(request);
	}
	pair->open_gets -= is_get(request->kind);
	if (request->kind == PUT) {
		memset(source_of(pair, request->cell), 0xee, cell->len);
		cell->putting = false;
	} else if (request->kind == GET) {
		CHECK(err || holds(landing_of(pair, request->cell), cell));
		/* The answer to a get that has failed may still come. */
		if (!err)
			memset(landing_of(pair, request->cell), POISON, cell->len);
		cell->getting = false;
		if (run.ranks[pair->target].group)
			read_cells(pair);
	}
}

static bool test_request(struct rank *rank, int at)
{
	struct request request = rank->requests[at];
	int err = weft_rma_test(request.req);

	if (err == -EAGAIN)
		return false;
	rank->requests[at] = rank->requests[--rank->open];
	on_end(&request, err);
	return true;
}

/* Test one request, or now and then all. */
static bool test_requests(struct rank *rank)
{
	bool any = false;

	if (draw(8))
		return test_request(rank, (int)draw((size_t)rank->open));
	for (int i = rank->open; i--;)
		any |= test_request(rank, i);
	return any;
}

static size_t draw_len(void)
{
	return 1 + (world.bulk || !draw(8) ? CELL_BYTES - LINE - 1 - draw(3000) : draw(1500));
}

/* Aim at a cell through the next view that this rank has registered. */
static void aim(struct rank *rank, struct pair *pair, int cell, const char *local,
		struct weft_rma_op *op)
{
	pair->view = (pair->view + 1) % (rank->registered - FIRST_VIEW);
	op->len = pair->cells[cell].len;
	op->local = rank->regions[LOCAL];
	op->local_offset = (uint64_t)(local - (char *)&memory.ranks[rank->number].local);
	op->remote = rank->regions[FIRST_VIEW + pair->view];
	op->remote_offset =
		(uint64_t)(inbox_of(pair, cell) - memory.ranks[pair->target].inbox[0][0]) +
		8 * (uint64_t)pair->view;
}

static void add_signal(struct rank *rank, struct pair *pair, struct weft_rma_op *op)
{
	op->signal = rank->regions[WORDS];
	op->signal_value = UINT64_C(1) << COUNT_BITS * rank->number;
	pair->signals++;
}

static void prepare_put(struct rank *rank, struct pair *pair, int at, struct weft_rma_op *op)
{
	struct cell *cell = &pair->cells[at];

	CHECK(all_bytes_are(inbox_of(pair, at), cell->len, POISON));
	*cell = (struct cell){
		.full = true, .putting = true, .op = pair->ops, .signals = pair->signals
	};
	cell->offset = draw(2) ? 0 : draw(LINE);
	cell->len = draw_len();
	cell->pattern = random_next(&world.random);
	pattern_fill(source_of(pair, at), cell->len, cell->pattern);
	aim(rank, pair, at, source_of(pair, at), op);
	if (draw(2))
		add_signal(rank, pair, op);
}

static void prepare_doomed(struct rank *rank, enum kind kind, struct weft_rma_op *op)
{
	op->len = draw_len();
	op->local = rank->regions[LOCAL];
	op->local_offset = (uint64_t)(memory.ranks[rank->number].local.scrap -
				      (char *)&memory.ranks[rank->number].local);
	op->remote = rank->regions[DOOMED];
	if (kind == DOOMED_PUT && draw(2)) {
		op->signal = rank->regions[DOOMED];
		op->signal_offset = CELL_BYTES - 8;
		op->signal_value = 1;
	}
}

/* Gets go on, uncounted, for as long as the victim's call to deregister lasts. */
static bool is_pestering(const struct pair *pair)
{
	return pair->target == run.victim && pair->origin != run.victim && run.deregistering;
}

/* Returns -1 if the pair must wait for its reader. */
static int choose_kind(const struct pair *pair, const struct cell *cell)
{
	if (is_pestering(pair))
		return DOOMED_GET;
	if (pair->ops == pair->total - 1 || (run.only_signals && draw(32)))
		return SIGNAL;
	if (pair->target == run.victim && pair->origin != run.victim && draw(2))
		return draw(3) ? DOOMED_PUT : DOOMED_GET;
	if (!draw(12))
		return draw(2) ? SIGNAL : FLUSH;
	if (!cell->full)
		return cell->putting ? -1 : PUT;
	if (!cell->getting && !draw(3))
		return GET;
	return cell->signals == pair->signals ? SIGNAL : -1;
}

static int call(struct rank *rank, struct request *request, const struct weft_rma_op *op)
{
	if (request->kind == FLUSH)
		return weft_rma_flush(rank->group, op->rank, &request->req);
	if (is_get(request->kind))
		return weft_rma_get(rank->group, op, &request->req);
	return weft_rma_put(rank->group, op, &request->req);
}

/* Put other bytes over the end of what `op` is about to write. */
static void start_decoy(struct rank *rank, struct pair *pair, struct weft_rma_op op)
{
	struct request request = { .kind = DECOY, .pair = pair };
	size_t skipped = draw(2) ? op.len - 1 - draw(WEFT_MIN(op.len, LINE)) : draw(op.len);
	int err;

	op.len -= skipped;
	op.remote_offset += skipped;
	op.local_offset =
		offsetof(struct rank_memory, local.decoy) - offsetof(struct rank_memory, local);
	op.signal = NULL;
	err = call(rank, &request, &op);
	if (err)
		on_end(&request, err);
	else
		rank->requests[rank->open++] = request;
}

static bool start_op(struct rank *rank, struct pair *pair, bool more)
{
	struct weft_rma_op op = { .rank = pair->target, .more = more };
	int at = (int)draw(CELLS), kind, err;
	struct request request;

	if (pair->ops == pair->total || rank->open == run.most_open ||
	    rank->registered <= FIRST_VIEW || (kind = choose_kind(pair, &pair->cells[at])) < 0)
		return false;
	request = (struct request){ NULL, (enum kind)kind, pair, at, pair->ops, pair->signals };
	if (kind == PUT) {
		prepare_put(rank, pair, at, &op);
	} else if (kind == SIGNAL) {
		add_signal(rank, pair, &op);
	} else if (kind == GET) {
		CHECK(all_bytes_are(landing_of(pair, at), CELL_BYTES, POISON));
		pair->cells[at].getting = true;
		aim(rank, pair, at, landing_of(pair, at), &op);
	} else if (kind != FLUSH) {
		prepare_doomed(rank, request.kind, &op);
	}
	pair->total += is_pestering(pair);
	pair->ops++;
	pair->open_gets += is_get(request.kind);
	run.ops++;
	/*
	 * The target's thread does not run for a while, once the slots are bound, so the ring
	 * fills.
	 */
	if (run.only_signals && run.ops == 2 * MANY_OPEN)
		world.rma_thread_held_until = world.now + 500 * WEFT_MSEC;
	world.deadline = world.now + PATIENCE_NS;
	if (kind == PUT && rank->open + 1 < run.most_open && !draw(4))
		start_decoy(rank, pair, op);
	err = call(rank, &request, &op);
	if (err)
		on_end(&request, err);
	else
		rank->requests[rank->open++] = request;
	return true;
}

static bool start_ops(struct rank *rank)
{
	bool batch = !draw(4), any = false;
	struct pair *pair = &run.pairs[rank->number][draw(RANKS)];

	for (size_t count = batch ? 1 + draw((size_t)run.most_open) : 1; count; count--)
		any |= start_op(rank, pair, batch);
	if (any && batch)
		weft_rma_progress(rank->group);
	return any;
}

static struct weft_range range_of(int rank, int region)
{
	struct rank_memory *own = &memory.ranks[rank];
	size_t lead = 8 * (size_t)(region - FIRST_VIEW);
	struct weft_range range = { memory.words[rank], .len = PAGE };

	if (region == LOCAL)
		range = (struct weft_range){ &own->local, .len = sizeof(own->local) };
	else if (region == DOOMED)
		range = (struct weft_range){ own->doomed, .len = sizeof(own->doomed) };
	else if (region >= FIRST_VIEW)
		range = (struct weft_range){ (char *)own + PAGE - lead,
					     .len = sizeof(own->inbox) + lead };
	range.gpu = is_in_gpu(range.data);
	range.dmabuf_fd = -1;
	return range;
}

static void set_up_some_more(struct rank *rank)
{
	void *handles[RANKS] = { run.ranks[0].handle, run.ranks[1].handle, run.ranks[2].handle };

	if (!rank->joined) {
		CHECK(!weft_rma_join(rank->group, handles, RANKS, rank->number, &rank->abort_flag));
		rank->joined = true;
	} else {
		struct weft_range range = range_of(rank->number, rank->registered);

		CHECK(!weft_rma_register(rank->group, &range, rank->registered == WORDS && draw(2),
					 &rank->regions[rank->registered]));
		rank->registered++;
	}
	if (!draw(8 * (size_t)(FIRST_VIEW + run.views)))
		rank->paused_until = world.now + draw(100) * WEFT_MSEC;
}

/* A call that may sleep. The rest of the world goes on meanwhile. */
static void deregister(struct rank *rank, int region)
{
	rank->in_call = true;
	weft_rma_deregister(rank->regions[region]);
	rank->in_call = false;
}

static void deregister_doomed(struct rank *rank)
{
	rank->doomed_is_gone = run.deregistering = true;
	deregister(rank, DOOMED);
	run.deregistering = false;
	memset(memory.ranks[rank->number].doomed, POISON, CELL_BYTES);
}

static void close_rank(struct rank *rank)
{
	struct rank_memory *own = &memory.ranks[rank->number];
	int err = weft_rma_error(rank->group);

	CHECK(!err || run.quitter >= 0 || (err == -ERANGE && run.victim >= 0));
	rank->in_call = true;
	weft_rma_close(rank->group);
	poll_words();
	rank->group = NULL;
	if (!rank->doomed_is_gone)
		memset(own->doomed, POISON, CELL_BYTES);
	if (!rank->local_is_gone)
		memset(own->local.scrap, POISON, CELL_BYTES);
	if (run.quitter < 0)
		return;
	memset(own->inbox, POISON, sizeof(own->inbox));
	if (!rank->local_is_gone)
		memset(&own->local, POISON, sizeof(own->local));
}

/* Every request on the memory has ended when the call returns, well or not. */
static void deregister_local(struct rank *rank)
{
	deregister(rank, LOCAL);
	for (int i = rank->open; i--;)
		if (rank->requests[i].kind != SIGNAL && rank->requests[i].kind != FLUSH)
			CHECK(test_request(rank, i));
	memset(&memory.ranks[rank->number].local, POISON, sizeof(memory.ranks->local));
	rank->local_is_gone = true;
}

static void quit(struct rank *rank)
{
	rank->has_quit = true;
	for (int other = 0; other < RANKS; other++) {
		struct pair *out = &run.pairs[rank->number][other];

		out->may_fail = run.pairs[other][rank->number].may_fail = true;
		out->total = out->ops;
	}
	if (rank->registered < FIRST_VIEW + run.views || draw(2))
		close_rank(rank);
	else if (draw(2))
		deregister_local(rank);
	else
		rank->abort_flag = 1;
}

static bool is_finished(const struct pair *pair)
{
	if (pair->may_fail)
		return !run.ranks[pair->origin].group ||
		       (pair->ops == pair->total && !pair->open_gets);
	return pair->ops == pair->total && pair->seen == pair->signals && !pair->open_gets;
}

static bool may_close(const struct rank *rank)
{
	for (int other = 0; other < RANKS; other++) {
		const struct pair *out = &run.pairs[rank->number][other];

		if (out->ops < out->total || (!rank->closes_at_once && !is_finished(out)) ||
		    !is_finished(&run.pairs[other][rank->number]))
			return false;
	}
	return !rank->open;
}

static bool waits_for_reader(const struct rank *rank)
{
	for (const struct pair *out = run.pairs[rank->number];
	     out < run.pairs[rank->number] + RANKS; out++)
		if (!out->may_fail && out->seen < out->signals)
			return true;
	return false;
}

/* A victim that finds a put half placed takes that moment. */
static bool should_deregister(const struct rank *rank)
{
	return rank->number == run.victim && rank->registered > DOOMED && !rank->doomed_is_gone &&
	       (run.ops >= run.doomed_at_op ||
		socket_is_filling(memory.ranks[rank->number].doomed, CELL_BYTES));
}

/* Whatever this moves shows on the wires, so it does not count as an event. */
static bool make_progress(struct rank *rank)
{
	weft_rma_progress(rank->group);
	return false;
}

static bool step_rank(void)
{
	struct rank *rank = &run.ranks[draw(RANKS)];
	bool is_set_up = rank->registered == FIRST_VIEW + run.views;

	world.host = rank->number % 2;
	world.connected |= memory.words[0][0] || run.ops > 8;
	if (!rank->group || rank->in_call || world.now < world.hosts[world.host].stopped_until)
		return false;
	if (rank->number == run.quitter && run.ops >= run.quit_at_op && !rank->has_quit)
		quit(rank);
	else if (should_deregister(rank))
		deregister_doomed(rank);
	else if (!is_set_up && world.now >= rank->paused_until && draw(4))
		set_up_some_more(rank);
	else if (may_close(rank))
		close_rank(rank);
	else if (draw(2))
		return start_ops(rank);
	else if (rank->open && !(rank->leaves && waits_for_reader(rank)) && draw(4))
		return test_requests(rank);
	else if (rank->polls && rank->joined && world.now >= world.rma_thread_held_until)
		return make_progress(rank);
	else
		return false;
	return true;
}

/*
 * Ranks 1 and 2 both reach rank 0, except in the long schedules. Returns the number of operations.
 */
static int draw_pairs(int long_total)
{
	int sum = 0, chosen = (int)draw((size_t)RANKS * RANKS);

	for (int i = 0; i < RANKS * RANKS; i++) {
		struct pair *pair = &run.pairs[i / RANKS][i % RANKS];

		*pair = (struct pair){ .origin = i / RANKS, .target = i % RANKS };
		if (long_total)
			pair->total = i == chosen ? long_total : 0;
		else if ((pair->origin && !pair->target) || !draw(6))
			pair->total = 1 + (int)draw(24);
		sum += pair->total;
	}
	return sum;
}

/* GPU memory is that of the first few ranks, and perhaps the words. */
static void draw_gpu_memory(bool rdma)
{
	char *start = draw(4) ? (char *)&memory : (char *)memory.ranks;

	world.gpu = draw(3) ? NULL : start;
	world.gpu_bytes = world.gpu ? (size_t)((char *)&memory.ranks[1 + draw(RANKS)] - start) : 0;
	world.has_stager = true;
	world.config.gdr_flush_disable = false;
	for (int host = 0; host < 2; host++)
		world.hosts[host].device.takes_gpu_pointers = rdma && world.gpu;
}

static void draw_schedule(uint64_t seed, bool rdma)
{
	size_t shape, ops;

	world_draw(seed, rdma, NULL, 0);
	draw_gpu_memory(rdma);
	world.ctrl_depth = draw(2) ? 8 : 256;
	memset(&run, 0, sizeof(run));
	memset(memory.words, 0, sizeof(memory.words));
	shape = draw(64);
	run.only_signals = shape == 0;
	run.views = shape == 1 ? MANY_VIEWS : 1 + (int)draw(shape ? 3 : 1);
	run.most_open = run.only_signals ? MANY_OPEN : 1 + (int)draw(16);
	world.bulk = shape > 1 && !draw(6);
	world.fault_odds *= shape > 1 ? 2 : 32;
	ops = (size_t)draw_pairs(run.only_signals ? MANY_SIGNALS : shape == 1 ? 3 * MANY_VIEWS : 0);
	run.victim = draw(4) ? -1 : (int)draw(2);
	run.doomed_at_op = (int)draw(ops);
	run.quitter = draw(6) ? -1 : (int)draw(RANKS);
	run.quit_at_op = (int)draw(ops);
	for (int i = 0; i < RANKS; i++) {
		struct rank *rank = &run.ranks[i];

		pattern_fill(memory.ranks[i].doomed, CELL_BYTES, seed);
		pattern_fill(memory.ranks[i].local.scrap, CELL_BYTES, ~seed);
		rank->number = i;
		rank->polls = draw(2);
		rank->leaves = !draw(4);
		rank->closes_at_once = draw(2);
		world.host = i % 2;
		CHECK(!weft_rma_open(world.host, rank->handle, &rank->group));
	}
}

static void check_memory_is_untouched(void)
{
	for (struct rank_memory *own = memory.ranks; own < memory.ranks + RANKS; own++) {
		CHECK(all_bytes_are((char *)own, offsetof(struct rank_memory, local), POISON));
		CHECK(all_bytes_are(own->local.landings[0][0], sizeof(own->local.landings),
				    POISON));
		CHECK(all_bytes_are(own->local.scrap, CELL_BYTES, POISON));
	}
}

static void run_schedule(uint64_t seed, bool rdma)
{
	draw_schedule(seed, rdma);
	while (run.ranks[0].group || run.ranks[1].group || run.ranks[2].group)
		world_step();
	world_settle();
	check_memory_is_untouched();
	for (int i = 0; i < RANKS * RANKS; i++) {
		const struct pair *pair = &run.pairs[i / RANKS][i % RANKS];

		CHECK(signals_in_word(pair) == pair->seen);
		CHECK(pair->may_fail || pair->seen == pair->signals);
		world.seen[RING_WRAPPED] += pair->seen > MANY_SIGNALS / 2;
		world.seen[SLOT_REBOUND] += run.views == MANY_VIEWS && pair->ops == 3 * MANY_VIEWS;
	}
}

static void run_schedules(bool rdma, uint64_t expected)
{
	static const struct workload operations = { run_schedule, step_rank, poll_words,
						    print_state };

	memset(memory.ranks, POISON, sizeof(memory.ranks));
	world_run(&operations, rdma, 1000,
		  expected | EVENT(RETRANSMITTED) | EVENT(LOST_ACK) | EVENT(FAULT_IN_RETRANSMIT) |
			  EVENT(CORRUPTED) | EVENT(REGION_REVOKED) | EVENT(REQUEST_FAILED) |
			  EVENT(RING_WRAPPED) | EVENT(SLOT_REBOUND));
}

Test(one_sided, over_rdma)
{
	run_schedules(true, EVENT(LATE_WRITE) | EVENT(BACKUP_USED) | EVENT(DROPPED_TO_TCP) |
				    EVENT(FLUSH_NEEDED) | EVENT(DEAD_KEY_REFUSED));
}

Test(one_sided, over_tcp)
{
	run_schedules(false, 0);
}
