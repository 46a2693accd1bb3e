/* Allocating a communicator with all its parts, and freeing it. */
#include <stdlib.h>
#include <unistd.h>

#include "collectives/collnet/collnet.h"
#include "collectives/exec/cpu/executor.h"
#include "collectives/exec/gpu/executor.h"
#include "collectives/fifo/fifo.h"
#include "collectives/fifo/user_reg.h"
#include "collectives/init/init.h"
#include "collectives/netplugin/netdev.h"
#include "collectives/tuning/tuning.h"
#include "collectives/window/windows.h"

static void inherit_options(struct weft_comm_options *options,
			    const struct weft_comm_options *parent)
{
	options->blocking = parent->blocking;
	options->traffic_class = parent->traffic_class;
	options->min_blocks = parent->min_blocks;
	options->max_blocks = parent->max_blocks;
	options->mixes_graphs = parent->mixes_graphs;
	options->orders_launches = parent->orders_launches;
	options->wants_collnet = parent->wants_collnet;
	options->rma_contexts = parent->rma_contexts;
	options->rma_signals = parent->rma_signals;
	options->rma_eager = parent->rma_eager;
}

static void apply_request(struct weft_comm_options *options,
			  const struct weft_comm_request *request)
{
	if (request->blocking >= 0)
		options->blocking = request->blocking;
	if (request->mixes_graphs >= 0)
		options->mixes_graphs = request->mixes_graphs;
	if (request->orders_launches >= 0)
		options->orders_launches = request->orders_launches;
	if (request->min_blocks >= 0)
		options->min_blocks = request->min_blocks;
	if (request->max_blocks >= 0)
		options->max_blocks = request->max_blocks;
	if (request->traffic_class >= 0)
		options->traffic_class = request->traffic_class;
	if (request->rma_contexts >= 0)
		options->rma_contexts = request->rma_contexts;
	if (request->rma_signals >= 0)
		options->rma_signals = request->rma_signals;
	if (request->rma_eager >= 0)
		options->rma_eager = request->rma_eager;
	options->wants_collnet = request->wants_collnet;
}

/* As in NCCL, the environment overrides what the program asks for. */
static void apply_settings(struct weft_comm_options *options)
{
	const struct weft_config *config = &options->config;

	if (config->comm_blocking >= 0)
		options->blocking = config->comm_blocking;
	if (config->collnet_enable >= 0)
		options->wants_collnet = config->collnet_enable;
	if (config->max_ctas)
		options->max_blocks = config->max_ctas;
	if (options->max_blocks)
		options->min_blocks = WEFT_MIN(options->min_blocks, options->max_blocks);
	if (config->graph_mixing >= 0)
		options->mixes_graphs = config->graph_mixing;
	if (config->launch_order_implicit >= 0)
		options->orders_launches = config->launch_order_implicit;
	if (config->rma_contexts >= 0)
		options->rma_contexts = config->rma_contexts;
	if (config->rma_eager_init >= 0)
		options->rma_eager = config->rma_eager_init;
}

static void log_kernel_options(const struct weft_comm_options *options)
{
	if (options->min_blocks || options->max_blocks || !options->mixes_graphs ||
	    options->orders_launches)
		weft_info(WEFT_LOG_INIT,
			  "a new communicator has minCTAs %d, maxCTAs %d, graph mixing %d, launch "
			  "order %d",
			  options->min_blocks, options->max_blocks, options->mixes_graphs,
			  options->orders_launches);
}

/* A firm choice changes the communicator's copy of the settings, which its children inherit. */
static int find_device(struct weft_comm_options *options, struct weft_device_choice device,
		       const struct weft_gpu_runtime **runtime)
{
	int err;

	if (device.is_firm) {
		options->config.cpu_only = device.number < 0;
		options->config.comm_blocking = 1;
	}
	err = weft_gpu_find(&options->config, runtime, &options->device);
	if (err || device.number < 0)
		return err;
	if (device.is_firm && !*runtime)
		return weft_refuse(EINVAL, "there is no GPU %d: this process sees no GPU",
				   device.number);
	options->device = device.number;
	return 0;
}

