#include "net/sock/announce.h"

#include <string.h>

#include "base/clock.h"
#include "base/fork.h"
#include "net/dev/device.h"
#include "net/sock/dial.h"
#include "net/sock/local.h"
#include "net/sock/locate.h"
#include "net/sock/remote.h"

#define DIALS_AT_ONCE 16
#define STAGGER_NS (20 * WEFT_MSEC)
/* A peer that these tries miss still learns the addresses from the next dial that reaches it. */
#define MAX_SWEEPS 4

static struct announcer {
	struct weft_task task;
	struct weft_listen_addrs own;
	uint16_t sweep;  /* It rises with each pass over the peers that have yet to be told. */
	unsigned sweeps; /* How many passes this generation of addresses has had. */
	bool missed_any; /* The present pass has failed to reach a peer. */
	uint64_t next_sweep_at;
	struct announcement {
		struct weft_dial *dial;
		uint64_t process;
	} calls[DIALS_AT_ONCE];
} announcer;

WEFT_IN_FORKED_CHILD(forget_announcements)
{
	memset(&announcer, 0, sizeof(announcer));
}

static void finish_call(struct announcement *call)
{
	char why[WEFT_WHY_BYTES];
	struct weft_remote *remote;
	struct weft_sock sock;
	int err = weft_dial_result(call->dial, &sock, why);

	if (err == -EAGAIN)
		return;
	weft_dial_end(&call->dial);
	remote = weft_remote_find(call->process);
	if (!err)
		weft_socket_close(sock.fd);
	if (err == -ENOTCONN || err == -EMFILE)
		announcer.missed_any = true;
	else if (remote)
		remote->told_generation = announcer.own.generation;
}

/* Returns whether there may be a free call for another peer. */
static bool call_if_untold(struct weft_remote *remote, void *unused)
{
	struct weft_dial_args args = { .stagger = STAGGER_NS };
	struct announcement *call = announcer.calls;
	struct weft_handshake request;

	(void)unused;
	if (remote->told_generation == announcer.own.generation ||
	    remote->announced_in == announcer.sweep || !remote->addrs.count)
		return true;
	while (call->dial)
		if (++call == announcer.calls + DIALS_AT_ONCE)
			return false;
	remote->announced_in = announcer.sweep;
	args.paths.addrs = remote->addrs;
	weft_handshake_init(&request, WEFT_HS_ANNOUNCE, &(struct weft_secret){ { 0 } }, NULL);
	request.addrs = announcer.own;
	*call = (struct announcement){ weft_dial_start(&args, &request, &announcer.task),
				       remote->addrs.process };
	return true;
}

/* A link-local address does not say which of a peer's links it is on. */
static bool peers_may_need_to_ask(const struct weft_listen_addrs *own)
{
	struct weft_listen_addrs packed;
	struct weft_oob_addr bytes;
	union weft_addr addr;

	for (unsigned i = 0; i < own->count; i++) {
		weft_addr_unpack(&addr, own->at[i].ip);
		if (weft_addr_is_link_local(&addr))
			return true;
	}
	weft_listen_addrs_pack(own, &bytes);
	return weft_listen_addrs_unpack(&packed, &bytes) && packed.partial;
}

static void begin_sweep(void)
{
	announcer.sweep++;
	announcer.sweeps++;
	announcer.missed_any = false;
	announcer.next_sweep_at = 0;
}

static void announce(struct weft_task *task)
{
	uint64_t stall = weft_net_stall_ns(), now = weft_now();
	uint16_t generation = announcer.own.generation;
	bool calling = false;

	weft_local_list(NULL, &announcer.own);
	if (peers_may_need_to_ask(&announcer.own))
		weft_locate_serve();
	if (announcer.own.generation != generation) {
		for (int i = 0; i < DIALS_AT_ONCE; i++)
			weft_dial_end(&announcer.calls[i].dial);
		announcer.sweeps = 0;
		begin_sweep();
	} else if (announcer.next_sweep_at && now >= announcer.next_sweep_at) {
		begin_sweep();
	}
	for (int i = 0; i < DIALS_AT_ONCE; i++)
		if (announcer.calls[i].dial)
			finish_call(&announcer.calls[i]);
	if (announcer.sweep)
		weft_remotes_visit(call_if_untold, NULL);
	for (int i = 0; i < DIALS_AT_ONCE; i++)
		calling |= announcer.calls[i].dial != NULL;
	if (!calling && announcer.missed_any && !announcer.next_sweep_at &&
	    announcer.sweeps < MAX_SWEEPS)
		announcer.next_sweep_at = now + (stall << 2 * (announcer.sweeps - 1));
	weft_task_wake_at(task, announcer.next_sweep_at);
}

void weft_announce_start(struct weft_loop *service)
{
	weft_local_list(NULL, &announcer.own);
	weft_task_init(&announcer.task, service, announce);
	weft_local_subscribe(&announcer.task);
	weft_task_kick(&announcer.task);
}
