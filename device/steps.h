/*
 * Running a work's steps. In each, a thread for each operand waits for its ring; then all threads
 * move the data; then the first ones signal.
 */

/* Where a step's chunks are in this slice: chunk c is at base + c * chunk. */
struct extent {
	uint64_t base, chunk;
	uint32_t bytes;
};

WEFT_DEVICE uint64_t least(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

WEFT_DEVICE extent extent_of(const weft_work &work, const weft_device_step &step, uint64_t slice)
{
	uint64_t piece = work.chunk_bytes, span = (uint64_t)step.chunk_count;
	uint64_t first = slice * piece * (work.chunks ? work.chunks : 1);

	if (!work.chunks)
		return { first, work.bytes, (uint32_t)(span * least(piece, work.bytes - first)) };
	return { first, piece,
		 (uint32_t)least(span * piece,
				 work.bytes -
					 least(first + (uint64_t)step.chunk * piece, work.bytes)) };
}

WEFT_DEVICE char *address_of(const weft_work &work, const extent &e,
			     const weft_device_operand &operand)
{
	return work.buffers[operand.buffer] + e.base + (uint64_t)operand.index * e.chunk;
}

/* Where that reader can find exactly what the step sends in the caller's buffers, or 0. */
WEFT_DEVICE uint64_t loan_for(const block &self, const weft_device_step &step, const extent &e,
			      const weft_device_operand &reader)
{
	const weft_work &work = self.work;

	if (!work.zcopy_buffers || step.zcopy_operand < 0 || !may_be_lent(work, reader, e.bytes))
		return 0;
	const weft_device_operand home = step.operands[step.zcopy_operand];
	uint64_t address = (uintptr_t)address_of(work, e, home);

	if (!(work.zcopy_buffers >> home.buffer & 1))
		return 0;
	if (!(reader.link_flags & WEFT_LINK_IPC_REG))
		return address;
	/* A graph may outlive its window, which is then empty or another buffer's. */
	const weft_ipc_reg *window = self.state->ipc_regs + work.ipc_regs[home.buffer];
	uint64_t offset = address - load_now(&window->start);
	uint64_t bytes = load_now(&window->bytes),
		 theirs = load_now(&window->mapped_at[reader.local_rank]);

	return theirs && offset < bytes && e.bytes <= bytes - offset ? theirs + offset : 0;
}

/* As with a sequence lock: the flag is raised before a lent buffer changes, and read after it. */
WEFT_DEVICE bool was_withdrawn(const block &self, const motion &m, unsigned ring)
{
	for (int i = (int)thread_number(); i < m.step.sources; i += THREADS) {
		const weft_device_operand operand = m.step.operands[i];

		if (operand.rings && may_be_lent(self.work, operand, m.bytes) &&
		    load_now(&end_of(self.work, operand, ring).hdr->zcopy_revoked)) {
			report(self, WEFT_FAULT_ZCOPY_REVOKED, operand.index, 0, 0);
			return true;
		}
	}
	return false;
}

WEFT_DEVICE bool open_operand(block &self, const motion &m, const extent &e, int i, unsigned ring)
{
	const weft_device_operand operand = m.step.operands[i];

	if (!operand.rings) {
		self.places[i] = address_of(self.work, e, operand);
		return true;
	}
	const ring_end end = end_of(self.work, operand, ring);

	if (i < m.step.sources) {
		expect_source(self, end, i);
		return open_source(self, end, i, m.bytes);
	}
	if (!open_destination(self, end, i, m.bytes, loan_for(self, m.step, e, operand)))
		return false;
	if (operand.link_flags & WEFT_LINK_COLLNET)
		store_now(&end.hdr->collnet_ops[slot_number(self.work, self.numbers[i])],
			  (uint32_t)(self.work.collnet_op + WEFT_COLLNET_OP_HOST(m.step.chunk)));
	return true;
}

WEFT_DEVICE void close_operand(const block &self, const motion &m, int i, unsigned ring)
{
	const weft_device_operand operand = m.step.operands[i];

	if (!operand.rings)
		return;
	if (i < m.step.sources)
		close_source(self, end_of(self.work, operand, ring), i);
	else
		close_destination(self, end_of(self.work, operand, ring), i);
}

WEFT_DEVICE bool perform(block &self, const weft_device_step &step, uint64_t slice, unsigned ring)
{
	const weft_work &work = self.work;
	extent e = extent_of(work, step, slice);
	motion m = { step, e.bytes, nullptr };
	int count = step.sources + step.destinations;
	uintptr_t spread, stored = 0;
	bool failed = false;

	if (!e.bytes && work.number) /* past the end of the data; an empty send is a message */
		return true;
	if (work.bias && !step.operands[step.sources].rings)
		m.bias = work.bias + e.base + (uint64_t)step.operands[step.sources].index * e.chunk;
	for (int i = (int)thread_number(); i < count && !failed; i += THREADS)
		failed = !open_operand(self, m, e, i, ring);
	if (meet(self, failed) || (step.unpacks && !unpack_sources(self, m, ring)))
		return false;
	spread = (uintptr_t)m.bias;
	for (int i = 0; i < count; i++) {
		spread |= (uintptr_t)self.places[i];
		stored |= i >= step.sources && self.places[i] &&
			  (step.sources > 1 || self.places[i] != self.places[0] || m.bias ||
			   work.reduction.scales);
	}
	if (work.protocol != WEFT_SIMPLE)
		clean_slots(self, m);
	failed = stored && !move(self, m, work.protocol == WEFT_SIMPLE && spread % 16 == 0);
	if (meet(self, failed) ||
	    (m.bytes >= WEFT_ZCOPY_MIN_GPU && meet(self, was_withdrawn(self, m, ring))))
		return false;
	for (int i = (int)thread_number(); i < count; i += THREADS)
		close_operand(self, m, i, ring);
	return true;
}

/* The caller's buffers are its own again only when they have been read, or disowned. */
WEFT_DEVICE bool call_in_loans(const block &self, const weft_device_step *steps, unsigned ring,
			       bool good)
{
	bool windows =
		self.work.ipc_regs[WEFT_BUFFER_INPUT] || self.work.ipc_regs[WEFT_BUFFER_OUTPUT];

	for (const weft_device_step *step = steps; step == steps || !step[-1].ends_worker; step++) {
		for (int i = step->sources + (int)thread_number();
		     i < step->sources + step->destinations; i += THREADS) {
			const weft_device_operand operand = step->operands[i];

			if (!operand.rings || !(operand.link_flags & WEFT_LINK_ZCOPY) ||
			    (operand.link_flags & WEFT_LINK_IPC_REG && !windows))
				continue;
			const ring_end end = end_of(self.work, operand, ring);
			weft_ring_count count = *end.count;

			good = good && await_reader(self, end, count, 0);
			if (!good) {
				store_now(&end.hdr->zcopy_revoked, 1u);
				fence(true);
			}
		}
	}
	return !meet(self, !good);
}

/*
 * Where workers wait for each other there is one ring, and all do every slice. So a worker's own
 * mark tells it the number of the slice in the others'.
 */
WEFT_DEVICE bool await_worker(const block &self, const weft_device_step &step, uint64_t mark)
{
	bool failed = false;

	if (!thread_number()) {
		for (unsigned polls = 0;
		     !failed && load_flag(self.work.progress + step.after_worker) <=
					(mark >> 32 << 32) + step.after_step;)
			failed = gives_up(self, -1, polls);
		fence(false);
	}
	return !meet(self, failed);
}

WEFT_DEVICE uint64_t publish(uint64_t *progress, const weft_device_step &step, uint64_t mark)
{
	mark = step.ends_worker ? ((mark >> 32) + 1) << 32 : mark + 1;
	if (!thread_number() && (step.awaited || step.ends_worker))
		store_flag(progress, mark, false, false);
	return mark;
}

WEFT_DEVICE_APART bool run_work(block &self)
{
	const weft_work &work = self.work;
	unsigned own = block_number() - work.first_block;
	unsigned worker = own % work.workers, ring = own / work.workers;
	const weft_device_step *steps = work.steps + (uint64_t)worker * work.stride;
	uint64_t mark = work.progress ? load_flag(work.progress + worker) : 0;
	bool good = true;

	for (uint64_t slice = ring * work.stripes + (work.stripes > 1 ? steps->stripe : 0u);
	     slice < work.slices && good; slice += (unsigned)work.rings * work.stripes) {
		for (const weft_device_step *at = steps; at && good;) {
			const weft_device_step step = *at;

			good = (step.after_worker < 0 || await_worker(self, step, mark)) &&
			       perform(self, step, slice, work.first_ring + ring);
			if (good && work.progress)
				mark = publish(work.progress + worker, step, mark);
			at = step.ends_worker ? nullptr : at + 1;
		}
	}
	return work.zcopy_buffers ? call_in_loans(self, steps, work.first_ring + ring, good) : good;
}
