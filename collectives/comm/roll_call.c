#include "base/clock.h"
#include "base/text.h"
#include "collectives/comm/error.h"

#define NEIGHBOURS 2
/* A rank counts as late for this long after it was found so. Turns come round that slowly. */
#define LATE_NS (4 * WEFT_SEC)

/* The body of a WEFT_OOB_LATE message, whose tag has the number of the probe's. */
struct late_answer {
	uint64_t stage;
	int32_t rank; /* the sender, or in set-up the rank that holds the sender up */
	int32_t zero;
};

int weft_roll_call_choose(struct weft_comm *comm, int ranks[3])
{
	struct weft_roll_call *roll_call = &comm->roll_call;
	int others = comm->graph.ranks - 1, count = 0;

	for (; count < WEFT_MIN(others, NEIGHBOURS); count++)
		ranks[count] = weft_comm_rank_at(comm, count + 1);
	if (others > NEIGHBOURS) {
		roll_call->next_offset = (roll_call->next_offset + 1) % (others - NEIGHBOURS);
		ranks[count++] = weft_comm_rank_at(comm, others - roll_call->next_offset);
	}
	return count;
}

static bool was_late(const void *arg, int rank)
{
	const struct weft_comm *comm = arg;
	uint64_t late_at = atomic_load(&comm->liveness.peers[rank].late_at);

	return late_at && weft_now() - late_at < LATE_NS;
}

bool weft_roll_call_list_late(struct weft_comm *comm, char text[WEFT_RANK_LIST_BYTES])
{
	return weft_rank_list_format(text, comm->graph.ranks, was_late, comm) >= 0;
}

static bool has_begun(struct weft_comm *comm, uint64_t stage)
{
	uint64_t collectives;

	if (stage & WEFT_SETUP_STAGE)
		return atomic_load(&comm->oob.allgathers) >= (stage & ~WEFT_SETUP_STAGE);
	weft_lock_acquire(&comm->call_log.lock);
	/* A CUDA graph may have been replayed any number of times. */
	collectives = comm->call_log.has_capture ? UINT64_MAX : comm->call_log.collectives;
	weft_lock_release(&comm->call_log.lock);
	return collectives >= stage;
}

void weft_roll_call_answer(struct weft_comm *comm, const struct weft_oob_msg *probe, uint64_t stage)
{
	struct late_answer answer = { .stage = stage, .rank = -1 };

	if (stage & WEFT_SETUP_STAGE)
		answer.rank = atomic_load(&comm->roll_call.late_rank);
	if (answer.rank < 0 && !has_begun(comm, stage))
		answer.rank = comm->rank;
	if (answer.rank >= 0)
		weft_comm_oob_reply(comm, probe,
				    weft_oob_tag(WEFT_OOB_LATE, weft_oob_tag_number(probe->tag)),
				    &answer, sizeof(answer));
}

static struct weft_known_news *latest_news(struct weft_comm *comm, uint64_t stage)
{
	return &comm->roll_call.news[(stage & WEFT_SETUP_STAGE) != 0];
}

/* Set-up cannot end without every rank, so news from any of its stages holds for all of them. */
static struct weft_known_news *news_of(struct weft_comm *comm, uint64_t stage)
{
	struct weft_known_news *news = latest_news(comm, stage);

	return news->body.stage && (news->body.stage == stage || stage & WEFT_SETUP_STAGE) ? news
											   : NULL;
}

/* One rank that has gone is enough to end a stage, so only the first news of each is passed on. */
static void on_news(struct weft_comm *comm, const struct weft_gone_news *body)
{
	struct weft_known_news *known = latest_news(comm, body->stage);

	if (!weft_comm_has_rank(comm, body->rank) || weft_comm_error(comm) ||
	    body->stage <= known->body.stage)
		return;
	*known = (struct weft_known_news){ .body = *body, .came_at = weft_now() };
	weft_comm_oob_spread(comm, WEFT_OOB_GONE, body, sizeof(*body), -1);
}

static void warn_of_news(struct weft_comm *comm, struct weft_known_news *news, int suspended_rank)
{
	if (!news || news->has_warned)
		return;
	weft_warn("rank %d: %s has %s, and may not have done its part. That will show once %s runs "
		  "again, which is suspended",
		  comm->rank, weft_comm_rank_name(comm, news->body.rank).text,
		  news->body.fate == WEFT_OOB_EXITED ? "exited" : "left",
		  weft_comm_rank_name(comm, suspended_rank).text);
	news->has_warned = true;
}

/*
 * The evidence counts only if its probe was sent after the news came, and so after the rank had
 * gone.
 */
static void on_late(struct weft_comm *comm, struct weft_oob_sent probe, int late_rank,
		    uint64_t stage)
{
	struct weft_roll_call *roll_call = &comm->roll_call;
	const struct weft_known_news *news = news_of(comm, stage);

	if (stage & WEFT_SETUP_STAGE && stage == atomic_load(&roll_call->stage) &&
	    late_rank != comm->rank) {
		atomic_store(&comm->liveness.peers[late_rank].late_at, weft_now());
		if (probe.to == atomic_load(&comm->liveness.awaited_rank))
			atomic_store(&roll_call->late_rank, late_rank);
	}
	if (late_rank == probe.to && news && weft_probe_sent_at(probe.tag) > news->came_at)
		weft_comm_fail_rank_gone(comm, news->body.rank, news->body.fate, news->body.why);
}

void weft_roll_call_on_fate(struct weft_comm *comm, struct weft_oob_sent probe,
			    enum weft_oob_fate fate, const char *why)
{
	struct weft_roll_call *roll_call = &comm->roll_call;
	uint64_t stage = atomic_load(&roll_call->stage);

	if (fate == WEFT_OOB_NOT_OPEN) {
		on_late(comm, probe, probe.to, stage);
	} else if (fate == WEFT_OOB_EXITED || fate == WEFT_OOB_CLOSED) {
		struct weft_gone_news news = { stage, probe.to, (int32_t)fate, "" };

		weft_text_copy(news.why, sizeof(news.why), why);
		on_news(comm, &news);
	} else if (fate == WEFT_OOB_SUSPENDED && weft_comm_awaits(comm, probe.to)) {
		if (stage & WEFT_SETUP_STAGE) {
			atomic_store(&comm->liveness.peers[probe.to].late_at, weft_now());
			atomic_store(&roll_call->late_rank, probe.to);
		}
		warn_of_news(comm, news_of(comm, stage), probe.to);
	}
}

void weft_comm_on_roll_call_msg(struct weft_comm *comm, const struct weft_oob_msg *msg)
{
	unsigned type = weft_oob_tag_type(msg->tag);
	struct weft_gone_news news;
	struct late_answer late;

	if (type == WEFT_OOB_GONE && msg->len == sizeof(news)) {
		memcpy(&news, msg->bytes, sizeof(news));
		weft_text_sanitize(news.why, sizeof(news.why));
		on_news(comm, &news);
	} else if (type == WEFT_OOB_LATE && msg->len == sizeof(late)) {
		memcpy(&late, msg->bytes, sizeof(late));
		if (weft_comm_has_rank(comm, late.rank))
			on_late(comm, (struct weft_oob_sent){ msg->from, msg->tag }, late.rank,
				late.stage);
	}
}
