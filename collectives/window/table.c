/* Setting up the RMA table, on the weft-window thread: handles, the group, and its regions. */
#include <stdlib.h>

#include "base/text.h"
#include "collectives/comm/error.h"
#include "collectives/window/state.h"

static void fail_table(struct weft_window_table *table, const char *why)
{
	if (atomic_load(&table->has_failed))
		return;
	weft_text_copy(table->why, sizeof(table->why), why);
	atomic_store(&table->has_failed, true);
}

static int own_device(const struct weft_comm *comm)
{
	const struct weft_rank_topo *own = &comm->graph.rank_topos[comm->rank];

	if (!own->nic_count)
		return 0;
	return own->nics[weft_rails_pick(comm->graph.rails_of[comm->rank], 0)].device;
}

/*
 * A failure to listen is passed round in the handle, and is an error only for a rank that puts.
 * Signals are in host memory, and only Weft's table is known to flush a GPU's data before them.
 */
static int listen_for_ranks(struct weft_comm *comm)
{
	struct weft_windows *windows = comm->windows;
	struct weft_window_table *table = &windows->table;
	bool takes_any =
		comm->netdevs && !(windows->ops->needs_flush && windows->ops->needs_flush(comm));
	int err;

	table->handles = calloc((size_t)comm->graph.ranks, sizeof(*table->handles));
	if (!table->handles)
		return weft_fail(ENOMEM, "cannot allocate the handles of the RMA table");
	err = weft_rmadev_open(takes_any ? &comm->options.config : NULL, own_device(comm),
			       comm->oob.id, table->handles->handle, &table->rmadev);
	if (err)
		fail_table(table, weft_thread_cause(err));
	else
		table->handles->table =
			weft_rmadev_is_own(table->rmadev) ? WEFT_OWN_TABLE : WEFT_PLUGINS_TABLE;
	table->gathered = 1;
	return 0;
}

static size_t round_bytes(const struct weft_comm *comm)
{
	int distance = comm->windows->table.gathered;

	return (size_t)WEFT_MIN(distance, comm->graph.ranks - distance) *
	       sizeof(struct weft_window_handle);
}

static int begin_round(struct weft_comm *comm)
{
	struct weft_window_table *table = &comm->windows->table;

	if (table->gathered >= comm->graph.ranks)
		return 0;
	return weft_comm_oob_send(comm, weft_comm_rank_at(comm, -table->gathered),
				  weft_oob_tag(WEFT_OOB_WINDOW_HANDLES, (uint64_t)table->gathered),
				  table->handles, round_bytes(comm));
}

/* Returns whether the round's message has come. */
static bool end_round(struct weft_comm *comm)
{
	struct weft_windows *windows = comm->windows;
	struct weft_window_table *table = &windows->table;
	struct weft_oob_msg *msg;

	pthread_mutex_lock(&windows->lock);
	TAILQ_FOREACH(msg, &windows->inbox, link)
		if (msg->tag == weft_oob_tag(WEFT_OOB_WINDOW_HANDLES, (uint64_t)table->gathered) &&
		    msg->from == weft_comm_rank_at(comm, table->gathered) &&
		    msg->len == round_bytes(comm))
			break;
	if (msg)
		TAILQ_REMOVE(&windows->inbox, msg, link);
	pthread_mutex_unlock(&windows->lock);
	if (!msg)
		return false;
	memcpy(table->handles + table->gathered, msg->bytes, msg->len);
	free(msg);
	table->gathered *= 2;
	table->wait = (struct weft_wait){ 0 };
	return true;
}

static void compare_tables(struct weft_comm *comm)
{
	struct weft_window_table *table = &comm->windows->table;
	char why[WEFT_LINE_BYTES] = "";

	for (int i = 1; i < comm->graph.ranks && !*why; i++) {
		if (table->handles[i].table == WEFT_NO_TABLE)
			weft_text_append(why, sizeof(why),
					 "rank %d has no RMA table; look at its log first",
					 weft_comm_rank_at(comm, i));
		else if (table->handles[i].table != table->handles->table)
			weft_text_append(why, sizeof(why),
					 "of ranks %d and %d, only one has the RMA table of "
					 "NCCL_NET_PLUGIN; give all the same plugin",
					 comm->rank, weft_comm_rank_at(comm, i));
	}
	if (*why)
		fail_table(table, why);
}

/* While no put needs the handles, a rank that does not send them harms nobody. */
static void probe_sender(struct weft_comm *comm)
{
	struct weft_window_table *table = &comm->windows->table;
	uint64_t now = weft_now();

	if (!table->wait.since)
		table->wait = (struct weft_wait){ .since = now,
						  .next_probe = now + WEFT_PROBE_INTERVAL_NS };
	if (now < table->wait.next_probe)
		return;
	table->wait.next_probe = now + WEFT_PROBE_INTERVAL_NS;
	weft_comm_probe(comm, weft_comm_rank_at(comm, table->gathered), WEFT_WAITS_IN_KERNEL,
			&table->wait);
	table->has_probed = true;
}

/* This is weft_comm_run_allgather(), but it never waits. A round's message starts its receiver. */
static int gather_handles(struct weft_comm *comm, bool is_needed)
{
	struct weft_window_table *table = &comm->windows->table;
	int err = 0;

	if (!table->gathered) {
		err = listen_for_ranks(comm);
		if (!err)
			err = begin_round(comm);
	}
	while (!err && table->gathered < comm->graph.ranks && end_round(comm))
		err = begin_round(comm);
	if (err)
		return err;
	if (table->gathered < comm->graph.ranks) {
		if (is_needed)
			probe_sender(comm);
		return 0;
	}
	if (table->has_probed)
		weft_comm_wait_over(comm);
	compare_tables(comm);
	atomic_store(&table->has_handles, true);
	return 0;
}

