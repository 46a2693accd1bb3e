/*
 * What keeps a rank from waiting for ever. One that has waited a while sends the rank that it waits
 * for a question, with its recent calls. If that comes back, the rank is gone. If it arrives, the
 * other's post office compares the calls with its own. Whoever finds a failure tells its neighbours
 * in the all-gather, and each of those tells its own.
 */
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "collectives/gpu/executor.h"

#define RECENT 64
#define SPINS 2000 /* before a wait begins to yield */
#define NAP_AFTER_NS (20 * WEFT_MSEC)
#define ASK_NS (500 * WEFT_MSEC)
/* A rank that has gone may have done its part first, and its data still be on the way. */
#define GONE_NS (1400 * WEFT_MSEC)

struct question {
	struct weft_begun begun;
	int32_t kind;                          /* of what it is stuck in, or -1 */
	struct weft_signature history[RECENT]; /* up to begun.collectives */
};

struct bad_news {
	int32_t err, rank;
	char text[480];
};

int weft_comm_send(struct weft_comm *comm, int rank, uint64_t tag, const void *bytes, size_t len)
{
	struct weft_envelope envelope = {
		comm->peers[rank].address,  comm->box.name,           rank, comm->rank, tag,
		comm->config.retry_timeout, tag >> 56 < WEFT_QUESTION
	};

	envelope.name.member = comm->peers[rank].member;
	return weft_mailbox_send(&comm->box, &envelope, bytes, len);
}

static void stop_kernels(struct weft_comm *comm)
{
	uint32_t *stop = atomic_load(&comm->stop);

	if (stop)
		__atomic_store_n(stop, 1, __ATOMIC_RELEASE);
}

static bool spread(struct weft_comm *comm, const struct bad_news *news, int err)
{
	int ranks = atomic_load(&comm->ranks_known), none = 0;

	/* The letters count as unsent before anyone sees the failure, and perhaps exits. */
	comm->box.unsent++;
	if (atomic_compare_exchange_strong(&comm->err, &none, err)) {
		for (int distance = 1; distance < ranks; distance *= 2)
			weft_comm_send(comm, (comm->rank + ranks - distance) % ranks,
				       WEFT_TAG(WEFT_BAD_NEWS, 0), news, sizeof(*news));
		weft_trace_fail(&comm->trace->entry, news->text);
	}
	comm->box.unsent--;
	stop_kernels(comm);
	return !none;
}

int weft_comm_fail(struct weft_comm *comm, int err, const char *fmt, ...)
{
	struct bad_news news = { err, comm->rank, "" };
	va_list args;

	va_start(args, fmt);
	vsnprintf(news.text, sizeof(news.text), fmt, args);
	va_end(args);
	if (!atomic_load(&comm->err))
		weft_warn("rank %d: %s", comm->rank, news.text);
	spread(comm, &news, err);
	return atomic_load(&comm->err);
}

/* A rank that leaves may have done its part, and harms only those who wait for more. */
void weft_comm_revoke(struct weft_comm *comm)
{
	bool first = atomic_compare_exchange_strong(&comm->err, &(int){ 0 }, -ECANCELED);

	stop_kernels(comm);
	if (!first)
		return;
	comm->trace->aborted = true;
	weft_trace_dump();
}

void weft_comm_abort(struct weft_comm *comm)
{
	atomic_store(&comm->aborted, true);
	weft_comm_revoke(comm);
}

static void hear_bad_news(struct weft_comm *comm, struct bad_news *news)
{
	weft_text_sanitize(news->text, sizeof(news->text));
	if (!atomic_load(&comm->err))
		weft_warn("rank %d: rank %d reports: %s", comm->rank, news->rank, news->text);
	weft_comm_blame(comm, news->rank);
	spread(comm, news, news->err == -EPERM ? -EPERM : -ENOTCONN);
}

static void describe(const struct weft_comm *comm, const struct weft_signature *call, char *text,
		     size_t size)
{
	static const char *const ops[] = { "sum", "prod", "max", "min", "avg", "premulsum" };
	static const char *const protocols[] = { " with LL", " with LL128", " with Simple", "" };

	snprintf(text, size, "%s(count %llu, %s, %s, root %d) by %s%s, in turn %d of its group",
		 weft_collective_names[call->collective % WEFT_COLLECTIVES],
		 (unsigned long long)call->count, weft_type_names[call->type % WEFT_TYPES],
		 ops[call->op % WEFT_ARRAY_SIZE(ops)], call->root,
		 weft_algorithm_names[call->algorithm % (WEFT_MSCCL + 1)],
		 comm->graph.on_gpu ? protocols[call->protocol % WEFT_ARRAY_SIZE(protocols)] : "",
		 call->turn);
}

