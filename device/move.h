/* The middle phase of a step, which reduces its sources into its destinations. */

template <class T>
WEFT_DEVICE void accumulate(pack<T> &sum, weft_vector vector, const weft_reduction &reduction,
			    const sliced_step &m, int source)
{
	pack<T> next = pack<T>::of(vector);

	if (reduction.scales && source == m.step.input)
		next.scale(reduction.scalar);
	if (source)
		sum.combine(next, reduction.op);
	else
		sum = next;
}

/*
 * The general loop, for any protocol, alignment and operator. It moves a unit at a time, from the
 * unit `first` on. Returns false if the communicator has stopped.
 */
template <class T>
WEFT_DEVICE_NOINLINE bool move_units(const block_state &self, const sliced_step &m, uint32_t first)
{
	const weft_reduction reduction = self.work.reduction;
	unsigned protocol = self.work.protocol;
	uint32_t end = (units_of(protocol, m.bytes) + WARP - 1) / WARP * WARP;
	int count = m.step.sources + m.step.destinations;

	for (uint32_t number = first + thread_number(); number < end; number += THREADS) {
		unit u = unit_at(protocol, number, m.bytes);
		pack<T> sum = {};
		weft_vector result;

		for (int i = 0; i < m.step.sources; i++) {
			loaded next = load_unit(self, m, i, u);

			if (next.failed)
				return false;
			accumulate(sum, next.vector, reduction, m, i);
		}
		if (m.step.ends_reduction && reduction.divisor)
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
			for (int i = m.step.sources + (m.bias ? 1 : 0); !biased && i < count; i++)
				store_unit(self, m, i, u, result);
			if (biased || !m.bias)
				break;
			sum = pack<T>::of(result);
			sum.combine(pack<T>::of(load_bytes_noinline(m.bias + u.offset, u.len)),
				    reduction.op);
		}
		if (m.bias)
			store_unit(self, m, m.step.sources, u, result);
	}
	return true;
}

template <unsigned DEPTH>
WEFT_DEVICE void load_batch(weft_vector (&batch)[DEPTH], const char *address, uint32_t at,
			    uint32_t end)
{
	WEFT_UNROLL
	for (unsigned k = 0; k < DEPTH; k++)
		if (at + k * THREADS * 16 < end)
			batch[k] = load_vector(address + at + k * THREADS * 16);
}

template <unsigned DEPTH>
WEFT_DEVICE void store_batch(const weft_vector (&batch)[DEPTH], char *address, uint32_t at,
			     uint32_t end)
{
	WEFT_UNROLL
	for (unsigned k = 0; k < DEPTH; k++)
		if (address && at + k * THREADS * 16 < end)
			store_vector(address + at + k * THREADS * 16, batch[k]);
}

/*
 * The fast loop, for the whole vectors of a Simple step whose addresses are all aligned. Each batch
 * is loaded while the previous one is being reduced. A bias counts as one more source, which is
 * added after the unbiased result has been sent.
 */
template <class T>
WEFT_DEVICE_NOINLINE void move_vectors(const block_state &self, const sliced_step &m)
{
	constexpr unsigned DEPTH = sizeof(typename T::element) > 1 ? 4 : 2;
	constexpr uint32_t STRIDE = DEPTH * THREADS * 16;
	const weft_reduction reduction = self.work.reduction;
	const sliced_step own = m;
	int sources = own.step.sources, count = sources + own.step.destinations;
	int loads = sources + (own.bias ? 1 : 0);
	uint32_t end = own.bytes & ~15u;
	weft_vector next[DEPTH] = {}, batch[DEPTH];
	pack<T> sums[DEPTH] = {};

	load_batch(next, self.addresses[0], thread_number() * 16, end);
	for (uint32_t at = thread_number() * 16; at < end; at += STRIDE) {
		for (int i = 0; i < loads; i++) {
			bool is_last_load = i + 1 == loads, is_bias = i == sources;
			const char *next_address;

			if (is_last_load)
				next_address = self.addresses[0];
			else if (i + 1 == sources)
				next_address = own.bias;
			else
				next_address = self.addresses[i + 1];
			WEFT_UNROLL
			for (unsigned k = 0; k < DEPTH; k++)
				batch[k] = next[k];
			load_batch(next, next_address, is_last_load ? at + STRIDE : at, end);
			WEFT_UNROLL
			for (unsigned k = 0; k < DEPTH; k++)
				accumulate(sums[k], batch[k], reduction, own, i);
			if (i + 1 < sources)
				continue;
			WEFT_UNROLL
			for (unsigned k = 0; k < DEPTH; k++) {
				if (reduction.clips)
					sums[k].clip();
				batch[k] = sums[k].rounded();
			}
			/*
			 * The first destination gets the biased result, and the others the
			 * unbiased.
			 */
			for (int j = is_last_load ? sources : sources + 1;
			     j < (is_bias ? sources + 1 : count); j++)
				store_batch(batch, self.addresses[j], at, end);
			WEFT_UNROLL
			for (unsigned k = 0; !is_last_load && k < DEPTH; k++)
				sums[k] = pack<T>::of(batch[k]);
		}
	}
}

template <class T>
WEFT_DEVICE bool move_as(const block_state &self, const sliced_step &m, bool aligned)
{
	if (!aligned || (m.step.ends_reduction && self.work.reduction.divisor))
		return move_units<T>(self, m, 0);
	move_vectors<T>(self, m);
	return m.bytes % 16 == 0 || move_units<T>(self, m, m.bytes / 16);
}

/* A step that only copies runs as uint32 whatever its type, so that it cannot alter a NaN. */
WEFT_DEVICE bool move(const block_state &self, const sliced_step &m, bool aligned)
{
	const weft_reduction &reduction = self.work.reduction;
	bool copies = m.step.sources == 1 && !m.bias && !(reduction.scales && m.step.input == 0) &&
		      !(m.step.ends_reduction && reduction.divisor);

	return with_type(copies ? WEFT_UINT32 : reduction.type,
			 [&](auto type) { return move_as<decltype(type)>(self, m, aligned); });
}
