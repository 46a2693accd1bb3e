/* NCCL_RUNTIME_CONNECT=0: making the links of all collectives, at any size and root, during set-up.
 */
#include "collectives/comm/error.h"
#include "collectives/exec/gpu/gpu.h"
#include "collectives/tuning/tuning.h"

#define LARGEST_COUNT (UINT64_C(1) << 38)

static struct weft_signature choice_at(struct weft_call *call, uint64_t count)
{
	call->signature.count = count;
	weft_program_choose(call, false);
	return call->signature;
}

static int begin_links(struct weft_call *call, struct weft_signature choice)
{
	struct weft_comm *comm = call->comm;
	bool has_root =
		weft_collective_has_root(choice.collective) && choice.algorithm != WEFT_MSCCL;

	for (int root = 0; root < (has_root ? comm->graph.ranks : 1); root++) {
		struct weft_call rooted = { .comm = comm, .signature = choice };
		struct weft_plan *plan;

		if (has_root)
			rooted.signature.root = root;
		plan = weft_make_call_plan(&rooted, comm->graph.gpu.blocks);
		if (!plan)
			return weft_comm_fail(comm, -ENOMEM, "there is no memory for a plan");
		weft_fifos_get_for_plan(comm, plan,
					weft_first_channel(choice.protocol, plan->traffic));
		weft_plan_free(plan);
	}
	return weft_comm_error(comm);
}

static bool is_same_choice(const struct weft_signature *a, const struct weft_signature *b)
{
	return a->algorithm == b->algorithm && a->protocol == b->protocol;
}

/* Double the count until the choice changes, and then find by bisection where it first does. */
static int begin_for_collective(struct weft_comm *comm, enum weft_collective collective)
{
	struct weft_call call = { .comm = comm,
				  .signature = { .collective = collective, .type = WEFT_FLOAT16 } };
	struct weft_signature low = choice_at(&call, 1);
	int err = begin_links(&call, low);

	while (!err && low.count < LARGEST_COUNT) {
		struct weft_signature high = choice_at(&call, 2 * low.count);

		while (!is_same_choice(&low, &high) && high.count - low.count > 1) {
			struct weft_signature middle =
				choice_at(&call, (low.count + high.count) / 2);

			*(is_same_choice(&low, &middle) ? &low : &high) = middle;
		}
		if (!is_same_choice(&low, &high))
			err = begin_links(&call, high);
		low = high;
	}
	return err;
}

/* As in NCCL, the collectives that it makes of sends and receives are left to their first use. */
int weft_gpu_preconnect(struct weft_comm *comm)
{
	int err = 0;

	for (enum weft_collective collective = 0; !err && weft_collective_is_tunable(collective);
	     collective++)
		err = begin_for_collective(comm, collective);
	if (!err)
		err = weft_links_connect(comm);
	/* A rank that left at once could take with it what a peer has yet to map. */
	return err ? err : weft_comm_barrier(comm);
}
