/*
 * Running a work's steps. A step has three phases, with barriers between them. First, a thread for
 * each operand waits for that operand's ring. Then all threads move the data. Last, the thread of
 * each operand signals its peer.
 */

/* Where a step's data is in one slice. Chunk c starts at base + c * stride in its buffer. */
struct slice_extent {
	uint64_t base, stride;
	uint32_t bytes; /* of all the step's chunks together */
};

constexpr uint64_t ONE_SLICE = 1ULL << 32; /* in a worker's progress */

WEFT_DEVICE uint64_t min_u64(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

WEFT_DEVICE slice_extent extent_of(const weft_work &work, const weft_device_step &step,
				   uint64_t slice)
{
	uint64_t chunk_bytes = work.chunk_bytes, chunk_count = (uint64_t)step.chunk_count;
	uint64_t first = slice * chunk_bytes * (work.chunks ? work.chunks : 1);

	if (!work.chunks)
		return { first, work.bytes,
			 (uint32_t)(chunk_count * min_u64(chunk_bytes, work.bytes - first)) };
	return { first, chunk_bytes,
		 (uint32_t)min_u64(chunk_count * chunk_bytes,
				   work.bytes - min_u64(first + (uint64_t)step.chunk * chunk_bytes,
							work.bytes)) };
}

WEFT_DEVICE char *address_of(const weft_work &work, const slice_extent &e,
			     const weft_device_operand &operand)
{
	return work.buffers[operand.buffer] + e.base + (uint64_t)operand.index * e.stride;
}

/*
 * The address at which a reader can find the step's message in the caller's buffers, or 0 if the
 * message must be copied.
 */
WEFT_DEVICE uint64_t zcopy_addr_for(const block_state &self, const weft_device_step &step,
				    const slice_extent &e, const weft_device_operand &reader)
{
	const weft_work &work = self.work;

	if (!work.zcopy_buffers || step.zcopy_operand < 0 || !may_be_zcopy(work, reader, e.bytes))
		return 0;
	const weft_device_operand local = step.operands[step.zcopy_operand];
	uint64_t address = (uintptr_t)address_of(work, e, local);

	if (!(work.zcopy_buffers >> local.buffer & 1))
		return 0;
	if (!(reader.link_flags & WEFT_LINK_IPC_REG))
		return address;
	/*
	 * A CUDA graph may outlive the registration, whose entry is then empty or describes another
	 * buffer.
	 */
	const weft_ipc_reg *reg = self.state->ipc_regs + work.ipc_regs[local.buffer];
	uint64_t offset = address - load_uncached(&reg->start);
	uint64_t bytes = load_uncached(&reg->bytes),
		 theirs = load_uncached(&reg->mapped_at[reader.local_rank]);

	return theirs && offset < bytes && e.bytes <= bytes - offset ? theirs + offset : 0;
}

/*
 * Whether a zero-copy source may have changed while it was read. As with a sequence lock, the
 * writer sets zcopy_revoked before its buffer can change, and the reader checks that after reading.
 */
WEFT_DEVICE bool zcopy_was_revoked(const block_state &self, const sliced_step &m, unsigned ring)
{
	for (int i = (int)thread_number(); i < m.step.sources; i += THREADS) {
		const weft_device_operand operand = m.step.operands[i];

		if (operand.rings && may_be_zcopy(self.work, operand, m.bytes) &&
		    load_uncached(&ring_end_of(self.work, operand, ring).hdr->zcopy_revoked)) {
			report_fault(self, WEFT_FAULT_ZCOPY_REVOKED, operand.index, 0, 0);
			return true;
		}
	}
	return false;
}

WEFT_DEVICE bool open_operand(block_state &self, const sliced_step &m, const slice_extent &e, int i,
			      unsigned ring)
{
	const weft_device_operand operand = m.step.operands[i];

	if (!operand.rings) {
		self.addresses[i] = address_of(self.work, e, operand);
		return true;
	}
	const ring_end end = ring_end_of(self.work, operand, ring);

	if (i < m.step.sources) {
		expect_source(self, end, i);
		return open_source(self, end, i, m.bytes);
	}
	if (!open_destination(self, end, i, m.bytes, zcopy_addr_for(self, m.step, e, operand)))
		return false;
	if (operand.link_flags & WEFT_LINK_COLLNET)
		store_uncached(
			&end.hdr->collnet_ops[slot_number(self.work, self.msg_numbers[i])],
			(uint32_t)(self.work.collnet_op + WEFT_COLLNET_OP_HOST(m.step.chunk)));
	return true;
}

WEFT_DEVICE void close_operand(const block_state &self, const sliced_step &m, int i, unsigned ring)
{
	const weft_device_operand operand = m.step.operands[i];

	if (!operand.rings)
		return;
	if (i < m.step.sources)
		close_source(self, ring_end_of(self.work, operand, ring), i);
	else
		close_destination(self, ring_end_of(self.work, operand, ring), i);
}

/* The whole block runs one step on one slice. Returns false if the communicator has stopped. */
WEFT_DEVICE bool run_step(block_state &self, const weft_device_step &step, uint64_t slice,
			  unsigned ring)
{
	const weft_work &work = self.work;
	slice_extent e = extent_of(work, step, slice);
	sliced_step m = { step, e.bytes, nullptr };
	int count = step.sources + step.destinations;
	uintptr_t address_bits; /* all addresses ORed together, to test their alignment */
	uintptr_t has_work = 0; /* some destination does not already hold the result */
	bool failed = false;

	/* A collective skips chunks past the end of its data, but an empty send is a message. */
	if (!e.bytes && work.number)
		return true;
	if (work.bias && !step.operands[step.sources].rings)
		m.bias =
			work.bias + e.base + (uint64_t)step.operands[step.sources].index * e.stride;
	for (int i = (int)thread_number(); i < count && !failed; i += THREADS)
		failed = !open_operand(self, m, e, i, ring);
	if (sync_block(self, failed) || (step.unpacks && !unpack_sources(self, m, ring)))
		return false;
	address_bits = (uintptr_t)m.bias;
	for (int i = 0; i < count; i++) {
		address_bits |= (uintptr_t)self.addresses[i];
		has_work |= i >= step.sources && self.addresses[i] &&
			    (step.sources > 1 || self.addresses[i] != self.addresses[0] || m.bias ||
			     work.reduction.scales);
	}
	if (work.protocol != WEFT_SIMPLE)
		clean_slots(self, m);
	failed = has_work && !move(self, m, work.protocol == WEFT_SIMPLE && address_bits % 16 == 0);
	if (sync_block(self, failed) ||
	    (m.bytes >= WEFT_ZCOPY_MIN_GPU && sync_block(self, zcopy_was_revoked(self, m, ring))))
		return false;
	for (int i = (int)thread_number(); i < count; i += THREADS)
		close_operand(self, m, i, ring);
	return true;
}

/* Whether a work that has zcopy_buffers may have sent a zero-copy message to this operand. */
WEFT_DEVICE bool may_lend_to(const weft_work &work, const weft_device_operand &operand)
{
	bool has_ipc_regs = work.ipc_regs[WEFT_BUFFER_INPUT] || work.ipc_regs[WEFT_BUFFER_OUTPUT];

	return operand.rings && operand.link_flags & WEFT_LINK_ZCOPY &&
	       (has_ipc_regs || !(operand.link_flags & WEFT_LINK_IPC_REG));
}

/*
 * Wait until the peer has read every message of a ring, since the caller may change its buffers
 * once the kernel ends. After a failure, revoke the zero-copy ones instead. Returns whether all
 * went well.
 */
WEFT_DEVICE bool take_back_buffers(const block_state &self, const ring_end &end, bool good)
{
	weft_ring_count count = *end.count;

	if (good && await_reader(self, end, count, 0))
		return true;
	store_uncached(&end.hdr->zcopy_revoked, 1u);
	memory_fence(true);
	return false;
}

WEFT_DEVICE bool finish_zcopy(const block_state &self, const weft_device_step *steps, unsigned ring,
			      bool good)
{
	for (const weft_device_step *step = steps; step == steps || !step[-1].ends_worker; step++) {
		for (int i = step->sources + (int)thread_number();
		     i < step->sources + step->destinations; i += THREADS) {
			const weft_device_operand operand = step->operands[i];

			if (may_lend_to(self.work, operand))
				good = take_back_buffers(
					self, ring_end_of(self.work, operand, ring), good);
		}
	}
	return !sync_block(self, !good);
}

/*
 * Wait for another worker's step. Plans with such waits use one ring, and every worker does every
 * slice, so this worker's count of slices is also the one to look for in the other's progress.
 */
WEFT_DEVICE bool await_worker(const block_state &self, const weft_device_step &step,
			      uint64_t own_progress)
{
	bool failed = false;

	if (!thread_number()) {
		uint64_t needed = (own_progress & ~(ONE_SLICE - 1)) + step.after_step;

		for (unsigned polls = 0;
		     !failed && load_flag(self.work.progress + step.after_worker) <= needed;)
			failed = should_stop_polling(self, -1, polls);
		memory_fence(false);
	}
	return !sync_block(self, failed);
}

/*
 * Count a finished step, and show that to other workers if they need it. Returns the new progress.
 */
WEFT_DEVICE uint64_t publish_progress(uint64_t *progress, const weft_device_step &step,
				      uint64_t own_progress)
{
	if (step.ends_worker)
		own_progress = (own_progress & ~(ONE_SLICE - 1)) + ONE_SLICE;
	else
		own_progress++;
	if (!thread_number() && (step.awaited || step.ends_worker))
		store_flag(progress, own_progress, false, false);
	return own_progress;
}

/* Run this block's part of self.work. Returns false if the communicator has stopped. */
WEFT_DEVICE_NOINLINE bool run_work(block_state &self)
{
	const weft_work &work = self.work;
	unsigned own = block_number() - work.first_block;
	unsigned worker = own % work.workers, ring = own / work.workers;
	const weft_device_step *steps = work.steps + (uint64_t)worker * work.stride;
	uint64_t own_progress = work.progress ? load_flag(work.progress + worker) : 0;
	bool good = true;

	for (uint64_t slice = ring * work.stripes + (work.stripes > 1 ? steps->stripe : 0u);
	     slice < work.slices && good; slice += (unsigned)work.rings * work.stripes) {
		for (const weft_device_step *at = steps; at && good;) {
			const weft_device_step step = *at;

			good = (step.after_worker < 0 || await_worker(self, step, own_progress)) &&
			       run_step(self, step, slice, work.first_ring + ring);
			if (good && work.progress)
				own_progress = publish_progress(work.progress + worker, step,
								own_progress);
			at = step.ends_worker ? nullptr : at + 1;
		}
	}
	return work.zcopy_buffers ? finish_zcopy(self, steps, work.first_ring + ring, good) : good;
}
