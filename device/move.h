/* The middle of a step: reduce its sources into its destinations. */

template <class T>
WEFT_DEVICE void take_in(pack<T> &sum, weft_vector vector, const weft_reduction &reduction,
			 const motion &m, int source)
{
	pack<T> next = pack<T>::of(vector);

	if (reduction.scales && source == m.step.input)
		next.scale(reduction.scalar);
	if (source)
		sum.combine(next, reduction.op);
	else
		sum = next;
}

/* Any protocol, alignment and operator, a unit at a time from `first` on. Returns false to stop. */
template <class T>
WEFT_DEVICE_APART bool move_units(const block &self, const motion &m, uint32_t first)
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
			take_in(sum, next.vector, reduction, m, i);
		}
		if (m.step.ends_reduction && reduction.divisor)
			sum.divide(reduction.divisor);
		for (int biased = 0;; biased++) {
			if (reduction.clips)
				sum.clip();
			result = sum.rounded();
			for (int i = m.step.sources + !!m.bias; !biased && i < count; i++)
				store_unit(self, m, i, u, result);
			if (biased || !m.bias)
				break;
			sum = pack<T>::of(result);
			sum.combine(pack<T>::of(load_plain(m.bias + u.offset, u.len)),
				    reduction.op);
		}
		if (m.bias)
			store_unit(self, m, m.step.sources, u, result);
	}
	return true;
}

template <unsigned DEPTH>
WEFT_DEVICE void load_batch(weft_vector (&batch)[DEPTH], const char *place, uint32_t at,
			    uint32_t end)
{
	WEFT_UNROLL
	for (unsigned k = 0; k < DEPTH; k++)
		if (at + k * THREADS * 16 < end)
			batch[k] = load_vector(place + at + k * THREADS * 16);
}

template <unsigned DEPTH>
WEFT_DEVICE void store_batch(const weft_vector (&batch)[DEPTH], char *place, uint32_t at,
			     uint32_t end)
{
	WEFT_UNROLL
	for (unsigned k = 0; k < DEPTH; k++)
		if (place && at + k * THREADS * 16 < end)
			store_vector(place + at + k * THREADS * 16, batch[k]);
}

/*
 * The whole vectors of a Simple step whose places are all aligned. Each batch is loaded while the
 * one before it is being reduced. A bias is one more source, taken after the others have been sent.
 */
template <class T> WEFT_DEVICE_APART void move_vectors(const block &self, const motion &m)
{
	constexpr unsigned DEPTH = sizeof(typename T::element) > 1 ? 4 : 2;
	constexpr uint32_t STRIDE = DEPTH * THREADS * 16;
	const weft_reduction reduction = self.work.reduction;
	const motion own = m;
	int sources = own.step.sources, count = sources + own.step.destinations;
	int loads = sources + !!own.bias;
	uint32_t end = own.bytes & ~15u;
	weft_vector next[DEPTH] = {}, batch[DEPTH];
	pack<T> sums[DEPTH] = {};

	load_batch(next, self.places[0], thread_number() * 16, end);
	for (uint32_t at = thread_number() * 16; at < end; at += STRIDE) {
		for (int i = 0; i < loads; i++) {
			WEFT_UNROLL
			for (unsigned k = 0; k < DEPTH; k++)
				batch[k] = next[k];
			load_batch(next,
				   i + 1 == loads     ? self.places[0]
				   : i + 1 == sources ? own.bias
						      : self.places[i + 1],
				   i + 1 == loads ? at + STRIDE : at, end);
			WEFT_UNROLL
			for (unsigned k = 0; k < DEPTH; k++)
				take_in(sums[k], batch[k], reduction, own, i);
			if (i + 1 < sources)
				continue;
			WEFT_UNROLL
			for (unsigned k = 0; k < DEPTH; k++) {
				if (reduction.clips)
					sums[k].clip();
				batch[k] = sums[k].rounded();
			}
			for (int j = i + 1 < loads ? sources + 1 : sources;
			     j < (i == sources ? sources + 1 : count); j++)
				store_batch(batch, self.places[j], at, end);
			WEFT_UNROLL
			for (unsigned k = 0; i + 1 < loads && k < DEPTH; k++)
				sums[k] = pack<T>::of(batch[k]);
		}
	}
}

template <class T> WEFT_DEVICE bool move_as(const block &self, const motion &m, bool aligned)
{
	if (!aligned || (m.step.ends_reduction && self.work.reduction.divisor))
		return move_units<T>(self, m, 0);
	move_vectors<T>(self, m);
	return m.bytes % 16 == 0 || move_units<T>(self, m, m.bytes / 16);
}

/* A step that only copies is the same for every type, and must not round a NaN. */
WEFT_DEVICE bool move(const block &self, const motion &m, bool aligned)
{
	const weft_reduction &reduction = self.work.reduction;
	bool copies = m.step.sources == 1 && !m.bias && !(reduction.scales && m.step.input == 0) &&
		      !(m.step.ends_reduction && reduction.divisor);

	return with_type(copies ? WEFT_UINT32 : reduction.type,
			 [&](auto type) { return move_as<decltype(type)>(self, m, aligned); });
}
