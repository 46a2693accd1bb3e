/*
 * The tiny all-reduce, whose time is all in the latency of dependent loads. It is the OneShot plan
 * with its two steps merged and all its sources loaded at once. It sends the same messages as that
 * plan, so another rank may run the plan in the general kernel instead.
 *
 * It uses the plan's operands. Operand 0 is the input, operands 1 to ranks - 1 are the links to the
 * peers, and operand ranks + r is the contribution of rank r.
 */

WEFT_DEVICE unit next_unit(unit u, uint32_t bytes)
{
	return unit_at(WEFT_SIMPLE, u.number + THREADS, bytes);
}

WEFT_DEVICE void send_to_all(const block_state &self, int ranks, unit u, weft_vector own)
{
	for (int i = 1; i < ranks; i++)
		if (self.work.protocol == WEFT_LL)
			store_lines(self, i, u.number, own);
		else
			store_vector(self.addresses[i] + u.offset, own);
}

/*
 * Load every rank's unit. All loads are issued before any LL flag is checked, so that their
 * latencies overlap. Returns false if the communicator has stopped.
 */
WEFT_DEVICE bool load_from_all(const block_state &self, const weft_device_operand *operands,
			       int ranks, unit u, weft_vector own,
			       weft_vector (&all)[WEFT_TINY_RANKS])
{
	bool lines = self.work.protocol == WEFT_LL;
	weft_vector second_lines[WEFT_TINY_RANKS] = {};

	WEFT_UNROLL
	for (int r = 0; r < WEFT_TINY_RANKS; r++) {
		const char *address = r < ranks ? self.addresses[ranks + r] : nullptr;

		all[r] = address ? load_line(address + (lines ? 32 : 16) * u.number) : own;
		if (address && lines)
			second_lines[r] = load_line(address + 32 * u.number + 16);
	}
	WEFT_UNROLL
	for (int r = 0; r < WEFT_TINY_RANKS; r++) {
		if (!lines || r >= ranks || !self.addresses[ranks + r])
			continue;
		uint32_t flag = line_flag(self.msg_numbers[ranks + r]);
		loaded next = from_lines(all[r], second_lines[r], flag);

		if (next.failed)
			next = load_ll(self, operands[ranks + r].index,
				       self.addresses[ranks + r] + 32 * u.number, flag);
		if (next.failed)
			return false;
		all[r] = next.vector;
	}
	return true;
}

/* Shifting the array, instead of indexing it, keeps the vectors in registers and the loop short. */
template <class T>
WEFT_DEVICE weft_vector reduce_all(weft_vector (&all)[WEFT_TINY_RANKS], int ranks,
				   const weft_reduction &reduction)
{
	pack<T> sum = pack<T>::of(all[0]);

	WEFT_NO_UNROLL
	for (int r = 1; r < ranks; r++) {
		sum.combine(pack<T>::of(all[1]), reduction.op);
		WEFT_UNROLL
		for (int i = 1; i + 1 < WEFT_TINY_RANKS; i++)
			all[i] = all[i + 1];
	}
	if (reduction.clips)
		sum.clip();
	return sum.rounded();
}

/*
 * Each block reduces one slice. `work` is the launch's own copy, because self.work is valid only
 * after the first barrier. The previous kernel may still run until that barrier. The next kernel
 * may start once every peer's message has arrived, since every peer's kernel has then started.
 */
WEFT_DEVICE bool run_tiny(block_state &self, const weft_work &work, int ranks)
{
	const auto *operands = (const weft_device_operand *)(work.steps + 2);
	uint32_t start = block_number() * work.chunk_bytes,
		 bytes = (uint32_t)min_u64(work.chunk_bytes, work.bytes - start);
	const char *input = work.buffers[WEFT_BUFFER_INPUT] + start;
	int i = (int)thread_number();
	const ring_end end = ring_end_of(work, i < 2 * ranks ? operands[i] : weft_device_operand{},
					 block_number());
	bool sends = end.operand.rings && i < ranks, receives = end.operand.rings && i >= ranks;
	const unit u = unit_at(WEFT_SIMPLE, thread_number(), bytes);

	sync_block(self, false);
	wait_for_previous_kernel();
	weft_vector own = u.len ? load_bytes(input + u.offset, u.len) : weft_vector{};
	bool failed = i == THREADS - 1 && load_uncached(&self.state->stopped);

	if (receives)
		expect_source(self, end, i);
	else if (sends)
		failed = !open_destination(self, end, i, bytes, 0);
	else if (i < 2 * ranks)
		self.addresses[i] = nullptr;
	if (sync_block(self, failed))
		return false;
	for (unit at = u; at.len; at = next_unit(at, bytes))
		send_to_all(self, ranks, at,
			    at.number == u.number ? own
						  : load_bytes_noinline(input + at.offset, at.len));
	if (work.protocol == WEFT_LL) {
		sliced_step send = {};

		send.step.operands = operands;
		send.step.sources = 1;
		send.step.destinations = (int16_t)(ranks - 1);
		send.bytes = bytes;
		clean_slots(self, send);
	}
	sync_block(self, false);
	if (sends)
		close_destination(self, end, i);
	/*
	 * Where a warp runs in lockstep, a thread that waits for a source would hold back the
	 * flags.
	 */
	warp_any(false);
	if (sync_block(self, receives && !open_source(self, end, i, bytes)))
		return false;
	allow_next_kernel();
	for (unit at = u; at.len && !failed; at = next_unit(at, bytes)) {
		weft_vector all[WEFT_TINY_RANKS];

		own = at.number == u.number ? own : load_bytes_noinline(input + at.offset, at.len);
		failed = !load_from_all(self, operands, ranks, at, own, all);
		if (!failed)
			store_bytes(work.buffers[WEFT_BUFFER_OUTPUT] + start + at.offset, at.len,
				    with_type(work.reduction.type, [&](auto type) {
					    return reduce_all<decltype(type)>(all, ranks,
									      work.reduction);
				    }));
	}
	if (sync_block(self, failed))
		return false;
	if (receives)
		close_source(self, end, i);
	return !sync_block(self, false);
}
