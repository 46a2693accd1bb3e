/*
 * Trying pairs of NICs. In a round each NIC has one partner, and a message goes each way between
 * them. The loopback check is one round whose control socket echoes what it is sent.
 */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "tools/weft/doctor/doctor.h"

struct nic_pair {
	int own, peer; /* device numbers */
	struct doctor_flow out, in;
	struct doctor_outcome peer_out, peer_in;
};

struct pair_round {
	const struct doctor_link *link;
	struct nic_pair *pairs;
	int count;
};

/* Returns how many of the senders, or of the receivers, are still open. */
static int step_all(const struct pair_round *round, bool senders)
{
	int open = 0;

	for (struct nic_pair *pair = round->pairs; pair < round->pairs + round->count; pair++) {
		doctor_flow_step(&pair->out);
		doctor_flow_step(&pair->in);
		if (senders ? !pair->out.done : !pair->in.done)
			open++;
	}
	return open;
}

static void await_flows(const struct pair_round *round, bool senders)
{
	uint64_t deadline = weft_now() + (uint64_t)round->link->seconds * WEFT_SEC;

	while (step_all(round, senders) && weft_now() < deadline)
		usleep(1000);
	for (struct nic_pair *pair = round->pairs; pair < round->pairs + round->count; pair++) {
		struct doctor_flow *flow = senders ? &pair->out : &pair->in;

		if (!flow->done)
			doctor_flow_give_up(flow, DOCTOR_HUNG);
	}
}

/* Keep driving our receivers until the peer says that its senders have finished. */
static bool await_peer(const struct pair_round *round)
{
	uint64_t deadline = weft_now() + (uint64_t)round->link->seconds * WEFT_SEC;
	struct pollfd control = { .fd = round->link->in, .events = POLLIN };
	char token = 0;

	if (!doctor_link_send(round->link, &token, 1))
		return false;
	while (poll(&control, 1, 1) <= 0 && weft_now() < deadline)
		step_all(round, false);
	return doctor_link_recv(round->link, &token, 1);
}

static bool exchange_outcome(const struct pair_round *round, const struct doctor_flow *flow,
			     struct doctor_outcome *peer)
{
	if (!doctor_link_exchange(round->link, &flow->outcome, peer, sizeof(*peer)))
		return false;
	weft_text_sanitize(peer->transport, sizeof(peer->transport));
	weft_text_sanitize(peer->rail, sizeof(peer->rail));
	weft_text_sanitize(peer->why, sizeof(peer->why));
	return true;
}

static bool run_transfers(const struct pair_round *round)
{
	struct nic_pair *pair, *end = round->pairs + round->count;

	for (pair = round->pairs; pair < end; pair++)
		if (!doctor_link_exchange(round->link, pair->in.handle, pair->out.handle,
					  WEFT_HANDLE_BYTES))
			return false;
	await_flows(round, true);
	if (!await_peer(round))
		return false;
	for (pair = round->pairs; pair < end; pair++) {
		if (!exchange_outcome(round, &pair->out, &pair->peer_out))
			return false;
		/* If the peer's send failed, there is nothing to wait for. */
		if (!*pair->peer_out.transport)
			pair->in.done = true;
	}
	await_flows(round, false);
	for (pair = round->pairs; pair < end; pair++)
		if (!exchange_outcome(round, &pair->in, &pair->peer_in))
			return false;
	return true;
}

static void add_transfer(struct doctor *doctor, struct doctor_transfer transfer)
{
	doctor->transfers =
		doctor_grow(doctor->transfers, doctor->transfer_count + 1, sizeof(transfer));
	doctor->transfers[doctor->transfer_count++] = transfer;
}

static void add_pair_transfers(struct doctor *doctor, const struct nic_pair *pair, bool loopback)
{
	struct doctor_nic own = doctor->own.nics[pair->own];
	struct doctor_nic peer = loopback ? own : doctor->peer.nics[pair->peer];

	add_transfer(doctor,
		     (struct doctor_transfer){ loopback ? DOCTOR_LOOPBACK : DOCTOR_SEND, own, peer,
					       pair->out.outcome, pair->peer_in });
	if (!loopback)
		add_transfer(doctor, (struct doctor_transfer){ DOCTOR_RECEIVE, peer, own,
							       pair->peer_out, pair->in.outcome });
}

/* Both hosts list the pairs in the order of the client's NICs. */
static bool run_round(struct doctor *doctor, const struct doctor_link *link, int own, int peer,
		      int shift)
{
	int clients = link->server ? peer : own, servers = link->server ? own : peer;
	struct pair_round round = { link,
				    doctor_grow(NULL, (size_t)clients, sizeof(struct nic_pair)),
				    0 };
	bool finished;

	for (int client = 0; client < clients; client++) {
		int server = (client + shift) % WEFT_MAX(own, peer);
		struct nic_pair *pair = &round.pairs[round.count];

		if (server >= servers)
			continue;
		pair->own = link->server ? server : client;
		pair->peer = link->server ? client : server;
		doctor_flow_open(&pair->out, pair->own, true);
		doctor_flow_open(&pair->in, pair->own, false);
		round.count++;
	}
	finished = run_transfers(&round);
	for (struct nic_pair *pair = round.pairs; pair < round.pairs + round.count; pair++) {
		if (finished)
			add_pair_transfers(doctor, pair, link->in != link->out);
		doctor_flow_close(&pair->out);
		doctor_flow_close(&pair->in);
	}
	free(round.pairs);
	return finished;
}

void doctor_try_loopback(struct doctor *doctor, int seconds)
{
	int count = (int)doctor->own.nic_count, ends[2];

	if (!count)
		return;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) {
		doctor_cure(doctor_add_finding(doctor, DOCTOR_FAILURE, "loopback",
					       "cannot open a socket: %s", strerror(errno)),
			    "Raise the limit on descriptors with `ulimit -n 65536`");
		return;
	}
	run_round(doctor, &(struct doctor_link){ ends[0], ends[1], false, seconds }, count, count,
		  0);
	close(ends[0]);
	close(ends[1]);
}

bool doctor_try_pairs(struct doctor *doctor, const struct doctor_link *link)
{
	int own = (int)doctor->own.nic_count, peer = (int)doctor->peer.nic_count;
	int rounds = own && peer ? WEFT_MAX(own, peer) : 0;
	bool ok = true, on_terminal = isatty(STDERR_FILENO);

	for (int shift = 0; ok && shift < rounds; shift++) {
		if (on_terminal)
			fprintf(stderr, "Trying pairs of NICs: round %d of %d\r", shift + 1,
				rounds);
		ok = run_round(doctor, link, own, peer, shift);
	}
	if (on_terminal)
		fputs("\033[K", stderr);
	return ok;
}
