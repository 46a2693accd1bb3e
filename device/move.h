/* Reducing a step's sources into its destinations. Each warp does its share by itself. */

/* A step, cut to one slice, whose operands are open. */
struct move {
	open_operand *operands;
	const char *bias;
	uint64_t call_hash;
	uint32_t bytes;  /* of each piece */
	uint32_t pieces; /* which lie in a row in a slot, but not in a buffer; 0 to skip the step */
	int16_t sources, destinations;
	int16_t input; /* the source that is the caller's unscaled input, or -1 */
	bool ends_reduction;
};

/* A warp's share of one piece: it is the warp with the given number, of so many. */
struct share {
	uint32_t piece;
	uint16_t warp, warps;
};

/* A warp copies this much at a time. The loads of all its vectors are in flight together. */
constexpr unsigned COPY_DEPTH = 8;
constexpr uint32_t ROW_BYTES = WARP * 16, TILE_BYTES = COPY_DEPTH * ROW_BYTES;

WEFT_DEVICE char *piece_of(const move &m, int i, uint32_t piece)
{
	const open_operand &operand = m.operands[i];

	if (likely(!piece))
		return operand.address;
	return operand.address + piece * (operand.hdr ? m.bytes : operand.stride);
}

template <class T>
WEFT_DEVICE void accumulate(pack<T> &sum, weft_vector vector, const weft_reduction &reduction,
			    int input, int source)
{
	pack<T> next = pack<T>::of(vector);

	if (reduction.scales && source == input)
		next.scale(reduction.scalar);
	if (source)
		sum.combine(next, reduction.op);
	else
		sum = next;
}

WEFT_DEVICE_NOINLINE loaded load_unit(const block_state &self, const move &m, int i, uint32_t piece,
				      unit u)
{
	const open_operand &source = m.operands[i];
	unsigned protocol = self.protocol;
	const char *at = source.address + u.number * unit_bytes(protocol);

	if (protocol == WEFT_SIMPLE || !source.hdr)
		return { load_bytes(piece_of(m, i, piece) + u.offset, u.len), false };
	if (protocol == WEFT_LL128)
		return load_ll128(self, source.peer, at, line_flag(source.number),
				  u.number < units_of(protocol, m.bytes));
	return u.len ? load_ll(self, source.peer, at, line_flag(source.number)) : loaded{};
}

WEFT_DEVICE_NOINLINE void store_unit(const block_state &self, const move &m, int i, uint32_t piece,
				     unit u, weft_vector v)
{
	const open_operand &destination = m.operands[i];
	unsigned protocol = self.protocol;

	if (protocol == WEFT_SIMPLE || !destination.hdr) {
		if (destination.address)
			store_bytes(piece_of(m, i, piece) + u.offset, u.len, v);
		return;
	}
	if (protocol == WEFT_LL128)
		warp_any(false);
	if (u.number < units_of(protocol, m.bytes))
		store_lines(protocol, destination.address, line_flag(destination.number), u.number,
			    v);
}

/*
 * The general loop, for any protocol, alignment and operator. It moves a unit at a time, from the
 * unit `first` on. Returns false if the communicator has stopped.
 */
template <class T>
WEFT_DEVICE_NOINLINE bool move_units(const block_state &self, const move &m, share own,
				     uint32_t first)
{
	const weft_reduction reduction = self.reduction;
	unsigned protocol = self.protocol;
	uint32_t end = (units_of(protocol, m.bytes) + WARP - 1) / WARP * WARP;
	int count = m.sources + m.destinations;

	for (uint32_t number = first + own.warp * WARP + lane_number(); number < end;
	     number += own.warps * WARP) {
		unit u = unit_at(protocol, number, m.bytes);
		pack<T> sum = {};
		weft_vector result;

		for (int i = 0; i < m.sources; i++) {
			loaded next = load_unit(self, m, i, own.piece, u);

			if (next.failed)
				return false;
			accumulate(sum, next.vector, reduction, m.input, i);
		}
		if (m.ends_reduction && reduction.divisor)
			sum.divide(reduction.divisor);
		/*
		 * The first pass stores the result. With a bias, it skips the first destination,
		 * and a second pass rounds the biased result for it. One loop serves both, to keep
		 * the code small.
		 */
		for (int biased = 0;; biased++) {
			if (reduction.clips)
				sum.clip();
			result = sum.rounded();
			for (int i = m.sources + (m.bias ? 1 : 0); !biased && i < count; i++)
				store_unit(self, m, i, own.piece, u, result);
			if (biased || !m.bias)
				break;
			sum = pack<T>::of(result);
			sum.combine(pack<T>::of(load_bytes_noinline(m.bias + u.offset, u.len)),
				    reduction.op);
		}
		if (m.bias)
			store_unit(self, m, m.sources, own.piece, u, result);
	}
	return true;
}

