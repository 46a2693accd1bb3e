/* The end of a communicator's work: waiting until its peers have all that its calls have sent. */
#include <unistd.h>

#include "base/text.h"
#include "collectives/comm/error.h"
#include "collectives/exec/gpu/executor.h"
#include "collectives/exec/gpu/proxy.h"
#include "collectives/init/init.h"
#include "collectives/netplugin/netdev.h"
#include "collectives/window/windows.h"

#define WARNING_NS (10 * WEFT_SEC)

/*
 * A communicator that has stopped is not waited for. If a rank or a path has failed it, and has
 * left something undelivered, that is reported, since the application may have made no call since.
 */
static int outcome_when_stopped(const struct weft_comm *comm)
{
	return weft_comm_error(comm) == -ENOTCONN ? -ENOTCONN : 0;
}

/* Returns as weft_netdevs_drain(), which knows nothing of what the proxy has yet to send. */
static int ask_what_is_owed(struct weft_comm *comm, char text[WEFT_LINE_BYTES])
{
	int rank = comm->gpu ? weft_proxy_find_unsent(comm) : -1;

	if (rank < 0)
		return weft_netdevs_drain(comm->netdevs, text);
	weft_text_copy(text, WEFT_LINE_BYTES, weft_comm_rank_name(comm, rank).text);
	return -EAGAIN;
}

int weft_comm_drain(struct weft_comm *comm)
{
	struct weft_wait wait = { 0 };
	char text[WEFT_LINE_BYTES];
	bool warned = false;
	int err;

	if (comm->gpu && weft_gpu_await_kernels(comm))
		return weft_comm_error(comm) == -ECANCELED ? 0 : weft_comm_error(comm);
	weft_windows_await_gathering(comm);
	while ((err = ask_what_is_owed(comm, text)) == -EAGAIN) {
		if (weft_comm_error(comm))
			return outcome_when_stopped(comm);
		if (!weft_wait_pause(&wait, true) || warned || weft_now() - wait.since < WARNING_NS)
			continue;
		weft_warn("rank %d has waited 10 s at its end for %s to take its last messages",
			  comm->rank, text);
		warned = true;
	}
	if (!err || weft_comm_error(comm))
		return err ? outcome_when_stopped(comm) : 0;
	weft_comm_fail(comm, err, "its last messages were not delivered: %s", text);
	weft_mailboxes_flush_errors();
	return err;
}

void weft_comm_drain_closed(struct weft_comm *comm)
{
	struct weft_wait wait = { 0 };
	char text[WEFT_LINE_BYTES];

	while (!weft_comm_error(comm) && weft_netdevs_drain(comm->netdevs, text) == -EAGAIN)
		weft_wait_pause(&wait, true);
	if (weft_comm_error(comm))
		weft_netdevs_abandon(comm->netdevs);
}
