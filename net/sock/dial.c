/*
 * The paths are connected by in parallel, so that a dead one costs little time. The handshake is
 * sent on one socket at a time, so that the peer never has to choose between two.
 */
#include "net/sock/dial.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "net/dev/device.h"
#include "net/sock/attempt.h"
#include "net/sock/local.h"
#include "net/sock/locate.h"
#include "net/sock/remote.h"
#include "net/sock/slow_path.h"

#define MIN_STAGGER_NS WEFT_MSEC
/* A refused path is tried again after as long as it has refused, within these bounds. */
#define MIN_REFUSAL_PAUSE_NS (2 * WEFT_MSEC)
#define MAX_REFUSAL_PAUSE_NS (50 * WEFT_MSEC)
/* Of a longer gap between two refusals only this much counts, since the port may have been open. */
#define MAX_REFUSAL_GAP_NS (100 * WEFT_MSEC)
/* The time that other paths and sockets get to contradict a refusal. A lost SYN takes 1 s. */
#define SECOND_OPINION_NS (1500 * WEFT_MSEC)
/* A path that is known to be dead gets less, since it would delay the news of every exit. */
#define SILENT_OPINION_NS WEFT_SEC
#define LOCATE_POLL_NS (10 * WEFT_MSEC)
#define HEDGE_NS (2 * WEFT_MSEC)
#define HEDGES_PER_DOUBLING 4 /* The wait grows, in case that the path is only slow. */
#define ROUND_TRIPS 3         /* Every wait is longer by so many of the path's round trips. */

struct weft_dial {
	struct weft_task task;
	struct weft_task *done;
	struct weft_dial_args args;
	int result;
	uint64_t started_at, timeout;
	uint64_t next_at,
		stagger;         /* When the next untried path starts, and how long it is alone. */
	uint64_t wake_at;        /* When to look again, as the present pass has found so far. */
	uint64_t answer_timeout; /* How long `current` may keep the others waiting. It doubles. */
	uint64_t refused_at;     /* When a refusal that may prove an exit first came, or 0. */
	bool may_locate;         /* Paths are missing, and a broadcast may find one. */
	uint64_t locate_until;   /* Until when an answer to that is waited for, or 0. */
	struct weft_attempt *current; /* The attempt on which the handshake is being exchanged. */
	struct weft_exchange exchange;
	unsigned first; /* The index of the attempt that is stepped first. */
	unsigned count; /* There is space for one more, at an address that a broadcast finds. */
	struct weft_attempt attempts[];
};

#define FOR_EACH_ATTEMPT(attempt, dial)                                                            \
	for (struct weft_attempt *attempt = (dial)->attempts;                                      \
	     attempt < (dial)->attempts + (dial)->count; attempt++)

uint32_t weft_epoch_next(void)
{
	static uint32_t epoch;

	epoch++;
	if (!epoch)
		epoch++;
	return epoch;
}

static uint64_t process_of(const struct weft_dial *dial)
{
	return dial->args.paths.addrs.process;
}

static void wake_by(struct weft_dial *dial, uint64_t when)
{
	dial->wake_at = dial->wake_at ? WEFT_MIN(dial->wake_at, when) : when;
}

static bool has_kept_refusing(const struct weft_attempt *attempt)
{
	return attempt->refused_ns >= WEFT_REFUSED_NS;
}

/* Whether a refusal by this path would speak of the peer, and not of something on the way. */
static bool is_credible(const struct weft_attempt *attempt)
{
	return attempt->candidate.leads_to_peer && attempt->candidate.health != WEFT_PATH_REJECTS;
}

static bool repeats_earlier(struct weft_dial *dial, const struct weft_attempt *attempt)
{
	FOR_EACH_ATTEMPT(other, dial)
		if (other != attempt && other->since &&
		    weft_addr_same_ip(&other->candidate.path.peer, &attempt->candidate.path.peer) &&
		    other->egress.ifindex == attempt->egress.ifindex &&
		    other->egress.needs_binding == attempt->egress.needs_binding &&
		    (!attempt->egress.source.any.sa_family ||
		     weft_addr_same_ip(&other->egress.source, &attempt->egress.source)))
			return true;
	return false;
}

