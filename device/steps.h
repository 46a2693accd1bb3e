/* The opener's part in running a work: it cuts each step to a slice, and opens its operands. */

/* Where a step's data is in one slice. Chunk c starts at base + c * stride in its buffer. */
struct slice_extent {
	uint64_t base, stride;
	uint32_t bytes, pieces; /* as in a move */
};

constexpr uint64_t ONE_SLICE = 1ULL << 32; /* in a worker's progress */

/* A collective skips chunks past the end of its data. */
WEFT_DEVICE slice_extent extent_of(const weft_work &work, const weft_device_step &step,
				   uint64_t slice)
{
	uint64_t chunk_bytes = work.chunk_bytes, first = slice * chunk_bytes;
	uint32_t count = (uint32_t)step.chunk_count, bytes;

	if (work.chunks) {
		first *= work.chunks;
		bytes = (uint32_t)min_u64(
			count * chunk_bytes,
			work.bytes -
				min_u64(first + (uint64_t)step.chunk * chunk_bytes, work.bytes));
		return { first, chunk_bytes, bytes, bytes ? 1u : 0 };
	}
	bytes = (uint32_t)min_u64(chunk_bytes, work.bytes - first);
	if (work.slices == 1 && work.chunk_stride == 1)
		return { first, work.bytes, count * bytes, count && bytes ? 1u : 0 };
	return { first, work.bytes, count ? bytes : 0, count };
}

WEFT_DEVICE open_operand open_buffer(const weft_work &work, const slice_extent &e,
				     const weft_device_operand &operand, unsigned ring)
{
	open_operand out = {};

	out.address = work.buffers[operand.buffer];
	if (unlikely(operand.buffer == WEFT_BUFFER_SCRATCH && work.ring_scratch_chunks)) {
		out.stride = min_u64(work.chunk_bytes, work.bytes - e.base);
		out.address += (uint64_t)ring * work.ring_scratch_chunks * work.chunk_bytes +
			       (uint64_t)operand.index * out.stride;
	} else {
		out.stride = e.stride * work.chunk_stride;
		out.address += e.base + (uint64_t)operand.index * e.stride;
	}
	return out;
}

/*
 * The address at which a link's other end can find so many bytes of one of the caller's buffers, or
 * 0 if they must be copied.
 */
WEFT_DEVICE uint64_t zcopy_addr_for(const block_state &self, const weft_work &work,
				    const weft_device_operand &link, unsigned buffer,
				    const char *data, uint32_t bytes)
{
	uint64_t address = (uintptr_t)data;

	if (link.link_flags & WEFT_LINK_DETACHES)
		return work.nic_buffers >> buffer & 1 && bytes >= WEFT_DETACHED_MIN ? address : 0;
	if (!(work.zcopy_buffers >> buffer & 1) ||
	    !may_be_zcopy(work.protocol, link.link_flags, bytes))
		return 0;
	if (!(link.link_flags & WEFT_LINK_IPC_REG))
		return address;
	/*
	 * A CUDA graph may outlive the registration, whose entry is then empty or describes another
	 * buffer.
	 */
	const weft_ipc_reg *reg = self.state->ipc_regs +
				  (buffer == WEFT_BUFFER_INPUT ? work.ipc_regs[WEFT_BUFFER_INPUT]
							       : work.ipc_regs[WEFT_BUFFER_OUTPUT]);
	uint64_t offset = address - load_uncached(&reg->start);
	uint64_t size = load_uncached(&reg->bytes),
		 theirs = load_uncached(&reg->mapped_at[link.local_rank]);

	return theirs && offset < size && bytes <= size - offset ? theirs + offset : 0;
}

/* Whether the work may have sent a zero-copy message on this link. */
WEFT_DEVICE bool may_lend_to(const weft_work &work, const weft_device_operand &link)
{
	bool has_ipc_regs = work.ipc_regs[WEFT_BUFFER_INPUT] || work.ipc_regs[WEFT_BUFFER_OUTPUT];

	if (link.link_flags & WEFT_LINK_DETACHES)
		return work.nic_buffers;
	return work.zcopy_buffers && link.link_flags & WEFT_LINK_ZCOPY &&
	       (has_ipc_regs || !(link.link_flags & WEFT_LINK_IPC_REG));
}

