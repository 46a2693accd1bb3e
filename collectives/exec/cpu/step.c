/*
 * The CPU executor's steps. A step waits for its FIFOs, reduces in one pass, and signals the FIFOs.
 */
#include "collectives/exec/cpu/run.h"
#include "collectives/fifo/io.h"
#include "device/work.h"

/* A worker does at most this many slices at once, so it cannot starve others or hide an abort. */
#define SLICES_AT_ONCE 2

/* Where a step's chunks are in one slice: chunk c starts at base + c * chunk_stride bytes. */
struct step_extent {
	size_t base, chunk_stride;
	size_t count; /* elements of all the step's chunks together */
};

static struct step_extent extent_of(const struct weft_cpu_run *run, const struct weft_step *step,
				    size_t slice)
{
	size_t per_chunk = run->chunk_elements, first, start;

	if (run->plan->chunks_per_count) {
		first = slice * per_chunk;
		return (struct step_extent){
			.base = first * run->element_bytes,
			.chunk_stride = run->count * run->element_bytes,
			.count =
				(size_t)step->chunk_count * WEFT_MIN(per_chunk, run->count - first),
		};
	}
	first = slice * (size_t)run->plan->chunks * per_chunk;
	start = WEFT_MIN(first + (size_t)step->chunk * per_chunk, run->count);
	return (struct step_extent){
		.base = first * run->element_bytes,
		.chunk_stride = per_chunk * run->element_bytes,
		.count = WEFT_MIN((size_t)step->chunk_count * per_chunk, run->count - start),
	};
}

/* The address of an operand that is one of this rank's buffers. */
static char *address_of(const struct weft_cpu_run *run, const struct step_extent *extent,
			const struct weft_operand *operand)
{
	const struct weft_call *call = run->call;
	char *buffer;

	if (operand->kind == WEFT_OUTPUT)
		buffer = call->output;
	else if (operand->kind == WEFT_INPUT)
		buffer = (char *)call->input;
	else
		buffer = call->comm->cpu->chan_sets[call->signature.group_slot].scratch;
	return buffer + extent->base + (size_t)operand->index * extent->chunk_stride;
}

/*
 * Where this rank's buffers have exactly the step's message, so that a FIFO need not copy it; or
 * NULL. A message differs from an input that is scaled, and from an output that gets a bias.
 */
static char *zcopy_addr_of(const struct weft_cpu_run *run, const struct weft_step *step,
			   const struct step_extent *extent)
{
	const struct weft_operand *local = run->zcopy ? weft_step_local_result(step) : NULL;
	bool differs;

	if (!local)
		return NULL;
	differs = local->kind == WEFT_INPUT ? run->call->reduction.scales : run->call->bias != NULL;
	return differs ? NULL : address_of(run, extent, local);
}

/* A message that is in the heap already needs no broadcast slot, since all can read it there. */
static bool needs_bcast_slot(const struct weft_cpu_run *run, const struct weft_step *step,
			     const char *zcopy_addr, size_t len)
{
	const struct weft_graph *graph = &run->call->comm->graph;
	struct weft_heap_place unused;

	return len >= WEFT_ZCOPY_MIN_SHM && run->plan->traffic == WEFT_TRAFFIC_ALL_PAIRS &&
	       step->destinations >= graph->ranks - 1 &&
	       weft_uses_bcast_slots(graph, run->plan->collective) &&
	       !(zcopy_addr && weft_heap_find(zcopy_addr, len, &unused));
}

/* A collective's step may lie past the end of the data. An empty send is still a message. */
static bool is_past_end(const struct weft_cpu_run *run, const struct step_extent *extent)
{
	return !extent->count && !run->p2p_fifo;
}

static struct weft_fifo_msg msg_of(const struct weft_cpu_run *run, const struct weft_step *step,
				   const struct step_extent *extent)
{
	const struct weft_call *call = run->call;

	return (struct weft_fifo_msg){
		.len = extent->count * run->element_bytes,
		.call_hash = call->hash,
		.run = run->serial,
		.collnet_op = WEFT_COLLNET_OP(call->signature.collective, call->signature.type,
					      call->reduction.op) +
			      WEFT_COLLNET_OP_HOST(step->chunk),
	};
}

/*
 * The first `readers` FIFOs are sources. The others are signalled first, since peers are waiting
 * for those messages, and not yet for free slots. Returns false if the communicator has failed
 * instead.
 */
static bool signal_fifos(struct weft_fifo **fifos, int readers, int count)
{
	for (int i = 0; i < readers; i++)
		if (fifos[i]->ring.reads_peer_buffer && !weft_fifo_shm_check_zcopy(fifos[i]))
			return false;
	for (int i = readers; i < count; i++)
		weft_fifo_signal(fifos[i]);
	for (int i = 0; i < readers; i++)
		weft_fifo_signal(fifos[i]);
	return true;
}

