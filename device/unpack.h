/*
 * Unpacking. A network may leave a message scattered over its own buffers, with a table of the
 * parts. The kernel then copies those parts into the message's slot.
 */

/* Copy the parts in the source's row of the table. Each of so many warps takes an entry in turn. */
WEFT_DEVICE_NOINLINE void unpack_source(const open_operand &source, unsigned warp, unsigned warps)
{
	const auto *state =
		(const weft_unpack_state *)(uintptr_t)load_uncached(&source.hdr->unpack);

	if (!state)
		return;
	const auto *table = (const weft_unpack_table *)(uintptr_t)load_uncached(&state->table);
	const char *bounce = (const char *)(uintptr_t)load_uncached(&state->bounce);
	uint32_t row = (source.number + 1) % WEFT_UNPACK_ROWS,
		 count = (uint32_t)load_uncached(&table->counts[row]);

	for (uint32_t e = warp; e < count; e += warps) {
		const weft_vector entry = load_line(&table->rows[row][e]);
		const char *from = bounce + entry.words[0];
		uint32_t bytes = entry.words[1];
		char *to = source.address - WEFT_SLOT_PREFIX + entry.words[2];

		for (uint32_t at = lane_number() * 16; at < bytes; at += WARP * 16) {
			uint32_t len = bytes - at < 16 ? bytes - at : 16;

			store_bytes(to + at, len, load_bytes(from + at, len));
		}
	}
	memory_fence(true);
}

/* A message's prefix, and so its call's hash, can be read only after unpacking. */
WEFT_DEVICE bool check_unpacked(const block_state &self, const open_operand &source,
				uint64_t call_hash)
{
	return check_call_hash(
		self, source, call_hash,
		load_uncached((const uint64_t *)(source.address - WEFT_SLOT_PREFIX)));
}
