/*
 * A tiny all-reduce, whose time is all in loads that wait for each other. This is the one-shot plan
 * with its two steps run together and its sources loaded at once. Its messages are the plan's, so
 * another rank may be running that instead.
 *
 * The operands are those of the plan: the input, the other ranks, and then every rank in order.
 */

WEFT_DEVICE unit after(unit u, uint32_t bytes)
{
	return unit_at(WEFT_SIMPLE, u.number + THREADS, bytes);
}

WEFT_DEVICE void send_to_all(const block &self, int ranks, unit u, weft_vector own)
{
	for (int i = 1; i < ranks; i++)
		if (self.work.protocol == WEFT_LL)
			store_lines(self, i, u.number, own);
		else
			store_vector(self.places[i] + u.offset, own);
}

WEFT_DEVICE bool gather(const block &self, const weft_device_operand *operands, int ranks, unit u,
			weft_vector own, weft_vector (&all)[WEFT_TINY_RANKS])
{
	bool lines = self.work.protocol == WEFT_LL;
	weft_vector seconds[WEFT_TINY_RANKS] = {};

	WEFT_UNROLL
	for (int r = 0; r < WEFT_TINY_RANKS; r++) {
		const char *place = r < ranks ? self.places[ranks + r] : nullptr;

		all[r] = place ? load_line(place + (lines ? 32 : 16) * u.number) : own;
		if (place && lines)
			seconds[r] = load_line(place + 32 * u.number + 16);
	}
	WEFT_UNROLL
	for (int r = 0; r < WEFT_TINY_RANKS; r++) {
		if (!lines || r >= ranks || !self.places[ranks + r])
			continue;
		uint32_t flag = line_flag(self.numbers[ranks + r]);
		loaded next = from_lines(all[r], seconds[r], flag);

		if (next.failed)
			next = load_ll(self, operands[ranks + r].index,
				       self.places[ranks + r] + 32 * u.number, flag);
		if (next.failed)
			return false;
		all[r] = next.vector;
	}
	return true;
}

/* Shifting keeps the vectors in registers, and the loop short. */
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
 * A block has one slice. `work` is the launch's, since self is filled only by the first barrier.
 * The kernel before may run until then, and the one after may start once every other rank's has.
 */
WEFT_DEVICE bool run_tiny(block &self, const weft_work &work, int ranks)
{
	const auto *operands = (const weft_device_operand *)(work.steps + 2);
	uint32_t start = block_number() * work.chunk_bytes,
		 bytes = (uint32_t)least(work.chunk_bytes, work.bytes - start);
	const char *input = work.buffers[WEFT_BUFFER_INPUT] + start;
	int i = (int)thread_number();
	const ring_end end =
		end_of(work, i < 2 * ranks ? operands[i] : weft_device_operand{}, block_number());
	bool sends = end.operand.rings && i < ranks, receives = end.operand.rings && i >= ranks;
	const unit u = unit_at(WEFT_SIMPLE, thread_number(), bytes);

	meet(self, false);
	await_kernel_before();
	weft_vector own = u.len ? load_bytes(input + u.offset, u.len) : weft_vector{};
	bool failed = i == THREADS - 1 && load_now(&self.state->stopped);

	if (receives)
		expect_source(self, end, i);
	else if (sends)
		failed = !open_destination(self, end, i, bytes, 0);
	else if (i < 2 * ranks)
		self.places[i] = nullptr;
	if (meet(self, failed))
		return false;
	for (unit at = u; at.len; at = after(at, bytes))
		send_to_all(self, ranks, at,
			    at.number == u.number ? own : load_plain(input + at.offset, at.len));
	if (work.protocol == WEFT_LL)
		clean_slots(self, { { operands, 0, 1, 1, (int16_t)(ranks - 1), 0, -1, false, false,
				      false, false, 0, -1, 0 },
				    bytes,
				    nullptr });
	meet(self, false);
	if (sends)
		close_destination(self, end, i);
	warp_any(false); /* on a GPU whose warps are in step, the wait below would hold that back */
	if (meet(self, receives && !open_source(self, end, i, bytes)))
		return false;
	admit_kernel_after();
	for (unit at = u; at.len && !failed; at = after(at, bytes)) {
		weft_vector all[WEFT_TINY_RANKS];

		own = at.number == u.number ? own : load_plain(input + at.offset, at.len);
		failed = !gather(self, operands, ranks, at, own, all);
		if (!failed)
			store_bytes(work.buffers[WEFT_BUFFER_OUTPUT] + start + at.offset, at.len,
				    with_type(work.reduction.type, [&](auto type) {
					    return reduce_all<decltype(type)>(all, ranks,
									      work.reduction);
				    }));
	}
	if (meet(self, failed))
		return false;
	if (receives)
		close_source(self, end, i);
	return !meet(self, false);
}