/* A step's operands in one slice, once all its FIFOs are ready. */
struct step_operands {
	char **addrs;             /* for the reduction: its sources, and then its destinations */
	struct weft_fifo **fifos; /* the readers, and then the writers */
	int addr_count, fifo_count, readers;
	int zcopy_writers; /* FIFOs that send from zcopy_addr, and so are not destinations */
	int zcopy_readers; /* FIFOs whose message has not passed through a slot */
};

static void add_local_operand(const struct weft_cpu_run *run, const struct step_extent *extent,
			      const struct weft_operand *operand, bool is_destination,
			      struct step_operands *operands, struct weft_fused *fused)
{
	const struct weft_call *call = run->call;
	char *addr = address_of(run, extent, operand);

	if (is_destination) {
		fused->streams = run->streams_output;
		if (call->bias)
			fused->bias = call->bias + (addr - call->output);
	} else if (operand->kind == WEFT_INPUT) {
		fused->input = operands->addr_count;
	}
	operands->addrs[operands->addr_count++] = addr;
}

/* Returns false if the FIFO is not ready. */
static bool add_fifo_operand(struct weft_fifo *fifo, bool is_destination,
			     const struct weft_fifo_msg *msg, char *zcopy_addr,
			     struct step_operands *operands)
{
	char *addr =
		is_destination ? weft_fifo_write(fifo, msg, zcopy_addr) : weft_fifo_read(fifo, msg);

	if (!addr)
		return false;
	operands->fifos[operands->fifo_count++] = fifo;
	if (is_destination && addr == zcopy_addr) {
		operands->zcopy_writers++;
		return true;
	}
	operands->addrs[operands->addr_count++] = addr;
	if (!is_destination) {
		operands->readers++;
		if (addr == zcopy_addr || fifo->ring.reads_peer_buffer)
			operands->zcopy_readers++;
	}
	return true;
}

static void count_bytes(struct weft_cpu_executor *cpu, const struct step_operands *operands,
			size_t len)
{
	int zcopy_fifos = operands->zcopy_readers + operands->zcopy_writers;

	cpu->zcopy_bytes += (size_t)zcopy_fifos * len;
	cpu->copied_bytes += (size_t)(operands->fifo_count - zcopy_fifos) * len;
}

/* Readers come first, so that a reply can overwrite the message that it answers. */
static void swap_buffers(struct step_operands *operands)
{
	for (int i = 0; i < operands->fifo_count; i++) {
		struct weft_fifo *fifo = operands->fifos[i];

		if (fifo->kind != WEFT_FIFO_SHM)
			continue;
		if (i < operands->readers)
			weft_fifo_shm_keep_swap(fifo);
		else if (!operands->zcopy_writers) /* The writers then have the last addresses. */
			operands->addrs[operands->addr_count - operands->fifo_count + i] =
				weft_fifo_shm_give_swap(fifo);
	}
}

/* Do the step for one slice, if all its FIFOs are ready. If not, it can be tried again. */
static bool try_step(struct weft_cpu_run *run, const struct weft_step *step, size_t slice)
{
	const struct weft_call *call = run->call;
	struct weft_comm *comm = call->comm;
	void **pointers = comm->cpu->step_pointers;
	int count = step->sources + step->destinations;
	struct step_operands operands = { .addrs = (char **)pointers,
					  .fifos = (struct weft_fifo **)pointers + count };
	struct step_extent extent = extent_of(run, step, slice);
	struct weft_fifo_msg msg = msg_of(run, step, &extent);
	struct weft_fused fused = { .sources = (const char **)operands.addrs,
				    .destinations = operands.addrs + step->sources,
				    .source_count = step->sources,
				    .input = -1,
				    .last = step->ends_reduction,
				    .count = extent.count };
	char *zcopy_addr = zcopy_addr_of(run, step, &extent);
	bool uses_bcast_slot = needs_bcast_slot(run, step, zcopy_addr, msg.len);

	if (is_past_end(run, &extent) || !count)
		return true;
	if (uses_bcast_slot) {
		zcopy_addr = weft_shm_next_bcast_slot(comm, call->signature.group_slot);
		if (!zcopy_addr) {
			run->last_tried = NULL; /* The FIFOs of the slot's readers are busy. */
			return false;
		}
	}
	for (int i = 0; i < count; i++) {
		const struct weft_operand *operand = &step->operands[i];
		bool is_destination = i >= step->sources;

		if (operand->kind != WEFT_PEER) {
			add_local_operand(run, &extent, operand, is_destination, &operands, &fused);
			continue;
		}
		run->last_tried = weft_fifo_at(comm->fifos, run->first_channel + operand->channel,
					       operand->index, is_destination);
		if (!add_fifo_operand(run->last_tried, is_destination, &msg, zcopy_addr, &operands))
			return false;
	}
	count_bytes(comm->cpu, &operands, msg.len);
	if (msg.len >= WEFT_ZCOPY_MIN_SHM)
		swap_buffers(&operands);
	if (uses_bcast_slot) {
		operands.addrs[operands.addr_count++] = zcopy_addr;
		weft_shm_take_bcast_slot(&comm->fifos->shm, call->signature.group_slot);
	} else if (operands.zcopy_writers == operands.fifo_count && step->sources == 1) {
		/* The peers read the source itself, so they need not wait for this rank's copy. */
		signal_fifos(operands.fifos, 0, operands.fifo_count);
		operands.fifo_count = 0;
	} else if (operands.zcopy_writers) {
		fused.streams = false; /* The output is about to be read, so it should be cached. */
	}
	fused.destination_count = operands.addr_count - step->sources;
	weft_reduce(&call->reduction, &fused);
	return signal_fifos(operands.fifos, operands.readers, operands.fifo_count);
}