static void write_question(struct weft_comm *comm, int rank, uint64_t about,
			   struct question *question)
{
	uint64_t end;

	weft_lock_acquire(&comm->books);
	end = about && comm->begun.collectives - about < WEFT_HISTORY - RECENT
		      ? about
		      : comm->begun.collectives;
	question->begun = comm->with[rank];
	question->begun.collectives = end;
	for (uint64_t i = end - WEFT_MIN(end, RECENT); i < end; i++)
		question->history[i % RECENT] = comm->history[i % WEFT_HISTORY];
	weft_lock_release(&comm->books);
	question->kind =
		atomic_load(&comm->awaited) == rank ? atomic_load(&comm->awaited_kind) : -1;
}

/* Whether a is stuck in a call whose counterpart b has not begun. */
static bool is_ahead(const struct question *a, const struct question *b)
{
	if (a->kind == WEFT_SEND)
		return a->begun.sends > b->begun.receives;
	if (a->kind == WEFT_RECEIVE)
		return a->begun.receives > b->begun.sends;
	return a->kind >= 0 && a->kind < WEFT_COLLECTIVES &&
	       a->begun.collectives > b->begun.collectives;
}

static void hear_question(struct weft_comm *comm, int rank, const struct question *theirs)
{
	uint64_t both, either;
	char here[128], there[128];
	struct question ours;

	if (theirs->kind >= 0 && atomic_load(&comm->err)) {
		struct bad_news news = {
			atomic_load(&comm->err), comm->rank,
			"its communicator has failed, or been revoked or aborted"
		};

		weft_comm_send(comm, rank, WEFT_TAG(WEFT_BAD_NEWS, 0), &news, sizeof(news));
		return;
	}
	if (theirs->kind >= 0)
		weft_comm_show_question(comm);
	write_question(comm, rank, theirs->begun.collectives, &ours);
	both = WEFT_MIN(ours.begun.collectives, theirs->begun.collectives);
	either = WEFT_MAX(ours.begun.collectives, theirs->begun.collectives);
	for (uint64_t i = either - WEFT_MIN(either, RECENT); i < both; i++) {
		const struct weft_signature *own = &ours.history[i % RECENT],
					    *other = &theirs->history[i % RECENT];

		if (!memcmp(own, other, sizeof(*own)))
			continue;
		describe(comm, own, here, sizeof(here));
		describe(comm, other, there, sizeof(there));
		weft_comm_fail(
			comm, -EPERM,
			"the ranks disagree on collective %llu: rank %d called %s, and rank %d %s",
			(unsigned long long)i + 1, comm->rank, here, rank, there);
		return;
	}
	write_question(comm, rank, 0, &ours);
	if (is_ahead(&ours, theirs) && is_ahead(theirs, &ours))
		weft_comm_fail(comm, -EPERM,
			       "the ranks disagree: rank %d called %s and rank %d %s, and each "
			       "waits for the other. Calls that belong together go in one group",
			       comm->rank, weft_collective_names[ours.kind], rank,
			       weft_collective_names[theirs->kind]);
}

static bool hear(struct weft_mailbox *box, const struct weft_letter *letter)
{
	struct weft_comm *comm = WEFT_CONTAINER_OF(box, struct weft_comm, box);
	bool known = letter->from >= 0 && letter->from < atomic_load(&comm->ranks_known);
	struct question question;
	struct bad_news news;

	if (letter->tag == WEFT_TAG(WEFT_BAD_NEWS, 0) && letter->len == sizeof(news))
		hear_bad_news(comm, memcpy(&news, letter->bytes, sizeof(news)));
	if (letter->tag == WEFT_TAG(WEFT_QUESTION, 0) && letter->len == sizeof(question) && known)
		hear_question(comm, letter->from,
			      memcpy(&question, letter->bytes, sizeof(question)));
	if (letter->tag >> 56 >= WEFT_WINDOW_REQUEST)
		return known && comm->gpu && weft_gpu_hear(comm, letter);
	return letter->tag >> 56 < WEFT_QUESTION;
}