/* Open operand i of a step. Returns false if the communicator has stopped. */
WEFT_DEVICE bool open_operand_of(const block_state &self, const weft_work &work,
				 const weft_device_step &step, const weft_device_operand *operands,
				 int i, const slice_extent &e, unsigned ring, open_operand &out)
{
	const weft_device_operand operand = operands[i];
	const bool may_lend = work.zcopy_buffers | work.nic_buffers && step.zcopy_operand >= 0;
	/* A link's message can lie in the step's local result, which a source must then equal. */
	const weft_device_operand local =
		operands[operand.rings && may_lend ? step.zcopy_operand : i];
	uint32_t bytes = e.bytes * e.pieces;
	uint64_t zcopy_addr = 0;

	out = open_buffer(work, e, local, ring);
	if (!operand.rings)
		return true;
	if (may_lend && e.pieces == 1 &&
	    (i >= step.sources || (step.sources == 1 && operand.link_flags & WEFT_LINK_DETACHES)))
		zcopy_addr = zcopy_addr_for(self, work, operand, local.buffer, out.address, bytes);
	if (!claim_message(self, work, ring_end_of(work, operand, work.first_ring + ring),
			   operand.role, out))
		return false;
	announce_message(work, operand.role, bytes, zcopy_addr, out);
	if (i < step.sources)
		return open_source(self, work, bytes, (char *)(uintptr_t)zcopy_addr, out);
	if (unlikely(operand.link_flags & WEFT_LINK_COLLNET))
		store_uncached(&out.hdr->collnet_ops[out.number & (work.slots - 1u)],
			       (uint32_t)(work.collnet_op + WEFT_COLLNET_OP_HOST(step.chunk)));
	return true;
}

/* One block's part of a work. */
struct assignment {
	const weft_device_step *steps;
	const weft_device_operand *operands;
	unsigned worker, ring; /* The ring counts from the work's first. */
};

WEFT_DEVICE assignment assignment_of(const weft_work &work)
{
	unsigned own = block_number() - work.first_block;
	unsigned ring = work.workers > 1 ? own / work.workers : own,
		 worker = own - ring * work.workers;

	return { work.steps + worker * work.worker_steps,
		 work.operands + worker * work.worker_operands, worker, ring };
}

WEFT_DEVICE move move_of(const weft_work &work, const weft_device_step &step,
			 const weft_device_operand *operands, const slice_extent &e,
			 open_operand *opened)
{
	const char *bias = nullptr;

	if (unlikely(work.bias) && e.pieces && !operands[step.sources].rings)
		bias = work.bias + e.base + (uint64_t)operands[step.sources].index * e.stride;
	return { opened,
		 bias,
		 work.call_hash,
		 e.bytes,
		 e.pieces,
		 step.sources,
		 step.destinations,
		 step.input,
		 step.ends_reduction };
}

/*
 * Open the batch that begins with `head`, which is a copy of *steps, with a thread for each
 * operand. Returns false if the communicator has stopped.
 */
WEFT_DEVICE bool open_batch(pipeline &p, const opener &o, const weft_work &work,
			    const assignment &own, const weft_device_step *steps,
			    const weft_device_step &head, uint64_t slice)
{
	batch &b = o.next_batch(p);
	bool has_many = head.batch_steps > 1, good = true;
	unsigned traits = work.protocol != WEFT_SIMPLE || work.bias || work.reduction.divisor
				  ? IS_IRREGULAR
				  : 0;
	unsigned count = has_many ? 2u * head.batch_steps : head.sources + head.destinations;

	for (unsigned i = lane_number(); good && i < count; i += WARP) {
		const weft_device_step step = has_many ? steps[i / 2] : head;
		const weft_device_operand *operands = own.operands + step.first_operand;
		const slice_extent e = extent_of(work, step, slice);
		int index = (int)(has_many ? i % 2 : i);
		open_operand opened = {};

		if (!index)
			b.moves[i / 2] = move_of(work, step, operands, e, o.next_operands(p) + i);
		good = !e.pieces ||
		       open_operand_of(p.self, work, step, operands, index, e, own.ring, opened);
		traits |= traits_of(opened, index >= step.sources, e.bytes) |
			  (e.pieces > 1 ? IS_IRREGULAR : 0);
		o.next_operands(p)[i] = opened;
	}
	describe_batch(b, count ? head.batch_steps : 0, traits);
	return !warp_any(!good);
}