static void move_to_next_step(const struct weft_cpu_run *run, const struct weft_worker *worker,
			      struct weft_cpu_cursor *cursor)
{
	cursor->operand = 0;
	cursor->step++;
	if (cursor->step < worker->count)
		return;
	cursor->step = 0;
	cursor->slice += (size_t)run->plan->stripes;
}

/*
 * Tell the network of the sources of the cursor's step. Returns false if a FIFO cannot take one
 * yet.
 *
 * A step with one source may have it land straight in the output. Such a step stores a finished
 * value, which depends on all that this rank does with that chunk, so it cannot land too soon.
 */
static bool expect_sources(const struct weft_cpu_run *run, const struct weft_step *step,
			   struct weft_cpu_cursor *cursor)
{
	const struct weft_fifo_table *table = run->call->comm->fifos;
	struct step_extent extent = extent_of(run, step, cursor->slice);
	struct weft_fifo_msg msg = msg_of(run, step, &extent);

	if (is_past_end(run, &extent))
		return true;
	for (; cursor->operand < step->sources; cursor->operand++) {
		const struct weft_operand *source = &step->operands[cursor->operand];
		struct weft_fifo *fifo;
		char *zcopy_addr;

		if (source->kind != WEFT_PEER)
			continue;
		fifo = weft_fifo_at(table, run->first_channel + source->channel, source->index,
				    false);
		if (fifo->kind != WEFT_FIFO_NET)
			continue;
		zcopy_addr = step->sources == 1 ? zcopy_addr_of(run, step, &extent) : NULL;
		if (!weft_fifo_net_expect(fifo, &msg, zcopy_addr))
			return false;
	}
	return true;
}

/* Have the network receive what a worker's later steps need. */
static void post_receives_ahead(struct weft_cpu_run *run, int worker_index)
{
	const struct weft_worker *worker = &run->plan->workers[worker_index];
	struct weft_cpu_cursor *ahead = &run->workers[worker_index].ahead;
	size_t horizon = run->workers[worker_index].next.slice +
			 WEFT_FIFO_SLOTS * (size_t)run->plan->stripes;

	while (ahead->slice < WEFT_MIN(run->slices, horizon) &&
	       expect_sources(run, &worker->steps[ahead->step], ahead))
		move_to_next_step(run, worker, ahead);
}

static bool advance_worker(struct weft_cpu_run *run, int worker_index)
{
	const struct weft_worker *worker = &run->plan->workers[worker_index];
	struct weft_cpu_cursor *next = &run->workers[worker_index].next;
	size_t end = WEFT_MIN(run->slices, next->slice + SLICES_AT_ONCE);
	bool progressed = false;

	while (next->slice < end) {
		if (run->call->comm->graph.hosts > 1)
			post_receives_ahead(run, worker_index);
		if (!try_step(run, &worker->steps[next->step], next->slice)) {
			run->workers[worker_index].stuck_on = run->last_tried;
			break;
		}
		progressed = true;
		move_to_next_step(run, worker, next);
		if (next->slice >= run->slices)
			run->unfinished_workers--;
	}
	return progressed;
}

bool weft_cpu_run_advance(struct weft_cpu_run *run)
{
	bool progressed = false;

	for (int i = 0; i < run->plan->worker_count; i++)
		progressed |= advance_worker(run, i);
	return progressed;
}