/* The peer's link-local address is on the same link as the shunned one. */
static bool is_shunned(const struct weft_dial *dial, const struct weft_attempt *attempt)
{
	const union weft_addr *peer = &attempt->candidate.path.peer;

	return dial->args.shunned_peer.any.sa_family &&
	       attempt->egress.ifindex == dial->args.shunned_ifindex &&
	       (weft_addr_same_ip(peer, &dial->args.shunned_peer) ||
		weft_addr_is_link_local(peer) || weft_addr_is_link_local(&dial->args.shunned_peer));
}

/* A path that has failed before is still tried in its turn, but the next does not wait for it. */
static int start_untried(struct weft_dial *dial, struct weft_attempt *attempt, uint64_t now)
{
	enum weft_path_health health = attempt->candidate.health;
	int err = attempt->candidate.link_down
			  ? -ENETDOWN
			  : weft_path_resolve(&attempt->candidate.path, &attempt->egress);

	if (!err && !attempt->since &&
	    (repeats_earlier(dial, attempt) || is_shunned(dial, attempt)))
		err = -ENOLINK;
	if (!err)
		err = weft_attempt_connect(attempt, now);
	if (!err && health != WEFT_PATH_SILENT && health != WEFT_PATH_REJECTS) {
		dial->next_at = now + dial->stagger;
		dial->stagger = WEFT_MAX(dial->stagger / 4, MIN_STAGGER_NS);
	}
	return err;
}

static uint64_t connect_timeout(const struct weft_dial *dial, const struct weft_attempt *attempt)
{
	bool was_silent = attempt->candidate.health == WEFT_PATH_SILENT;

	if (!dial->refused_at)
		return dial->timeout;
	return WEFT_MAX(dial->timeout, was_silent ? SILENT_OPINION_NS : SECOND_OPINION_NS);
}

static uint64_t round_trips(const struct weft_attempt *attempt)
{
	return ROUND_TRIPS * attempt->candidate.rtt;
}

/* Returns -EAGAIN unless a new socket fails at once. */
static int hedge(struct weft_dial *dial, struct weft_attempt *attempt, uint64_t now)
{
	uint64_t wait = HEDGE_NS << attempt->hedges / HEDGES_PER_DOUBLING;
	uint64_t due = attempt->since + wait + attempt->candidate.rtt;
	int err;

	if (attempt != dial->attempts || attempt->hedges == dial->args.hedges)
		return -EAGAIN;
	wake_by(dial, due);
	if (now < due)
		return -EAGAIN;
	attempt->hedges++;
	weft_attempt_close(attempt);
	err = weft_attempt_connect(attempt, now);
	return err ? err : -EAGAIN;
}

/* The handshake goes to the first attempt that connects. */
static int await_connection(struct weft_dial *dial, struct weft_attempt *attempt, uint64_t now)
{
	struct weft_handshake *request = &dial->exchange.request;
	uint64_t due = attempt->since + connect_timeout(dial, attempt) + round_trips(attempt);
	int err;

	if (dial->current) {
		weft_task_end(&attempt->task);
		return -EAGAIN;
	}
	err = weft_attempt_poll_connect(attempt);
	if (!err) {
		if (request->kind == WEFT_HS_CONNECT || request->kind == WEFT_HS_JOIN)
			request->epoch = weft_epoch_next();
		dial->current = attempt;
		weft_attempt_begin_exchange(attempt, &dial->exchange, now);
	} else if (err == -EAGAIN && now >= due) {
		weft_task_end(&attempt->task);
		weft_slow_path_watch(dial->task.loop, &attempt->candidate.path, attempt->fd,
				     attempt->since);
		attempt->fd = -1;
		err = -ETIMEDOUT;
	} else if (err == -EAGAIN && (err = hedge(dial, attempt, now)) == -EAGAIN) {
		wake_by(dial, due);
		weft_task_watch(&attempt->task, attempt->fd, EPOLLOUT);
	}
	return err;
}

static bool has_other_path(struct weft_dial *dial)
{
	FOR_EACH_ATTEMPT(attempt, dial)
		if (attempt->state < WEFT_ATTEMPT_SENDING && !attempt->candidate.leads_here)
			return true;
	return false;
}

/*
 * Returns -EBUSY if it is another path's turn, since a silent listener may belong to a suspended
 * peer or to some other program. One on this host that is not the peer's is not waited for.
 */