static void bounce(struct weft_mailbox *box, int rank, uint64_t tag, int err)
{
	struct weft_comm *comm = WEFT_CONTAINER_OF(box, struct weft_comm, box);

	if (tag >> 56 < WEFT_QUESTION && rank == WEFT_ROOT) {
		weft_comm_fail(comm, -ENOTCONN,
			       "the process that made the unique id %s. It must outlive every "
			       "rank's init; check NCCL_SOCKET_IFNAME and NCCL_COMM_ID",
			       err == -ETIMEDOUT ? "cannot be reached" : "is not there");
	} else if (tag >> 56 < WEFT_QUESTION) {
		weft_comm_blame(comm, rank);
		weft_comm_fail(comm, -ENOTCONN, "rank %d %s", rank,
			       err == -ETIMEDOUT
				       ? "cannot be reached; check NCCL_SOCKET_IFNAME and firewalls"
				       : "has left, or never came");
	} else if (tag >> 56 == WEFT_QUESTION) {
		atomic_store(&comm->missing_err, err);
		atomic_store(&comm->missing, rank);
	}
}

void weft_comm_listen(struct weft_comm *comm, const uint64_t secret[2], int member)
{
	if (comm->box_open)
		weft_mailbox_close(&comm->box);
	comm->box.name = (struct weft_name){ { secret[0], secret[1] }, member };
	comm->box.hear = hear;
	comm->box.bounce = bounce;
	comm->box.kept = comm->box.unsent = 0;
	comm->box_open = true;
	weft_mailbox_open(&comm->box);
}

bool weft_wait_pause(struct weft_wait *wait, bool crowded)
{
	uint64_t now;

	if (!crowded && wait->spins++ < SPINS) {
#ifdef __x86_64__
		__builtin_ia32_pause();
#endif
		return false;
	}
	now = weft_now();
	if (!wait->since)
		*wait = (struct weft_wait){ SPINS, now, now + ASK_NS, 0 };
	if (now - wait->since < NAP_AFTER_NS)
		sched_yield();
	else
		usleep((useconds_t)WEFT_MIN((now - wait->since) / 100 / WEFT_USEC, 2000));
	if (now < wait->ask_at)
		return false;
	wait->ask_at = now + ASK_NS;
	return true;
}

/* While setting up, a mailbox that is not there may only be late. */
void weft_comm_ask(struct weft_comm *comm, int rank, int kind, const struct weft_wait *wait)
{
	const struct weft_peer *peer = &comm->peers[rank];
	int missing = atomic_exchange(&comm->missing, -1), err = atomic_load(&comm->missing_err);
	struct question question = { 0 };

	if (kind >= 0)
		weft_comm_show_wait(comm, rank, kind, wait);
	if (missing == rank && weft_now() - wait->since >= GONE_NS &&
	    (kind >= 0 || err != -ENOENT)) {
		weft_comm_blame(comm, rank);
		weft_comm_fail(comm, -ENOTCONN, "rank %d%s%s %s; look at its log first", rank,
			       *peer->name ? " on " : "", peer->name,
			       err == -ESRCH    ? "has exited"
			       : err == -ENOENT ? "has destroyed or aborted its communicator"
						: "cannot be reached");
		return;
	}
	atomic_store(&comm->awaited_kind, kind);
	atomic_store(&comm->awaited, rank);
	write_question(comm, rank, wait->about, &question);
	/* A stopped rank answers none, and they must not pile up. */
	if (atomic_load(&comm->box.unsent) < 8)
		weft_comm_send(comm, rank, WEFT_TAG(WEFT_QUESTION, 0), &question, sizeof(question));
}

int weft_comm_disagree(struct weft_comm *comm, int rank, uint64_t about)
{
	struct weft_wait wait = { .since = weft_now(), .about = about };

	weft_comm_ask(comm, rank, -1, &wait);
	while (!atomic_load(&comm->err) && weft_now() - wait.since < GONE_NS)
		usleep(1000);
	return weft_comm_fail(
		comm, -EPERM, "rank %d and rank %d disagree on one of the first %llu collectives",
		comm->rank, rank, (unsigned long long)(about ? about : comm->begun.collectives));
}

void weft_comm_mispaired(struct weft_comm *comm, int rank, uint64_t sent, uint64_t wanted)
{
	weft_comm_fail(comm, -EPERM,
		       "the ranks disagree: rank %d called Send(count %llu, %s), and rank %d "
		       "Recv(count %llu, %s)",
		       rank, (unsigned long long)(sent >> 4),
		       weft_type_names[sent % 16 % WEFT_TYPES], comm->rank,
		       (unsigned long long)(wanted >> 4),
		       weft_type_names[wanted % 16 % WEFT_TYPES]);
}

void weft_comm_flush(struct weft_comm *comm, uint64_t most_ns)
{
	for (uint64_t start = weft_now();
	     atomic_load(&comm->box.unsent) > 0 && weft_now() - start < most_ns;)
		usleep(200);
}
