/*
 * Messages between ranks that no sequence of calls brings about on demand. This program has the
 * library's objects in it, so that it can send them.
 */
#include "collectives/api/handles.h"
#include "collectives/comm/error.h"
#include "collectives/exec/gpu/gpu.h"
#include "tests/gpu/harness.h"

TestSuite(internals, .init = gpu_setup);

/* The communicator lives until its handle is destroyed. */
static struct weft_comm *comm_of(ncclComm_t handle)
{
	struct weft_comm *comm;

	MUST(!weft_comm_get(handle, &comm));
	weft_comm_put(comm);
	return comm;
}

static void request_reader(struct weft_comm *from, int to, int channel)
{
	const int32_t end[2] = { channel, false };

	MUST(!weft_comm_oob_send(from, to, weft_oob_tag(WEFT_OOB_LINK_REQUEST, 0), end,
				 sizeof(end)));
}

static int count_links(struct weft_comm *comm)
{
	const struct weft_fifo *fifo;
	int links = 0;

	weft_lock_acquire(&comm->run.lock);
	LIST_FOREACH(fifo, &comm->fifos->all, all_link)
		links++;
	weft_lock_release(&comm->run.lock);
	return links;
}

/* A rank's messages come in order, so its last request shows that the others have been seen. */
Test(internals, a_request_for_a_link_that_cannot_exist_is_dropped)
{
	const int bad_channels[] = {
		-1,
		WEFT_CHANNELS,
		INT32_MAX,
		weft_first_channel(WEFT_PROTOCOLS, WEFT_TRAFFIC_NEIGHBOURS),
		weft_first_channel(WEFT_SIMPLE, WEFT_TRAFFIC_COLLNET) + WEFT_COLLNET_CHANNEL,
		weft_first_channel(WEFT_SIMPLE, WEFT_TRAFFIC_ROUTES),
	};
	struct weft_comm *asker, *asked;
	struct world world;

	gpu_world_open(&world, 2, PEER_MEMORY);
	asker = comm_of(world.comms[0]);
	asked = comm_of(world.comms[1]);
	MUST(!asked->graph.routes);
	request_reader(asked, 1, WEFT_P2P_CHANNEL);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(bad_channels); i++)
		request_reader(asker, 1, bad_channels[i]);
	request_reader(asker, 1, WEFT_P2P_CHANNEL);
	UNTIL(count_links(asked))
		;
	cr_assert_eq(count_links(asked), 1);
	world_try(&world, &(struct trial){ .type = ncclFloat, .count = 100 }, 1);
	world_close(&world);
}

static void probe_in_collective(struct weft_comm *comm, int rank, uint64_t collective)
{
	const struct weft_wait wait = { .since = weft_now(), .collective = collective };

	weft_comm_probe(comm, rank, WEFT_WAITS_IN_KERNEL, &wait);
}

static void capture_a_sum(ncclComm_t comm, float *data)
{
	cudaGraph_t graph;

	CUDA(cudaStreamBeginCapture(gpu_stream(3), cudaStreamCaptureModeThreadLocal));
	OK_OR_WHY(ncclAllReduce(data, data, 1, ncclFloat, ncclSum, comm, gpu_stream(3)));
	CUDA(cudaStreamEndCapture(gpu_stream(3), &graph));
	CUDA(cudaGraphDestroy(graph));
}

/*
 * Rank 0 waits in its third all-reduce, and hears that rank 2 has left. It asks rank 1, whose log
 * is shorter. Returns whether it concludes that rank 2 cannot have done its part.
 */
static bool roll_call_fails(int capturing_rank)
{
	const struct weft_gone_news news = { .stage = 3, .rank = 2, .fate = WEFT_OOB_CLOSED };
	float *data = gpu_upload(&(float){ 0 }, sizeof(float));
	struct weft_comm *waiter;
	struct world world;
	bool failed;

	gpu_world_open(&world, 3, PEER_MEMORY);
	waiter = comm_of(world.comms[0]);
	world_try(&world, &(struct trial){ .type = ncclFloat, .count = 1 }, 1);
	if (capturing_rank >= 0)
		capture_a_sum(world.comms[capturing_rank], data);
	for (int i = 0; i < 2; i++)
		OK_OR_WHY(ncclAllReduce(data, data, 1, ncclFloat, ncclSum, world.comms[0],
					gpu_stream(0)));
	MUST(!weft_comm_oob_send(comm_of(world.comms[1]), 0, weft_oob_tag(WEFT_OOB_GONE, 0), &news,
				 sizeof(news)));
	if (capturing_rank < 0) {
		UNTIL(weft_comm_error(waiter))
			probe_in_collective(waiter, 1, news.stage);
	} else {
		DURING(100)
			probe_in_collective(waiter, 1, news.stage);
	}
	failed = weft_comm_error(waiter);
	for (int rank = 0; rank < 3; rank++)
		OK_OR_WHY(ncclCommAbort(world.comms[rank]));
	return failed;
}

/* A replay is in no log, so after a capture the lengths of the logs say nothing. */
Test(internals, the_roll_call_finds_no_rank_late_after_a_capture)
{
	cr_assert(roll_call_fails(-1));
	cr_assert_not(roll_call_fails(0));
	cr_assert_not(roll_call_fails(1));
}