static int configure(struct weft_comm *comm, const struct weft_comm *parent,
		     struct weft_device_choice device, const struct weft_comm_request *request)
{
	struct weft_comm_options *options = &comm->options;
	const struct weft_gpu_runtime *runtime;

	options->blocking = true;
	options->mixes_graphs = true;
	options->traffic_class = -1;
	options->rma_contexts = options->rma_signals = 1;
	weft_config_read(&options->config, environ);
	if (parent) {
		runtime = weft_gpu_runtime(parent);
		options->config = parent->options.config;
		options->device = parent->options.device;
	} else {
		int err = find_device(options, device, &runtime);

		if (err)
			return err;
	}
	if (request)
		apply_request(options, request);
	else if (parent)
		inherit_options(options, &parent->options);
	apply_settings(options);
	log_kernel_options(options);
	comm->on_window_msg = weft_windows_on_msg;
	comm->windows = weft_windows_create(runtime ? &weft_gpu_window_ops : &weft_cpu_window_ops);
	if (!comm->windows)
		return weft_fail(ENOMEM, "cannot allocate a communicator");
	return runtime ? weft_gpu_open(comm, runtime) : weft_cpu_open(comm);
}

int weft_comm_create(const struct weft_comm *parent, struct weft_device_choice device,
		     const struct weft_comm_request *request, struct weft_comm **out)
{
	struct weft_comm *comm = calloc(1, sizeof(*comm));
	int err;

	if (!comm || !weft_comm_trace_open(&comm->tracing)) {
		free(comm);
		return weft_fail(ENOMEM, "cannot allocate a communicator");
	}
	weft_comm_liveness_init(comm);
	comm->fifos = weft_fifo_table_create();
	comm->user_regs = weft_user_regs_create();
	if (comm->fifos && comm->user_regs)
		err = configure(comm, parent, device, request);
	else
		err = weft_fail(ENOMEM, "cannot allocate a communicator");
	if (err)
		weft_comm_destroy(comm);
	else
		*out = comm;
	return err;
}

int weft_comm_set_ranks(struct weft_comm *comm, int ranks, int rank)
{
	comm->rank = rank;
	comm->graph.ranks = ranks;
	comm->peers = calloc((size_t)ranks, sizeof(*comm->peers));
	comm->call_log.p2p = calloc((size_t)ranks, sizeof(*comm->call_log.p2p));
	comm->liveness.peers = calloc((size_t)ranks, sizeof(*comm->liveness.peers));
	comm->oob.has_addr = calloc((size_t)ranks, sizeof(*comm->oob.has_addr));
	if (!comm->peers || !comm->call_log.p2p || !comm->liveness.peers || !comm->oob.has_addr)
		return weft_fail(ENOMEM, "cannot allocate a communicator of %d ranks", ranks);
	return 0;
}

/*
 * The library's own threads leave first. The FIFOs then close before the netdevs that they use, and
 * before the GPU memory that the network has registered is freed.
 */
void weft_comm_destroy(struct weft_comm *comm)
{
	if (comm->gpu)
		weft_gpu_stop_threads(comm);
	weft_windows_stop(comm);
	weft_comm_oob_close(comm);
	weft_windows_destroy(comm);
	if (comm->cpu)
		weft_cpu_close(comm);
	weft_fifo_table_destroy(comm);
	weft_comm_drain_closed(comm);
	weft_collnet_close(comm->collnet);
	weft_netdevs_close(comm->netdevs);
	weft_user_regs_destroy(comm->user_regs);
	if (comm->gpu)
		weft_gpu_close(comm);
	weft_selector_close(comm->selector);
	weft_graph_free(&comm->graph);
	free(comm->call_log.p2p);
	weft_comm_liveness_free(comm);
	free((void *)comm->oob.has_addr);
	weft_shrinks_free(comm->shrinks);
	free(comm->peers);
	weft_comm_trace_close(&comm->tracing);
	free(comm);
}
