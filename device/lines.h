/*
 * How a message lies in a slot under each protocol. A unit is the part of a message that one thread
 * moves at a time, and has up to 16 bytes of data.
 *
 * Under Simple, a unit is just its data. Under LL, a unit takes two lines of 16 bytes, in which
 * words of data alternate with flags. Under LL128, eight units share a line of 128 bytes, and the
 * eighth has only 8 bytes of data, followed by the flag.
 */

/*
 * The flag in the lines of a message. It starts just short of wrapping, so that every ring wraps
 * early and a fault there cannot hide.
 */
WEFT_DEVICE uint32_t line_flag(uint32_t number)
{
	return number - 2 * WEFT_RING_SLOTS;
}

/*
 * Whether a message must fill its whole slot with flags. That happens for one lap of the ring in
 * each half of the flag's cycle, so that no line stays untouched until its old flag is valid again.
 */
WEFT_DEVICE bool is_cleaning_lap(uint32_t number)
{
	constexpr uint32_t HALF_CYCLE = 1u << 31;

	return line_flag(number) % HALF_CYCLE >= HALF_CYCLE - WEFT_RING_SLOTS;
}

/* The bytes that a unit takes in a slot. */
WEFT_DEVICE uint32_t unit_bytes(unsigned protocol)
{
	return protocol == WEFT_LL ? 32 : 16;
}

WEFT_DEVICE uint32_t units_of(unsigned protocol, uint32_t bytes)
{
	return protocol == WEFT_LL128 ? (bytes + 119) / 120 * 8 : (bytes + 15) / 16;
}

/* The units that a message's writer stores, including those that clean the slot. */
WEFT_DEVICE uint32_t units_written(const weft_work &work, uint32_t bytes, uint32_t number)
{
	return work.protocol != WEFT_SIMPLE && is_cleaning_lap(number)
		       ? work.slot_bytes / unit_bytes(work.protocol)
		       : units_of(work.protocol, bytes);
}

struct unit {
	uint32_t number;
	uint32_t offset; /* of its data within the message */
	uint32_t len;    /* 0 past the end of the data */
};

WEFT_DEVICE unit unit_at(unsigned protocol, uint32_t number, uint32_t bytes)
{
	uint32_t offset = protocol == WEFT_LL128 ? number / 8 * 120 + number % 8 * 16 : number * 16;
	uint32_t capacity = protocol == WEFT_LL128 && number % 8 == 7 ? 8 : 16;
	uint32_t left = offset < bytes ? bytes - offset : 0;

	return { number, offset, left < capacity ? left : capacity };
}

WEFT_DEVICE weft_vector load_bytes(const char *at, uint32_t len)
{
	weft_vector v = {};

	if (len == 16 && (uintptr_t)at % 16 == 0)
		return load_vector(at);
	if (((uintptr_t)at | len) % 4 == 0) {
		WEFT_UNROLL
		for (unsigned i = 0; i < 4; i++)
			v.words[i] = 4 * i < len ? load_uncached((const uint32_t *)at + i) : 0;
		return v;
	}
	WEFT_UNROLL
	for (unsigned i = 0; i < 16; i++)
		v.words[i / 4] |= (i < len ? (uint32_t)load_uncached((const uint8_t *)at + i) : 0)
				  << i % 4 * 8;
	return v;
}

WEFT_DEVICE void store_bytes(char *at, uint32_t len, weft_vector v)
{
	if (len == 16 && (uintptr_t)at % 16 == 0) {
		store_vector(at, v);
	} else if (((uintptr_t)at | len) % 4 == 0) {
		WEFT_UNROLL
		for (unsigned i = 0; i < 4; i++)
			if (4 * i < len)
				((uint32_t *)at)[i] = v.words[i];
	} else {
		WEFT_UNROLL
		for (unsigned i = 0; i < 16; i++)
			if (i < len)
				at[i] = (char)(v.words[i / 4] >> i % 4 * 8);
	}
}

/* These are for callers that are compiled once for each type, where inlining would add much code.
 */
WEFT_DEVICE_NOINLINE weft_vector load_bytes_noinline(const char *at, uint32_t len)
{
	return load_bytes(at, len);
}

WEFT_DEVICE_NOINLINE void store_bytes_noinline(char *at, uint32_t len, weft_vector v)
{
	store_bytes(at, len, v);
}

/* These two have inline only the cases of whole words. */
WEFT_DEVICE weft_vector load_data(const char *at, uint32_t len)
{
	if (unlikely(((uintptr_t)at | len) % 4))
		return load_bytes_noinline(at, len);
	return load_bytes(at, len);
}

WEFT_DEVICE void store_data(char *at, uint32_t len, weft_vector v)
{
	if (unlikely(((uintptr_t)at | len) % 4))
		store_bytes_noinline(at, len, v);
	else
		store_bytes(at, len, v);
}

struct loaded {
	weft_vector vector;
	bool failed;
};

/* Take the data out of two LL lines. The result has `failed` set unless both have arrived. */
WEFT_DEVICE loaded from_lines(weft_vector a, weft_vector b, uint32_t flag)
{
	return { { { a.words[0], a.words[2], b.words[0], b.words[2] } },
		 a.words[1] != flag || a.words[3] != flag || b.words[1] != flag ||
			 b.words[3] != flag };
}

WEFT_DEVICE_NOINLINE loaded load_ll(const block_state &self, int peer, const char *at,
				    uint32_t flag)
{
	for (unsigned polls = 0;;) {
		weft_vector a = load_line(at), b = load_line(at + 16);
		loaded next = from_lines(a, b, flag);

		if (!next.failed || should_stop_polling(self, peer, polls))
			return next;
	}
}

/*
 * The whole warp must call this, and loads again until all of its lines have arrived. A warp lane
 * with no unit to load passes false as `wanted`.
 */
WEFT_DEVICE loaded load_ll128(const block_state &self, int peer, const char *at, uint32_t flag,
			      bool wanted)
{
	warp_any(false);
	for (unsigned polls = 0;;) {
		weft_vector v = wanted ? load_line(at) : weft_vector{};

		if (!warp_any(wanted && thread_number() % 8 == 7 && v.words[3] != flag))
			return { v, false };
		if (warp_any(should_stop_polling(self, peer, polls)))
			return { {}, true };
	}
}

WEFT_DEVICE void store_lines(unsigned protocol, char *slot, uint32_t flag, uint32_t number,
			     weft_vector v)
{
	char *at = slot + number * unit_bytes(protocol);

	if (protocol == WEFT_LL) {
		store_line(at, { { v.words[0], flag, v.words[1], flag } });
		store_line(at + 16, { { v.words[2], flag, v.words[3], flag } });
	} else {
		v.words[3] = number % 8 == 7 ? flag : v.words[3];
		store_line(at, v);
	}
}

/* In a cleaning lap, one thread writes flags to the units that a message leaves unused. */
WEFT_DEVICE_NOINLINE void clean_slot(unsigned protocol, char *slot, uint32_t flag, uint32_t first,
				     uint32_t end)
{
	for (uint32_t number = first; number < end; number++)
		store_lines(protocol, slot, flag, number, {});
	/* A later reader of the slot must not see the old flags in place of these. */
	memory_fence(true);
}