/*
 * Wait for another worker's step. Plans with such waits use one ring, and every worker does every
 * slice, so this worker's count of slices is also the one to look for in the other's progress.
 */
WEFT_DEVICE bool await_worker(const block_state &self, const uint64_t *progress, uint64_t needed)
{
	bool failed = false;

	if (!lane_number()) {
		for (unsigned polls = 0; !failed && load_flag(progress) <= needed;)
			failed = should_stop_polling(self, -1, polls);
		memory_fence(false);
	}
	return !warp_any(failed);
}

WEFT_DEVICE bool open_steps(pipeline &p, opener &o, const weft_work &work, const assignment &own)
{
	uint64_t progress = work.progress ? load_flag(work.progress + own.worker) : 0;

	for (uint64_t slice = own.ring * work.stripes + (work.stripes > 1 ? own.steps->stripe : 0u);
	     slice < work.slices; slice += (unsigned)work.rings * work.stripes) {
		for (const weft_device_step *at = own.steps; at;) {
			const weft_device_step head = *at;
			uint64_t slices_done = progress & ~(ONE_SLICE - 1);

			if (unlikely(head.after_worker >= 0) &&
			    !await_worker(p.self, work.progress + head.after_worker,
					  slices_done + head.after_step))
				return false;
			if (!o.await_room(p) || !open_batch(p, o, work, own, at, head, slice))
				return false;
			progress = head.ends_worker ? slices_done + ONE_SLICE : progress + 1;
			if (unlikely(work.progress) && !lane_number() &&
			    (head.awaited || head.ends_worker)) {
				o.next_batch(p).progress = work.progress + own.worker;
				o.next_batch(p).reached = progress;
			}
			o.publish(p);
			at = head.ends_worker ? nullptr : at + head.batch_steps;
		}
	}
	return true;
}

/* The whole block takes back what it may have lent. Returns whether all went well. */
WEFT_DEVICE bool finish_zcopy(const block_state &self, const weft_work &work, const assignment &own,
			      bool good)
{
	for (unsigned i = thread_number(); i < work.worker_operands; i += THREADS) {
		const weft_device_operand link = own.operands[i];

		if (link.role == WEFT_DESTINATION && may_lend_to(work, link))
			good = take_back_buffers(
				self, ring_end_of(work, link, work.first_ring + own.ring), good);
	}
	good = !sync_block(self, !good);
	if (!good && work.nic_buffers && !thread_number())
		await_nics(self);
	return good;
}

/*
 * While the opener looks whether the communicator has stopped, the other warps bring the start of
 * the program, and its rings' counts, into the cache.
 */
WEFT_DEVICE void warm_cache(const weft_work &work, const assignment &own)
{
	unsigned i = thread_number() - WARP;

	if (i < work.worker_steps)
		prefetch(own.steps + i);
	if (i < work.worker_operands && own.operands[i].counts)
		prefetch(own.operands[i].counts + work.first_ring + own.ring);
}

/* Run this block's part of the work. Returns false if the communicator has stopped. */
WEFT_DEVICE bool run_work(pipeline &p, const weft_work &work)
{
	const assignment own = assignment_of(work);

	warm_cache(work, own);
	bool good = run_pipeline<true>(p, work.has_wide_steps ? 1 : MAX_BATCHES,
				       [&](opener &o) { return open_steps(p, o, work, own); });

	return work.zcopy_buffers | work.nic_buffers ? finish_zcopy(p.self, work, own, good) : good;
}