static int await_answer(struct weft_dial *dial, struct weft_attempt *attempt, uint64_t now)
{
	uint64_t send_timeout = dial->timeout / 2 + round_trips(attempt);
	uint64_t answer_due = attempt->since + dial->answer_timeout + round_trips(attempt);
	int err = weft_attempt_exchange(attempt, &dial->exchange, send_timeout, now);
	bool leads_here = attempt->candidate.leads_here;

	if (err != -EAGAIN)
		return err;
	if (attempt->state == WEFT_ATTEMPT_SENDING) {
		wake_by(dial, attempt->since + send_timeout);
	} else if (leads_here || has_other_path(dial)) {
		if (now >= answer_due)
			return leads_here ? -ETIMEDOUT : -EBUSY;
		wake_by(dial, answer_due);
	}
	return -EAGAIN;
}

/* Take the attempt as far as it will go. Returns 0 once it has answered. */
static int step(struct weft_dial *dial, struct weft_attempt *attempt, uint64_t now)
{
	int err = 0;

	if (attempt->state == WEFT_ATTEMPT_UNTRIED || attempt->state == WEFT_ATTEMPT_REFUSED) {
		bool untried = attempt->state == WEFT_ATTEMPT_UNTRIED;
		uint64_t pause = WEFT_MAX(attempt->refused_ns, MIN_REFUSAL_PAUSE_NS);
		uint64_t due =
			untried ? dial->next_at
				: attempt->refused_at + WEFT_MIN(pause, MAX_REFUSAL_PAUSE_NS);

		if (!dial->current && now < due)
			wake_by(dial, due);
		if (dial->current || now < due)
			return -EAGAIN;
		err = untried ? start_untried(dial, attempt, now)
			      : weft_attempt_connect(attempt, now);
	}
	if (!err && attempt->state == WEFT_ATTEMPT_CONNECTING)
		err = await_connection(dial, attempt, now);
	return err ? err : await_answer(dial, attempt, now);
}

/* Another program at the port has said all there is to say. A closed port is asked again. */
static void on_refusal(struct weft_dial *dial, struct weft_attempt *attempt, uint64_t now)
{
	if (attempt->err == -EPROTO)
		attempt->refused_ns = WEFT_REFUSED_NS;
	else if (!attempt->candidate.leads_here)
		attempt->state = WEFT_ATTEMPT_REFUSED;
	if (attempt->refused_at)
		attempt->refused_ns += WEFT_MIN(now - attempt->refused_at, MAX_REFUSAL_GAP_NS);
	attempt->refused_at = now;
	if (!dial->refused_at && is_credible(attempt)) {
		dial->refused_at = now;
		weft_remote_probe(process_of(dial));
	}
}

static void on_failure(struct weft_dial *dial, struct weft_attempt *attempt, int err, uint64_t now)
{
	bool goes_again =
		err == -EBUSY || (err == -EMSGSIZE && weft_attempt_shrink_segments(attempt));

	/* A retry that fails again must not hurry the paths that have yet to start. */
	if (!attempt->refused_at && err != -ENOLINK)
		dial->next_at = 0;
	weft_attempt_close(attempt);
	if (dial->current == attempt)
		dial->current = NULL;
	attempt->err = err;
	attempt->state = goes_again ? WEFT_ATTEMPT_UNTRIED : WEFT_ATTEMPT_FAILED;
	if (err == -ENOLINK) {
		attempt->state = WEFT_ATTEMPT_SKIPPED;
		attempt->since = 0;
	} else if (err == -EBUSY) {
		dial->first = (unsigned)(attempt - dial->attempts) + 1;
		dial->answer_timeout *= 2;
	}
	if ((err == -ECONNREFUSED || err == -EPROTO) && dial->args.paths.scope == WEFT_ALL_PATHS)
		on_refusal(dial, attempt, now);
	else if (err == -ECONNREFUSED)
		attempt->refused_at = now;
	else
		attempt->refused_at = attempt->refused_ns = 0;
}

static void run_attempt(struct weft_task *task);

static void add_attempt(struct weft_dial *dial, const struct weft_candidate *candidate)
{
	struct weft_attempt *attempt = &dial->attempts[dial->count++];

	*attempt = (struct weft_attempt){ .dial = dial, .candidate = *candidate, .fd = -1 };
	if (dial->args.full_segments)
		attempt->candidate.path.mss = 0;
	weft_task_init(&attempt->task, dial->task.loop, run_attempt);
}

