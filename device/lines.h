/*
 * How a thread's unit of a message lies in memory. Under Simple it is 16 bytes as they are. Under
 * LL those take two lines of 16. Under LL128 eight threads share a line of 128, and the last of
 * them has only 8 bytes, and the flag.
 */

/* A line's flag starts just short of wrapping, so that every ring goes through that early. */
WEFT_DEVICE uint32_t line_flag(uint32_t number)
{
	return number - 2 * WEFT_RING_SLOTS;
}

/* Twice in each cycle of the flag every slot is written whole, so that no stale line can match. */
WEFT_DEVICE bool cleans(uint32_t number)
{
	return (line_flag(number) | 1u << 31) >= 0u - WEFT_RING_SLOTS;
}

WEFT_DEVICE uint32_t unit_bytes(unsigned protocol)
{
	return protocol == WEFT_LL ? 32 : 16;
}

WEFT_DEVICE uint32_t units_of(unsigned protocol, uint32_t bytes)
{
	return protocol == WEFT_LL128 ? (bytes + 119) / 120 * 8 : (bytes + 15) / 16;
}

/* Of a message as it is written. */
WEFT_DEVICE uint32_t units_written(const weft_work &work, uint32_t bytes, uint32_t number)
{
	return work.protocol != WEFT_SIMPLE && cleans(number)
		       ? work.slot_bytes / unit_bytes(work.protocol)
		       : units_of(work.protocol, bytes);
}

struct unit {
	uint32_t number, offset, len; /* len is 0 past the end of the data */
};

WEFT_DEVICE unit unit_at(unsigned protocol, uint32_t number, uint32_t bytes)
{
	uint32_t offset = protocol == WEFT_LL128 ? number / 8 * 120 + number % 8 * 16 : number * 16;
	uint32_t room = protocol == WEFT_LL128 && number % 8 == 7 ? 8 : 16;

	return { number, offset,
		 offset >= bytes         ? 0
		 : bytes - offset < room ? bytes - offset
					 : room };
}

WEFT_DEVICE weft_vector load_bytes(const char *at, uint32_t len)
{
	weft_vector v = {};

	if (len == 16 && (uintptr_t)at % 16 == 0)
		return load_vector(at);
	if (((uintptr_t)at | len) % 4 == 0) {
		WEFT_UNROLL
		for (unsigned i = 0; i < 4; i++)
			v.words[i] = 4 * i < len ? load_now((const uint32_t *)at + i) : 0;
		return v;
	}
	WEFT_UNROLL
	for (unsigned i = 0; i < 16; i++)
		v.words[i / 4] |= (i < len ? (uint32_t)load_now((const uint8_t *)at + i) : 0)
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

/* The same, where a copy for each type would be too much. */
WEFT_DEVICE_APART weft_vector load_plain(const char *at, uint32_t len)
{
	return load_bytes(at, len);
}

struct loaded {
	weft_vector vector;
	bool failed;
};

/* It fails unless both lines have arrived. */
WEFT_DEVICE loaded from_lines(weft_vector a, weft_vector b, uint32_t flag)
{
	return { { { a.words[0], a.words[2], b.words[0], b.words[2] } },
		 a.words[1] != flag || a.words[3] != flag || b.words[1] != flag ||
			 b.words[3] != flag };
}

WEFT_DEVICE loaded load_ll(const block &self, int peer, const char *at, uint32_t flag)
{
	for (unsigned polls = 0;;) {
		weft_vector a = load_line(at), b = load_line(at + 16);
		loaded next = from_lines(a, b, flag);

		if (!next.failed || gives_up(self, peer, polls))
			return next;
	}
}

/* The whole warp comes here, and loads again until all of its lines are there. */
WEFT_DEVICE loaded load_ll128(const block &self, int peer, const char *at, uint32_t flag,
			      bool wanted)
{
	warp_any(false);
	for (unsigned polls = 0;;) {
		weft_vector v = wanted ? load_line(at) : weft_vector{};

		if (!warp_any(wanted && thread_number() % 8 == 7 && v.words[3] != flag))
			return { v, false };
		if (warp_any(gives_up(self, peer, polls)))
			return { {}, true };
	}
}

WEFT_DEVICE_APART loaded load_unit(const block &self, const motion &m, int i, unit u)
{
	const weft_device_operand &operand = m.step.operands[i];
	unsigned protocol = self.work.protocol;
	const char *at = self.places[i] + u.number * unit_bytes(protocol);

	if (protocol == WEFT_SIMPLE || !operand.rings)
		return { load_plain(self.places[i] + u.offset, u.len), false };
	if (protocol == WEFT_LL128)
		return load_ll128(self, operand.index, at, line_flag(self.numbers[i]),
				  u.number < units_of(protocol, m.bytes));
	return u.len ? load_ll(self, operand.index, at, line_flag(self.numbers[i])) : loaded{};
}

WEFT_DEVICE void store_lines(const block &self, int i, uint32_t number, weft_vector v)
{
	char *at = self.places[i] + number * unit_bytes(self.work.protocol);
	uint32_t flag = line_flag(self.numbers[i]);

	if (self.work.protocol == WEFT_LL) {
		store_line(at, { { v.words[0], flag, v.words[1], flag } });
		store_line(at + 16, { { v.words[2], flag, v.words[3], flag } });
	} else {
		v.words[3] = number % 8 == 7 ? flag : v.words[3];
		store_line(at, v);
	}
}

WEFT_DEVICE_APART void store_unit(const block &self, const motion &m, int i, unit u, weft_vector v)
{
	unsigned protocol = self.work.protocol;

	if (protocol == WEFT_SIMPLE || !m.step.operands[i].rings) {
		if (self.places[i])
			store_bytes(self.places[i] + u.offset, u.len, v);
		return;
	}
	if (protocol == WEFT_LL128)
		warp_any(false);
	if (u.number < units_of(protocol, m.bytes))
		store_lines(self, i, u.number, v);
}

WEFT_DEVICE void clean_slots(const block &self, const motion &m)
{
	for (int i = m.step.sources; i < m.step.sources + m.step.destinations; i++) {
		if (!cleans(self.numbers[i]) || !m.step.operands[i].rings)
			continue;
		for (uint32_t number = units_of(self.work.protocol, m.bytes) + thread_number();
		     number < units_written(self.work, m.bytes, self.numbers[i]); number += THREADS)
			store_lines(self, i, number, {});
		/* The next lap's reader must not see the stale ones instead. */
		fence(true);
	}
}