/* `left` is the bytes from `at` to the end of the data. */
template <unsigned DEPTH>
WEFT_DEVICE void load_rows(weft_vector (&rows)[DEPTH], const char *at, uint32_t left)
{
	WEFT_UNROLL
	for (unsigned k = 0; k < DEPTH; k++)
		if (k * ROW_BYTES < left)
			rows[k] = load_vector(at + k * ROW_BYTES);
}

template <unsigned DEPTH>
WEFT_DEVICE void store_rows(const weft_vector (&rows)[DEPTH], char *at, uint32_t left)
{
	WEFT_UNROLL
	for (unsigned k = 0; k < DEPTH; k++)
		if (k * ROW_BYTES < left)
			store_vector(at + k * ROW_BYTES, rows[k]);
}

/*
 * A warp's loads wait for memory, and it has no registers to spare for more. So it has L2 fetch its
 * next tile, from a source in its own GPU.
 */
WEFT_DEVICE void prefetch_tile(const move &m, int source, uint32_t piece, uint32_t at,
			       uint32_t bytes)
{
	uint32_t end = m.bytes & ~15u;

	if (at < end && !(m.operands[source].flags & WEFT_LINK_REMOTE))
		prefetch_range(piece_of(m, source, piece) + at,
			       end - at < bytes ? end - at : bytes);
}

/* This loop and the next are for the whole vectors of a Simple step whose addresses are aligned. */
WEFT_DEVICE void copy_vectors(const move &m, share own)
{
	uint32_t end = m.bytes & ~15u, at = own.warp * TILE_BYTES + lane_number() * 16;

	if (at >= end)
		return;
	const char *source = piece_of(m, 0, own.piece);
	const int destinations = m.destinations;
	weft_vector rows[COPY_DEPTH] = {};

	/* A zero-copy send has nothing to store, and neither has a buffer that is in place. */
	if (destinations == 1 && (!m.operands[1].address || piece_of(m, 1, own.piece) == source))
		return;
	WEFT_NO_UNROLL
	for (; at < end; at += own.warps * TILE_BYTES) {
		load_rows(rows, source + at, end - at);
		if (!lane_number())
			prefetch_tile(m, 0, own.piece, at + own.warps * TILE_BYTES, TILE_BYTES);
		WEFT_NO_UNROLL
		for (int i = 1; i <= destinations; i++) {
			char *destination = piece_of(m, i, own.piece);

			if (m.operands[i].address && destination != source)
				store_rows(rows, destination + at, end - at);
		}
	}
}

template <class T, unsigned DEPTH>
WEFT_DEVICE void accumulate_rows(pack<T> (&sums)[DEPTH], const weft_vector (&rows)[DEPTH],
				 const weft_reduction &reduction, bool is_input, bool is_first)
{
	pack<T> next[DEPTH];

	WEFT_UNROLL
	for (unsigned k = 0; k < DEPTH; k++)
		next[k] = pack<T>::of(rows[k]);
	if (unlikely(is_input && reduction.scales)) {
		WEFT_UNROLL
		for (unsigned k = 0; k < DEPTH; k++)
			next[k].scale(reduction.scalar);
	}
	if (is_first) {
		WEFT_UNROLL
		for (unsigned k = 0; k < DEPTH; k++)
			sums[k] = next[k];
		return;
	}
	with_operator(reduction.op, [&](weft_op op) {
		WEFT_UNROLL
		for (unsigned k = 0; k < DEPTH; k++)
			sums[k].combine(next[k], op);
	});
}

template <class T, unsigned DEPTH>
WEFT_DEVICE void round_rows(weft_vector (&rows)[DEPTH], pack<T> (&sums)[DEPTH], bool clips)
{
	if (unlikely(clips)) {
		WEFT_UNROLL
		for (unsigned k = 0; k < DEPTH; k++)
			sums[k].clip();
	}
	WEFT_UNROLL
	for (unsigned k = 0; k < DEPTH; k++)
		rows[k] = sums[k].rounded();
}

/*
 * Sources are loaded two at a time. A bias is added for the first destination, after the others
 * have had the unbiased result.
 */
