/* What must hold when a signal shows, when a request ends, and when a schedule does. */
#include "tests/schedules/one_sided.h"

static bool holds(const char *bytes, const struct cell *cell)
{
	return pattern_holds(bytes, cell->len, cell->pattern);
}

int signals_in_word(const struct pair *pair)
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

void poll_words(void)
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

void on_end(const struct request *request, int err)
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

void check_memory_is_untouched(void)
{
	for (struct rank_memory *own = memory.ranks; own < memory.ranks + RANKS; own++) {
		CHECK(all_bytes_are((char *)own, offsetof(struct rank_memory, local), POISON));
		CHECK(all_bytes_are(own->local.landings[0][0], sizeof(own->local.landings),
				    POISON));
		CHECK(all_bytes_are(own->local.scrap, CELL_BYTES, POISON));
	}
}