/* Returns whether a broadcast may still bring a path. It waits for the listed ones a while. */
static bool follow_broadcast(struct weft_dial *dial, bool paths_left, uint64_t now)
{
	const struct weft_listen_addrs *addrs = &dial->args.paths.addrs;
	uint64_t due = dial->started_at + dial->timeout / 2;
	const struct weft_remote *remote;

	if (!dial->may_locate || dial->current)
		return false;
	if (!dial->locate_until && paths_left && now < due) {
		wake_by(dial, due);
		return true;
	}
	if (!dial->locate_until && weft_locate_ask(addrs))
		dial->locate_until = now + dial->timeout;
	remote = weft_remote_find(addrs->process);
	dial->may_locate = remote && now < dial->locate_until;
	if (dial->may_locate && !remote->questions) {
		struct weft_candidate located = weft_path_to_located(&remote->located, addrs->port);

		dial->may_locate = false;
		add_attempt(dial, &located);
		wake_by(dial, now);
		return true;
	}
	if (dial->may_locate)
		wake_by(dial, now + LOCATE_POLL_NS);
	return dial->may_locate;
}

/*
 * An address of the peer's keeps refusing, and no path answers. The open sockets have the last
 * word.
 */
static int judge_refusal(struct weft_dial *dial, const struct weft_attempt *refusing, uint64_t now)
{
	enum weft_life_sign sign = weft_remote_life_sign(process_of(dial), dial->refused_at,
							 &refusing->candidate.path.peer);

	if (sign == WEFT_ACKED_SOCKET)
		return -ENOTCONN;
	if (sign == WEFT_NO_SOCKET || dial->args.peer_hung_up)
		return -ECONNREFUSED;
	if (sign == WEFT_UNDECIDED_SOCKET)
		return -ENOTCONN;
	if (now >= dial->refused_at + SECOND_OPINION_NS)
		return -ECONNREFUSED;
	wake_by(dial, dial->refused_at + SECOND_OPINION_NS);
	return -EAGAIN;
}

/*
 * A dial by only some of the paths cannot prove an exit, but it can show that a path keeps
 * rejecting. That takes an acknowledgement after the refusal, since a socket on a dead path stays
 * open when the peer exits. Returns whether one may still come.
 */
static bool confirm_rejections(struct weft_dial *dial, uint64_t now)
{
	bool waits = false;

	FOR_EACH_ATTEMPT(attempt, dial) {
		const struct weft_path *path = &attempt->candidate.path;
		enum weft_life_sign sign;

		if (!weft_path_would_confirm_rejection(path, attempt->refused_at))
			continue;
		sign = weft_remote_life_sign(process_of(dial), attempt->refused_at, NULL);
		if (sign == WEFT_ACKED_SOCKET)
			weft_path_remember_rejection(path, attempt->refused_at);
		else if (sign != WEFT_NO_SOCKET && now < attempt->refused_at + SECOND_OPINION_NS)
			waits = true;
	}
	if (waits) {
		weft_remote_probe(process_of(dial));
		wake_by(dial, now + MAX_REFUSAL_PAUSE_NS);
	}
	return waits;
}

/* No attempt has answered. Returns the dial's error, or -EAGAIN if one still may. */
static int conclude(struct weft_dial *dial, uint64_t now)
{
	const struct weft_attempt *refusing = NULL;
	bool paths_left = false, out_of_descriptors = false;

	FOR_EACH_ATTEMPT(attempt, dial) {
		if (has_kept_refusing(attempt) && is_credible(attempt))
			refusing = attempt;
		paths_left |= attempt->state < WEFT_ATTEMPT_FAILED && !has_kept_refusing(attempt);
		out_of_descriptors |= attempt->err == -EMFILE;
	}
	if (refusing && dial->args.peer_hung_up && !dial->current)
		return judge_refusal(dial, refusing, now);
	if (follow_broadcast(dial, paths_left, now) || paths_left)
		return -EAGAIN;
	if (out_of_descriptors)
		return -EMFILE;
	if (dial->args.paths.scope != WEFT_ALL_PATHS)
		return confirm_rejections(dial, now) ? -EAGAIN : -ENOTCONN;
	return refusing ? judge_refusal(dial, refusing, now) : -ENOTCONN;
}

