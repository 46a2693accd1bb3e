/*
 * Unpacking. A network may leave a message scattered over its own buffers, with a table of the
 * parts. The kernel then copies those parts into the message's slot.
 */

/* Copy the parts in one row of the table. Each warp takes an entry in turn. */
WEFT_DEVICE void unpack_row(const weft_unpack_state *state, uint32_t number, char *slot)
{
	const auto *table = (const weft_unpack_table *)(uintptr_t)load_uncached(&state->table);
	const char *bounce = (const char *)(uintptr_t)load_uncached(&state->bounce);
	uint32_t row = (number + 1) % WEFT_UNPACK_ROWS,
		 count = (uint32_t)load_uncached(&table->counts[row]);

	for (uint32_t e = thread_number() / WARP; e < count; e += THREADS / WARP) {
		const weft_vector entry = load_line(&table->rows[row][e]);
		const char *from = bounce + entry.words[0];
		uint32_t bytes = entry.words[1];
		char *to = slot + entry.words[2];

		for (uint32_t at = thread_number() % WARP * 16; at < bytes; at += WARP * 16) {
			uint32_t len = bytes - at < 16 ? bytes - at : 16;

			store_bytes(to + at, len, load_bytes(from + at, len));
		}
	}
}

/*
 * The whole block calls this once its sources are open. A message's prefix, and so its call's hash,
 * can be read only after unpacking. Returns false on a mismatch.
 */
WEFT_DEVICE_NOINLINE bool unpack_sources(const block_state &self, const sliced_step &m,
					 unsigned ring)
{
	bool failed = false;

	for (int i = 0; i < m.step.sources; i++) {
		const weft_device_operand operand = m.step.operands[i];
		uint64_t state =
			operand.link_flags & WEFT_LINK_UNPACKS
				? load_uncached(&ring_end_of(self.work, operand, ring).hdr->unpack)
				: 0;

		if (state)
			unpack_row((const weft_unpack_state *)(uintptr_t)state, self.msg_numbers[i],
				   self.addresses[i] - WEFT_SLOT_PREFIX);
	}
	memory_fence(true);
	sync_block(self, false);
	for (int i = (int)thread_number(); i < m.step.sources && !failed; i += THREADS)
		failed = m.step.operands[i].link_flags & WEFT_LINK_UNPACKS &&
			 !check_call_hash(self, m.step.operands[i].index, self.msg_numbers[i],
					  load_uncached((const uint64_t *)(self.addresses[i] -
									   WEFT_SLOT_PREFIX)));
	return !sync_block(self, failed);
}
