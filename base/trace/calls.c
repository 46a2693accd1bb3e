/* Sampling how far a rank has got with its calls. */
#include "base/clock.h"
#include "base/trace.h"

uint16_t weft_trace_sample(const struct weft_trace_comm *comm, int64_t tick)
{
	int64_t called_at = comm->called_at;

	if (tick <= called_at / WEFT_TRACE_SAMPLE_NS)
		return comm->samples[(uint64_t)tick % WEFT_TRACE_SAMPLES];
	return (uint16_t)(comm->collectives << 1 |
			  (tick * WEFT_TRACE_SAMPLE_NS - called_at >= WEFT_TRACE_QUIET_NS));
}

void weft_trace_time_call(struct weft_trace_comm *comm)
{
	int64_t now = (int64_t)weft_clock_read(CLOCK_REALTIME), last = now / WEFT_TRACE_SAMPLE_NS;
	int64_t tick = comm->called_at / WEFT_TRACE_SAMPLE_NS + 1;

	if (!comm->first_called_at)
		comm->first_called_at = now;
	if (tick <= last)
		weft_trace_note_alive();
	for (tick = WEFT_MAX(tick, last - WEFT_TRACE_SAMPLES + 1); tick <= last; tick++)
		comm->samples[tick % WEFT_TRACE_SAMPLES] = weft_trace_sample(comm, tick);
	comm->called_at = now;
}