/* Returns the result, -EAGAIN to wait, or -EINTR to go round again at once. */
static int step_all(struct weft_dial *dial)
{
	uint64_t now = weft_now();

	dial->wake_at = 0;
	for (unsigned i = 0; i < dial->count; i++) {
		struct weft_attempt *attempt = &dial->attempts[(dial->first + i) % dial->count];
		int err =
			attempt->state >= WEFT_ATTEMPT_FAILED ? -EAGAIN : step(dial, attempt, now);

		if (!err)
			return 0;
		if (err == -EAGAIN)
			continue;
		/* The thread may have been held up, and a refusal counts from when it is seen. */
		on_failure(dial, attempt, err, weft_now());
		/* Only the peer itself gives these answers, so no other path would do better. */
		if (err == -ESTALE || (err == -EPROTONOSUPPORT && !attempt->candidate.leads_here)) {
			dial->current = attempt;
			return err;
		}
		return -EINTR;
	}
	return conclude(dial, now);
}

/* The peer was there, so what failed or lagged behind says something of its path. */
static void remember_paths(struct weft_dial *dial)
{
	const struct weft_attempt *winner = dial->current;

	FOR_EACH_ATTEMPT(attempt, dial) {
		const struct weft_path *path = &attempt->candidate.path;

		if (attempt == winner || !attempt->since || attempt->err == -EBUSY)
			continue;
		if (attempt->refused_at &&
		    attempt->refused_at >= winner->since - MAX_REFUSAL_GAP_NS)
			weft_path_remember_rejection(path, attempt->refused_at);
		else if (attempt->state == WEFT_ATTEMPT_FAILED &&
			 (attempt->err == -EMSGSIZE || attempt->err == -ETIME))
			weft_path_remember(path, WEFT_PATH_MUTE);
		else if (attempt->state == WEFT_ATTEMPT_FAILED ||
			 (attempt->state == WEFT_ATTEMPT_CONNECTING && attempt < winner))
			weft_path_remember(path, WEFT_PATH_SILENT);
	}
	weft_path_remember(&winner->candidate.path, WEFT_PATH_WORKS);
	weft_path_remember_rtt(&winner->candidate.path, winner->candidate.rtt);
}

static void advance(struct weft_dial *dial)
{
	do
		dial->result = step_all(dial);
	while (dial->result == -EINTR);
	weft_task_wake_at(&dial->task, dial->wake_at);
	if (dial->result == -EAGAIN)
		return;
	if (!dial->result)
		remember_paths(dial);
	weft_task_end(&dial->task);
	FOR_EACH_ATTEMPT(attempt, dial)
		weft_task_end(&attempt->task);
	weft_task_kick(dial->done);
}

static void run_dial(struct weft_task *task)
{
	advance(WEFT_CONTAINER_OF(task, struct weft_dial, task));
}

static void run_attempt(struct weft_task *task)
{
	advance(WEFT_CONTAINER_OF(task, struct weft_attempt, task)->dial);
}

struct weft_dial *weft_dial_start(const struct weft_dial_args *args,
				  const struct weft_handshake *handshake, struct weft_task *done)
{
	struct weft_path_query paths = args->paths;
	struct weft_candidates list;
	struct weft_dial *dial;

	weft_remote_update_addrs(&paths.addrs);
	weft_paths_list(&paths, &list);
	dial = calloc(1, sizeof(*dial) + (list.count + 1) * sizeof(struct weft_attempt));
	if (!dial)
		return NULL;
	dial->done = done;
	dial->args = *args;
	dial->args.paths = paths;
	dial->result = -EAGAIN;
	dial->started_at = weft_now();
	dial->timeout = weft_net_stall_ns();
	dial->stagger = args->stagger;
	dial->answer_timeout = 2 * dial->timeout;
	dial->may_locate = list.incomplete && paths.scope == WEFT_ALL_PATHS;
	dial->exchange.request = *handshake;
	dial->exchange.request.dialled_process = paths.addrs.process;
	weft_task_init(&dial->task, done->loop, run_dial);
	for (unsigned i = 0; i < list.count; i++)
		add_attempt(dial, &list.at[i]);
	weft_task_kick(&dial->task);
	return dial;
}

/*
 * A peer that has called, and has never been reached, may be beyond reach by design. That is so if
 * its call came from an address that it does not know of, or if its socket has worked meanwhile.
 */
