/* Gathering the messages that a network has left where they arrived, into their slots. */

/* Each warp takes an entry in turn. */
WEFT_DEVICE void gather_row(const weft_unpack_state *state, uint32_t number, char *slot)
{
	const auto *table = (const weft_unpack_table *)(uintptr_t)load_now(&state->table);
	const char *bounce = (const char *)(uintptr_t)load_now(&state->bounce);
	uint32_t row = (number + 1) % WEFT_UNPACK_ROWS,
		 count = (uint32_t)load_now(&table->counts[row]);

	for (uint32_t e = thread_number() / WARP; e < count; e += THREADS / WARP) {
		const weft_vector entry = load_line(&table->rows[row][e]);
		const char *from = bounce + entry.words[0];
		char *to = slot + entry.words[2];

		for (uint32_t at = thread_number() % WARP * 16; at < entry.words[1];
		     at += WARP * 16) {
			uint32_t len = entry.words[1] - at < 16 ? entry.words[1] - at : 16;

			store_bytes(to + at, len, load_bytes(from + at, len));
		}
	}
}

/* The whole block comes here once its sources are open. Only then can their prefixes be read. */
WEFT_DEVICE_APART bool unpack_sources(const block &self, const motion &m, unsigned ring)
{
	bool failed = false;

	for (int i = 0; i < m.step.sources; i++) {
		const weft_device_operand operand = m.step.operands[i];
		uint64_t state = operand.link_flags & WEFT_LINK_UNPACKS
					 ? load_now(&end_of(self.work, operand, ring).hdr->unpack)
					 : 0;

		if (state)
			gather_row((const weft_unpack_state *)(uintptr_t)state, self.numbers[i],
				   self.places[i] - WEFT_SLOT_PREFIX);
	}
	fence(true);
	meet(self, false);
	for (int i = (int)thread_number(); i < m.step.sources && !failed; i += THREADS)
		failed = m.step.operands[i].link_flags & WEFT_LINK_UNPACKS &&
			 !is_of_this_call(
				 self, m.step.operands[i].index, self.numbers[i],
				 load_now((const uint64_t *)(self.places[i] - WEFT_SLOT_PREFIX)));
	return !meet(self, failed);
}