/* A plugin's table may wait for ever, and the communicator may end meanwhile. */
static void enter_plugin(struct weft_windows *windows)
{
	pthread_mutex_lock(&windows->lock);
	windows->is_in_plugin = !weft_rmadev_is_own(windows->table.rmadev);
	pthread_mutex_unlock(&windows->lock);
}

static void leave_plugin(struct weft_windows *windows)
{
	bool is_abandoned;

	pthread_mutex_lock(&windows->lock);
	windows->is_in_plugin = false;
	is_abandoned = windows->is_abandoned;
	pthread_mutex_unlock(&windows->lock);
	if (is_abandoned)
		pthread_exit(NULL);
}

static int register_region(struct weft_windows *windows, void *memory, size_t bytes, bool on_gpu,
			   enum weft_region_use use, void **region)
{
	int err;

	enter_plugin(windows);
	err = weft_rmadev_register(windows->table.rmadev, memory, bytes, on_gpu, use, region);
	leave_plugin(windows);
	return err;
}

static int connect_group(struct weft_comm *comm)
{
	struct weft_windows *windows = comm->windows;
	struct weft_window_table *table = &windows->table;
	int ranks = comm->graph.ranks, rank = comm->rank,
	    traffic_class = comm->options.traffic_class;
	size_t bytes = weft_windows_word_count(comm) * sizeof(uint64_t);
	void **handles = calloc((size_t)ranks, sizeof(*handles));
	int err = handles ? weft_windows_open_signals(comm)
			  : weft_fail(ENOMEM, "cannot connect an RMA group");

	if (!err) {
		for (int i = 0; i < ranks; i++)
			handles[weft_comm_rank_at(comm, i)] = table->handles[i].handle;
		weft_info(WEFT_LOG_NET, "rank %d connects to the RMA table of %s%s", rank,
			  weft_rmadev_name(table->rmadev),
			  weft_rmadev_is_own(table->rmadev) ? "" : ", from NCCL_NET_PLUGIN");
		enter_plugin(windows);
		err = weft_rmadev_connect(table->rmadev, handles, ranks, rank, traffic_class,
					  &windows->abort_flag);
		leave_plugin(windows);
	}
	free((void *)handles);
	if (err)
		return err;
	weft_rmadev_drain_with(table->rmadev, comm->netdevs);
	return register_region(windows, windows->page->words, bytes, false, WEFT_REGION_SIGNALS,
			       &table->signal_region);
}

/*
 * A window that is gone, or whose memory is refused, must still use up its number. A program that
 * has never put may have left such windows behind.
 */
static int register_window(struct weft_comm *comm, uint32_t number)
{
	struct weft_windows *windows = comm->windows;
	struct weft_window *window;
	bool on_gpu = comm->graph.on_gpu;
	void *region = NULL;
	int err;

	pthread_mutex_lock(&windows->lock);
	windows->borrowed = window = weft_windows_find(windows, number);
	pthread_mutex_unlock(&windows->lock);
	if (window && window->bytes &&
	    register_region(windows, window->memory, window->bytes, on_gpu, WEFT_REGION_DATA,
			    &region))
		region = NULL;
	pthread_mutex_lock(&windows->lock);
	if (window)
		window->region = region;
	weft_windows_give_back(windows);
	pthread_mutex_unlock(&windows->lock);
	if (region)
		return 0;
	err = register_region(windows, &windows->table.spare, sizeof(windows->table.spare), false,
			      WEFT_REGION_DATA, &region);
	if (!err)
		weft_rmadev_deregister(windows->table.rmadev, region);
	return err;
}

static int register_regions(struct weft_comm *comm, uint32_t wanted)
{
	struct weft_window_table *table = &comm->windows->table;

	while (atomic_load(&table->regions) < wanted && !weft_comm_error(comm)) {
		uint32_t number = atomic_load(&table->regions);
		int err = number ? register_window(comm, number) : connect_group(comm);

		if (err)
			return err;
		atomic_store(&table->regions, number + 1);
	}
	return 0;
}

/* All ranks are needed until the handles have been gathered, and always in a plugin's table. */
static void spread_wanted(struct weft_comm *comm, uint32_t wanted)
{
	struct weft_window_table *table = &comm->windows->table;

	if (wanted <= table->spread ||
	    (atomic_load(&table->has_handles) && table->handles->table != WEFT_PLUGINS_TABLE))
		return;
	if (table->handles->table != WEFT_PLUGINS_TABLE && table->spread)
		return;
	table->spread = wanted;
	weft_comm_oob_spread(comm, WEFT_OOB_WINDOW_WANTED, &wanted, sizeof(wanted), -1);
}

void weft_window_table_advance(struct weft_comm *comm)
{
	struct weft_windows *windows = comm->windows;
	struct weft_window_table *table = &windows->table;
	uint32_t wanted, heard, available;
	bool gathers;
	int err = 0;

	pthread_mutex_lock(&windows->lock);
	gathers = windows->gathers;
	wanted = windows->wanted;
	heard = WEFT_MAX(windows->wanted_by_others, wanted);
	available = windows->count + 1;
	pthread_mutex_unlock(&windows->lock);
	if (gathers && !atomic_load(&table->has_handles))
		err = gather_handles(comm, heard > 0);
	if (!err && gathers)
		spread_wanted(comm, heard);
	if (!err && atomic_load(&table->has_handles) && !atomic_load(&table->has_failed))
		err = register_regions(
			comm,
			WEFT_MIN(weft_rmadev_is_own(table->rmadev) ? wanted : heard, available));
	if (err)
		weft_comm_fail(comm, err, "cannot set up the RMA table: %s",
			       weft_thread_cause(err));
}