static bool cannot_be_called_back(const struct weft_dial *dial, const struct weft_remote *remote)
{
	if (!remote || remote->reached || !remote->called_from.any.sa_family)
		return false;
	if (!remote->addrs.partial && !weft_listen_addrs_find(&remote->addrs, &remote->called_from))
		return true;
	return weft_remote_life_sign(process_of(dial), dial->started_at, NULL) == WEFT_ACKED_SOCKET;
}

static void explain_failure(const struct weft_dial *dial, char why[WEFT_WHY_BYTES])
{
	const struct weft_remote *remote = weft_remote_find(process_of(dial));
	const struct weft_listen_addrs *addrs = &dial->args.paths.addrs;
	union weft_addr best = { 0 };

	if (dial->current) {
		weft_attempts_explain(dial->current, 1, why);
		return;
	}
	if (cannot_be_called_back(dial, remote)) {
		union weft_addr from = remote->called_from;

		weft_addr_set_port(&from, 0);
		weft_text_append(
			why, WEFT_WHY_BYTES,
			"it has called from %s but cannot be called back, as behind NAT or in a "
			"bridged container (give it the host's network): ",
			weft_addr_format(&from).text);
	}
	weft_attempts_explain(dial->attempts, dial->count, why);
	weft_addr_unpack(&best, addrs->at[0].ip);
	if (addrs->count && weft_addr_is_loopback(&best) && weft_local_reaches_other_hosts())
		weft_text_append(why, WEFT_WHY_BYTES,
				 ". The peer listens only on loopback: see `weft info` there");
}

static int take_socket(struct weft_dial *dial, struct weft_attempt *attempt, struct weft_sock *sock)
{
	*sock = (struct weft_sock){ .fd = attempt->fd,
				    .peer_addr = attempt->candidate.path.peer,
				    .path = attempt->candidate.path,
				    .ifindex = attempt->egress.ifindex,
				    .handshake = dial->exchange.answer };
	getsockname(sock->fd, &sock->own_addr.any, &(socklen_t){ sizeof(sock->own_addr) });
	sock->rail = weft_local_rail(attempt->egress.ifindex, &sock->own_addr);
	if (!sock->rail)
		return -ENOTCONN;
	sock->detour = dial->args.paths.device &&
		       weft_path_is_detour(&dial->args.paths, &sock->peer_addr, sock->rail);
	if (attempt->state == WEFT_ATTEMPT_AWAITING_ANSWER)
		weft_socket_keep_alive(sock->fd, false);
	weft_socket_set_peer(sock->fd, sock->handshake.addrs.process);
	weft_remote_learn(sock, true);
	attempt->fd = -1;
	return 0;
}

/* Find the first attempt at the address that the peer has put first, however late its turn was. */
static const struct weft_attempt *preferred_attempt(struct weft_dial *dial)
{
	union weft_addr best;

	weft_addr_unpack(&best, dial->args.paths.addrs.at[0].ip);
	FOR_EACH_ATTEMPT(attempt, dial)
		if (attempt->state != WEFT_ATTEMPT_SKIPPED &&
		    weft_addr_same_ip(&attempt->candidate.path.peer, &best))
			return attempt->since || attempt->err || attempt->candidate.leads_here
				       ? attempt
				       : dial->current;
	return dial->current;
}

int weft_dial_result(struct weft_dial *dial, struct weft_sock *answer, char why[WEFT_WHY_BYTES])
{
	const struct weft_attempt *first;

	if (dial->result == -EAGAIN)
		return -EAGAIN;
	*why = '\0';
	if (dial->result) {
		explain_failure(dial, why);
		return dial->result;
	}
	first = preferred_attempt(dial);
	if (first != dial->current)
		weft_attempts_explain(first, 1, why);
	if (!take_socket(dial, dial->current, answer))
		return 0;
	weft_text_copy(why, WEFT_WHY_BYTES, "out of memory");
	return -ENOTCONN;
}

bool weft_dial_awaits_answer(const struct weft_dial *dial)
{
	return dial->current && dial->current->state == WEFT_ATTEMPT_AWAITING_ANSWER;
}

void weft_dial_end(struct weft_dial **dial)
{
	if (!*dial)
		return;
	weft_task_end(&(*dial)->task);
	FOR_EACH_ATTEMPT(attempt, *dial)
		weft_attempt_close(attempt);
	free(*dial);
	*dial = NULL;
}
