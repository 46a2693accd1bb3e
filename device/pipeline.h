/*
 * A block's warps form a pipeline, through which batches of steps pass in order.
 *
 * 1. The opener, one warp, waits for the batch's rings (steps.h, p2p.h).
 * 2. The movers move the data. They begin a batch once they have all finished the one before.
 * 3. The closer, one warp, makes the memory fence and signals the peers.
 *
 * So the movers stall neither for a fence nor for a poll, unless a step needs its answer.
 */

constexpr unsigned OPENER = 0, CLOSER = 1, FIRST_MOVER = 2, MOVERS = THREADS / WARP - FIRST_MOVER;
constexpr unsigned MAX_BATCHES = 4; /* in the pipeline at once */
constexpr unsigned MAX_MOVES = WARP > WEFT_BATCH_STEPS ? WARP : WEFT_BATCH_STEPS;

/* Each place of a batch has a barrier of the first three kinds. */
constexpr unsigned OPENED = 0, MOVED = MAX_BATCHES, CLOSED = 2 * MAX_BATCHES,
		   COMPLETED = 3 * MAX_BATCHES;
static_assert(COMPLETED < BARRIERS);

/* What is true of some operand of a batch. */
enum batch_trait {
	HAS_STORES = 1,
	IS_IRREGULAR = 2,  /* It needs more than a loop over aligned vectors. */
	IS_INCOMPLETE = 4, /* It is a source that has yet to be unpacked, or is detached. */
	ENDS_PIPELINE = 8, /* The batch has nothing else, and none follows. */
};

/* If it has several moves, each has one source and one destination. */
struct batch {
	move moves[MAX_MOVES];
	uint64_t *progress; /* where to publish `reached` once the batch is done, or NULL */
	uint64_t reached;
	uint16_t count, traits;
};

/* This is in shared memory. */
struct pipeline {
	block_state self;
	barriers stages;
	/* A mover or the closer has given up. They then only pass the batches on. */
	volatile bool failed;
	batch batches[MAX_BATCHES];
	open_operand operands[WEFT_DEVICE_OPERANDS];
};

WEFT_DEVICE void begin_pipeline(pipeline &p)
{
	begin_barriers(p.stages);
	p.failed = false;
}

WEFT_DEVICE void await_stage(pipeline &p, unsigned barrier, unsigned warps)
{
	wait_at(p.stages, barrier, warps);
	jitter(p.self);
}

/* The opener's state, of which each of its threads has a copy. Its whole warp calls the methods. */
struct opener {
	unsigned depth;  /* how many batches may be in the pipeline: MAX_BATCHES, or 1 */
	uint32_t number; /* of the next batch */
	uint32_t closed; /* batches that it has seen closed */

	WEFT_DEVICE void await_closer(pipeline &p, unsigned most_open)
	{
		for (; number - closed > most_open; closed++)
			await_stage(p, CLOSED + closed % MAX_BATCHES, 2);
	}

	/* Returns false if the pipeline has failed. */
	WEFT_DEVICE bool await_room(pipeline &p)
	{
		await_closer(p, depth - 1);
		return !warp_any(p.failed);
	}

	WEFT_DEVICE batch &next_batch(pipeline &p) const
	{
		return p.batches[number % MAX_BATCHES];
	}

	WEFT_DEVICE open_operand *next_operands(pipeline &p) const
	{
		return p.operands + (number & (depth - 1)) * (WEFT_DEVICE_OPERANDS / MAX_BATCHES);
	}

	WEFT_DEVICE void publish(pipeline &p)
	{
		arrive_at(p.stages, OPENED + number % MAX_BATCHES, MOVERS + 1);
		number++;
	}

	/* The closer does not answer the last batch, so every barrier ends up empty. */
	WEFT_DEVICE void end(pipeline &p)
	{
		await_closer(p, depth - 1);
		if (!lane_number())
			next_batch(p).traits = ENDS_PIPELINE;
		publish(p);
		await_closer(p, 1);
	}
};

WEFT_DEVICE unsigned traits_of(const open_operand &operand, bool is_destination, uint32_t bytes)
{
	bool is_incomplete = !is_destination && operand.flags & (IS_DETACHED | WEFT_LINK_UNPACKS);

	return (is_destination && operand.address ? HAS_STORES : 0) |
	       (((uintptr_t)operand.address | bytes) % 16 ? IS_IRREGULAR : 0) |
	       (is_incomplete ? IS_INCOMPLETE | IS_IRREGULAR : 0);
}

/* Each thread of the opener gives the traits of its operands. */
WEFT_DEVICE void describe_batch(batch &b, unsigned count, unsigned own_traits)
{
	unsigned traits = 0;

	WEFT_UNROLL
	for (unsigned trait = HAS_STORES; trait <= IS_INCOMPLETE; trait *= 2)
		traits |= warp_any(own_traits & trait) ? trait : 0;
	if (!lane_number()) {
		b.count = (uint16_t)count;
		b.traits = (uint16_t)traits;
		b.progress = nullptr;
	}
}

/* Wait until a detached message has arrived, and point the source at it. */
WEFT_DEVICE bool await_placement(const block_state &self, const move &m, open_operand &source)
{
	const uint32_t *at = &source.hdr->placements[source.number % WEFT_RING_SLOTS];
	uint32_t placement;

	for (unsigned polls = 0; (placement = load_uncached(at)) == WEFT_UNPLACED;)
		if (should_stop_polling(self, source.peer, polls))
			return false;
	after_flag();
	if (placement == WEFT_AT_TARGET)
		source.address = m.operands[m.sources].address;
	return true;
}

