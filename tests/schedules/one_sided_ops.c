/* Drawing an origin's next operations, and making the calls that start and test them. */
#include "base/clock.h"
#include "tests/schedules/one_sided.h"

bool test_request(struct rank *rank, int at)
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
bool test_requests(struct rank *rank)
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

static void start_request(struct rank *rank, struct request request, const struct weft_rma_op *op)
{
	int err = call(rank, &request, op);

	if (err)
		on_end(&request, err);
	else
		rank->requests[rank->open++] = request;
}

/* Put other bytes over the end of what `op` is about to write. */
static void start_decoy(struct rank *rank, struct pair *pair, struct weft_rma_op op)
{
	size_t skipped = draw(2) ? op.len - 1 - draw(WEFT_MIN(op.len, LINE)) : draw(op.len);

	op.len -= skipped;
	op.remote_offset += skipped;
	op.local_offset =
		offsetof(struct rank_memory, local.decoy) - offsetof(struct rank_memory, local);
	op.signal = NULL;
	start_request(rank, (struct request){ .kind = DECOY, .pair = pair }, &op);
}

static bool start_op(struct rank *rank, struct pair *pair, bool more)
{
	struct weft_rma_op op = { .rank = pair->target, .more = more };
	int at = (int)draw(CELLS), kind;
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
	start_request(rank, request, &op);
	return true;
}

bool start_ops(struct rank *rank)
{
	bool batch = !draw(4), any = false;
	struct pair *pair = &run.pairs[rank->number][draw(RANKS)];

	for (size_t count = batch ? 1 + draw((size_t)run.most_open) : 1; count; count--)
		any |= start_op(rank, pair, batch);
	if (any && batch)
		weft_rma_progress(rank->group);
	return any;
}