template <class T>
WEFT_DEVICE_NOINLINE void reduce_vectors(const block_state &self, const move &m, share own)
{
	constexpr unsigned DEPTH = sizeof(typename T::element) > 1 ? 4 : 1;
	const weft_reduction reduction = self.reduction;
	const int sources = m.sources, count = sources + m.destinations, input = m.input;
	const char *bias = m.bias;
	uint32_t end = m.bytes & ~15u;
	weft_vector rows[DEPTH] = {}, more[DEPTH] = {};
	pack<T> sums[DEPTH] = {};

	WEFT_NO_UNROLL
	for (uint32_t at = own.warp * DEPTH * ROW_BYTES + lane_number() * 16; at < end;
	     at += own.warps * DEPTH * ROW_BYTES) {
		WEFT_NO_UNROLL
		for (int i = 0; i < sources; i += 2) {
			bool has_more = i + 1 < sources;

			load_rows(rows, piece_of(m, i, own.piece) + at, end - at);
			load_rows(more, piece_of(m, has_more ? i + 1 : i, own.piece) + at,
				  has_more ? end - at : 0);
			/* The next two sources may be the first two, in the warp's next tile. */
			int next = (i + 2 < sources ? i + 2 : 0) + (int)lane_number();

			if (lane_number() < 2 && next < sources)
				prefetch_tile(m, next, own.piece,
					      at - lane_number() * 16 +
						      (i + 2 < sources
							       ? 0
							       : own.warps * DEPTH * ROW_BYTES),
					      DEPTH * ROW_BYTES);
			accumulate_rows(sums, rows, reduction, i == input, i == 0);
			if (has_more)
				accumulate_rows(sums, more, reduction, i + 1 == input, false);
		}
		round_rows(rows, sums, reduction.clips);
		WEFT_NO_UNROLL
		for (int i = bias ? sources + 1 : sources; i < count; i++)
			if (m.operands[i].address)
				store_rows(rows, piece_of(m, i, own.piece) + at, end - at);
		if (unlikely(bias)) {
			load_rows(more, bias + at, end - at);
			accumulate_rows(sums, rows, reduction, false, true);
			accumulate_rows(sums, more, reduction, false, false);
			round_rows(rows, sums, reduction.clips);
			store_rows(rows, piece_of(m, sources, own.piece) + at, end - at);
		}
	}
}

WEFT_DEVICE void reduce_any_vectors(const block_state &self, const move &m, share own)
{
	with_type(self.reduction.type,
		  [&](auto type) { reduce_vectors<decltype(type)>(self, m, own); });
}

/* A step that only copies runs as uint32 whatever its type, so that it cannot alter a NaN. */
WEFT_DEVICE bool only_copies(const weft_reduction &reduction, const move &m)
{
	return m.sources == 1 && !m.bias && !(reduction.scales && m.input == 0) &&
	       !(m.ends_reduction && reduction.divisor);
}

/* Returns false if the communicator has stopped. */
template <bool MAY_REDUCE>
WEFT_DEVICE bool move_piece(const block_state &self, const move &m, share own)
{
	bool copies = !MAY_REDUCE || only_copies(self.reduction, m), has_work = false;
	uintptr_t address_bits = (uintptr_t)m.bias; /* all ORed together, to test their alignment */
	uint32_t first_unit = 0;

	for (int i = 0; i < m.sources + m.destinations; i++) {
		const char *address = piece_of(m, i, own.piece);

		address_bits |= (uintptr_t)address;
		has_work |= i >= m.sources && m.operands[i].address &&
			    (!copies || address != piece_of(m, 0, own.piece));
	}
	if (!has_work)
		return true;
	if (self.protocol == WEFT_SIMPLE && address_bits % 16 == 0 &&
	    !(m.ends_reduction && self.reduction.divisor)) {
		if (copies)
			copy_vectors(m, own);
		else
			reduce_any_vectors(self, m, own);
		if (m.bytes % 16 == 0)
			return true;
		first_unit = m.bytes / 16;
	}
	return with_type(copies ? WEFT_UINT32 : self.reduction.type, [&](auto type) {
		return move_units<decltype(type)>(self, m, own, first_unit);
	});
}

/* Do the share of one of so many warps. Warps take whole pieces where those are many. */
template <bool MAY_REDUCE>
WEFT_DEVICE bool move_share(const block_state &self, const move &m, unsigned warp, unsigned warps)
{
	bool shares_pieces = m.pieces < warps;
	bool good = true;

	for (uint32_t piece = shares_pieces ? 0 : warp; good && piece < m.pieces;
	     piece += shares_pieces ? 1 : warps) {
		share own = { piece, 0, 1 };

		if (shares_pieces)
			own = { piece, (uint16_t)((warp + piece) % warps), (uint16_t)warps };
		if (own.warp * WARP < units_of(self.protocol, m.bytes))
			good = move_piece<MAY_REDUCE>(self, m, own);
	}
	return good;
}
