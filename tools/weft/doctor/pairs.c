/*
 * Trying pairs of NICs. In a round each NIC has one partner, and a message goes each way between
 * them. Loopback is one round with a peer that says whatever it is told.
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

#define HUNG "it neither finished nor failed. See whether either host is stopped or overloaded"

struct pair {
	int own, peer; /* devices */
	struct doctor_flow out, in;
	struct doctor_outcome far_out, far_in;
};

struct round {
	const struct doctor_link *link;
	struct pair *pairs;
	int count;
};

/* Returns how many of the senders, or of the receivers, are still open. */
static int step_all(const struct round *round, bool senders)
{
	int open = 0;

	for (struct pair *pair = round->pairs; pair < round->pairs + round->count; pair++) {
		doctor_flow_step(&pair->out);
		doctor_flow_step(&pair->in);
		open += !(senders ? pair->out.done : pair->in.done);
	}
	return open;
}

static void finish(const struct round *round, bool senders)
{
	uint64_t deadline = weft_now() + (uint64_t)round->link->seconds * WEFT_SEC;

	while (step_all(round, senders) && weft_now() < deadline)
		usleep(1000);
	for (struct pair *pair = round->pairs; pair < round->pairs + round->count; pair++) {
		struct doctor_flow *flow = senders ? &pair->out : &pair->in;

		if (!flow->done)
			doctor_flow_give_up(flow, HUNG);
	}
}

/* The peer's senders may still need our receivers. */
static bool await_peer(const struct round *round)
{
	uint64_t deadline = weft_now() + (uint64_t)round->link->seconds * WEFT_SEC;
	struct pollfd control = { .fd = round->link->in, .events = POLLIN };
	char token = 0;

	if (!doctor_link_say(round->link, &token, 1))
		return false;
	while (poll(&control, 1, 1) <= 0 && weft_now() < deadline)
		step_all(round, false);
	return doctor_link_hear(round->link, &token, 1);
}

static bool swap_outcome(const struct round *round, const struct doctor_flow *flow,
			 struct doctor_outcome *far)
{
	if (!doctor_link_swap(round->link, &flow->outcome, far, sizeof(*far)))
		return false;
	weft_text_sanitize(far->transport, sizeof(far->transport));
	weft_text_sanitize(far->rail, sizeof(far->rail));
	weft_text_sanitize(far->why, sizeof(far->why));
	return true;
}

static bool play(const struct round *round)
{
	struct pair *pair, *end = round->pairs + round->count;

	for (pair = round->pairs; pair < end; pair++)
		if (!doctor_link_swap(round->link, pair->in.handle, pair->out.handle,
				      WEFT_HANDLE_BYTES))
			return false;
	finish(round, true);
	if (!await_peer(round))
		return false;
	for (pair = round->pairs; pair < end; pair++) {
		if (!swap_outcome(round, &pair->out, &pair->far_out))
			return false;
		pair->in.done |= !*pair->far_out.transport;
	}
	finish(round, false);
	for (pair = round->pairs; pair < end; pair++)
		if (!swap_outcome(round, &pair->in, &pair->far_in))
			return false;
	return true;
}

static void keep(struct doctor *doctor, struct doctor_transfer transfer)
{
	doctor->transfers =
		doctor_grow(doctor->transfers, doctor->transfer_count + 1, sizeof(transfer));
	doctor->transfers[doctor->transfer_count++] = transfer;
}

static void keep_pair(struct doctor *doctor, const struct pair *pair, bool loopback)
{
	struct doctor_nic own = doctor->own.nics[pair->own];
	struct doctor_nic peer = loopback ? own : doctor->peer.nics[pair->peer];

	keep(doctor, (struct doctor_transfer){ loopback ? DOCTOR_LOOPBACK : DOCTOR_SEND, own, peer,
					       pair->out.outcome, pair->far_in });
	if (!loopback)
		keep(doctor, (struct doctor_transfer){ DOCTOR_RECEIVE, peer, own, pair->far_out,
						       pair->in.outcome });
}

/* Both hosts list the pairs in the order of the client's NICs. */
static bool run_round(struct doctor *doctor, const struct doctor_link *link, int own, int peer,
		      int shift)
{
	int clients = link->server ? peer : own, servers = link->server ? own : peer;
	struct round round = { link, doctor_grow(NULL, (size_t)clients, sizeof(struct pair)), 0 };
	bool played;

	for (int client = 0; client < clients; client++) {
		int server = (client + shift) % WEFT_MAX(own, peer);
		struct pair *pair = &round.pairs[round.count];

		if (server >= servers)
			continue;
		pair->own = link->server ? server : client;
		pair->peer = link->server ? client : server;
		doctor_flow_open(&pair->out, pair->own, true);
		doctor_flow_open(&pair->in, pair->own, false);
		round.count++;
	}
	played = play(&round);
	for (struct pair *pair = round.pairs; pair < round.pairs + round.count; pair++) {
		if (played)
			keep_pair(doctor, pair, link->in != link->out);
		doctor_flow_close(&pair->out);
		doctor_flow_close(&pair->in);
	}
	free(round.pairs);
	return played;
}

void doctor_try_loopback(struct doctor *doctor, int seconds)
{
	int count = (int)doctor->own.nic_count, ends[2];

	if (!count)
		return;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) {
		doctor_cure(doctor_find(doctor, DOCTOR_FAILURE, "loopback",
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
	bool ok = true, watched = isatty(STDERR_FILENO);

	for (int shift = 0; ok && shift < rounds; shift++) {
		if (watched)
			fprintf(stderr, "Trying pairs of NICs: round %d of %d\r", shift + 1,
				rounds);
		ok = run_round(doctor, link, own, peer, shift);
	}
	if (watched)
		fputs("\033[K", stderr);
	return ok;
}
