#include "tests/library/comm_trace.h"

#include "tests/support/counters.h"

static bool ran_by(const struct weft_trace_call *call, uint64_t algorithm)
{
	return call->number != 0 && call->algorithm == algorithm;
}

static int count_calls_by(const struct weft_trace_comm *comm, uint64_t algorithm)
{
	int count = 0;

	for (int i = 0; i < WEFT_TRACE_CALLS; i++)
		if (ran_by(&comm->recent[i], algorithm))
			count++;
	return count;
}

int traced_calls_by(enum weft_algorithm algorithm)
{
	return sum_over_comms(SELF, count_calls_by, algorithm);
}

static int count_last_by(const struct weft_trace_comm *comm, uint64_t algorithm)
{
	return ran_by(&comm->recent[(comm->calls - 1) % WEFT_TRACE_CALLS], algorithm) ? 1 : 0;
}

int traced_ranks_last_by(enum weft_algorithm algorithm)
{
	return sum_over_comms(SELF, count_last_by, algorithm);
}

static int count_in_collective(const struct weft_trace_comm *comm, uint64_t number)
{
	return comm->collectives >= number ? 1 : 0;
}

int traced_ranks_in_collective(uint64_t number)
{
	return sum_over_comms(SELF, count_in_collective, number);
}

static int count_waiting(const struct weft_trace_comm *comm, uint64_t ms)
{
	return comm->calls && comm->awaited >= 0 && comm->waited_ms >= ms ? 1 : 0;
}

int traced_ranks_waiting(unsigned ms)
{
	return sum_over_comms(SELF, count_waiting, ms);
}