/* All movers finish receiving a batch. Returns false if this thread has found a failure. */
WEFT_DEVICE_NOINLINE bool complete_sources(pipeline &p, const batch &b, unsigned warp)
{
	bool good = true, is_poller = !warp && !lane_number();

	for (const move *m = b.moves; m < b.moves + b.count; m++) {
		for (int i = 0; m->pieces && i < m->sources; i++) {
			if (m->operands[i].flags & WEFT_LINK_UNPACKS)
				unpack_source(m->operands[i], warp, MOVERS);
			if (good && is_poller && m->operands[i].flags & IS_DETACHED)
				good = await_placement(p.self, *m, m->operands[i]);
		}
	}
	if (!good)
		p.failed = true;
	await_stage(p, COMPLETED, MOVERS);
	for (const move *m = b.moves; m < b.moves + b.count; m++)
		for (int i = (int)lane_number(); good && m->pieces && i < m->sources; i += WARP)
			good = !(m->operands[i].flags & WEFT_LINK_UNPACKS) ||
			       check_unpacked(p.self, m->operands[i], m->call_hash);
	return good;
}

/* Any batch can be moved this way. */
template <bool MAY_REDUCE>
WEFT_DEVICE_NOINLINE void move_irregular(pipeline &p, const batch &b, unsigned warp)
{
	bool good = !(b.traits & IS_INCOMPLETE) || complete_sources(p, b, warp);

	for (unsigned i = 0; i < b.count && !warp_any(!good || p.failed); i++)
		good = move_share<MAY_REDUCE>(p.self, b.moves[(block_number() + i) % b.count],
					      (warp + 2 * i) % MOVERS, MOVERS);
	if (!good)
		p.failed = true;
}

/*
 * Blocks start with different moves of a batch, so that on a mesh they use different links. Each
 * move starts at another warp, so that short ones run side by side.
 */
WEFT_DEVICE void copy_all(const batch &b, unsigned warp)
{
	unsigned count = b.count, index = count > 1 ? block_number() % count : 0;

	for (unsigned left = count; left; left--) {
		copy_vectors(b.moves[index], { 0, (uint16_t)warp, MOVERS });
		index = index + 1 < count ? index + 1 : 0;
		warp = warp + 2 < MOVERS ? warp + 2 : warp + 2 - MOVERS;
	}
}

template <bool MAY_REDUCE> WEFT_DEVICE void run_mover(pipeline &p)
{
	const unsigned warp = thread_number() / WARP - FIRST_MOVER;

	for (unsigned place = 0, traits = 0; !(traits & ENDS_PIPELINE);
	     place = (place + 1) % MAX_BATCHES) {
		const batch &b = p.batches[place];

		await_stage(p, OPENED + place, MOVERS + 1);
		traits = b.traits;
		if (unlikely(traits & IS_IRREGULAR))
			move_irregular<MAY_REDUCE>(p, b, warp);
		else if (traits != HAS_STORES)
			;
		else if (!MAY_REDUCE || (b.moves->sources == 1 && !p.self.reduction.scales))
			copy_all(b, warp);
		else if (b.moves->sources == 1)
			move_irregular<MAY_REDUCE>(p, b, warp);
		else
			reduce_any_vectors(p.self, *b.moves, { 0, (uint16_t)warp, MOVERS });
		arrive_at(p.stages, MOVED + place, MOVERS + 1);
	}
}

/* Returns false if a source was revoked, and then it has passed nothing on. */
WEFT_DEVICE bool close_batch(const block_state &self, const batch &b)
{
	/* Each thread takes a move, or else some of the one move's operands. */
	const move &m = b.moves[b.count > 1 ? lane_number() : 0];
	bool has_move = (b.count == 1 || lane_number() < b.count) && m.pieces, revoked = false;
	int first = b.count > 1 ? 0 : (int)lane_number(), step = b.count > 1 ? 1 : WARP;

	WEFT_NO_UNROLL
	for (int i = first; has_move && i < m.sources; i += step) {
		const open_operand source = m.operands[i];

		if (was_revoked(self, source))
			revoked = true;
		else if (source.hdr)
			close_source(source);
	}
	if (warp_any(revoked))
		return false;
	WEFT_NO_UNROLL
	for (int i = first; has_move && i < m.destinations; i += step)
		if (m.operands[m.sources + i].hdr)
			close_destination(self, m.operands[m.sources + i], m.call_hash);
	if (unlikely(b.progress) && !lane_number())
		store_flag(b.progress, b.reached, false, false);
	return true;
}

WEFT_DEVICE void run_closer(pipeline &p)
{
	for (unsigned place = 0;; place = (place + 1) % MAX_BATCHES) {
		await_stage(p, MOVED + place, MOVERS + 1);
		if (p.batches[place].traits & ENDS_PIPELINE)
			return;
		if (!warp_any(p.failed) && !close_batch(p.self, p.batches[place]))
			p.failed = true;
		arrive_at(p.stages, CLOSED + place, 2);
	}
}

/*
 * The whole block runs the pipeline until it is empty. open(opener) returns whether it went well,
 * and so does this.
 */
template <bool MAY_REDUCE, class Open>
WEFT_DEVICE bool run_pipeline(pipeline &p, unsigned depth, Open open)
{
	unsigned warp = thread_number() / WARP;
	bool good = true;

	if (warp == OPENER) {
		opener o = { depth, 0, 0 };

		good = !warp_any(load_uncached(&p.self.state->stopped)) && open(o);
		o.end(p);
	} else if (warp == CLOSER) {
		run_closer(p);
	} else {
		run_mover<MAY_REDUCE>(p);
	}
	return !sync_block(p.self, !good || p.failed);
}
