/* Seeded fault schedules of one-sided operations, in which ranks join, register, quit and close. */
#include <criterion/criterion.h>
#include <stdio.h>

#include "base/clock.h"
#include "tests/schedules/one_sided.h"

struct job_memory memory;
struct run run;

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
