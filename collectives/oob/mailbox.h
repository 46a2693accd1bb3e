/*
 * Mailboxes, at which ranks and roots receive out-of-band (oob) messages. Those carry start-up,
 * offers of FIFOs, liveness probes and errors, and never a collective's data. net/ takes them from
 * process to process, on its service thread, so a rank answers even while the application computes.
 * Every function here is thread-safe, and none waits for a peer.
 */
#ifndef WEFT_COLLECTIVES_OOB_MAILBOX_H
#define WEFT_COLLECTIVES_OOB_MAILBOX_H

#include <stdatomic.h>
#include <sys/queue.h>

#include "base/semaphore.h"
#include "net/net.h"

#define WEFT_OOB_ROOT (-1) /* stands for a root, as a rank */

/* The name of a mailbox. Only a sender that knows the name can deliver to the mailbox. */
struct weft_mailbox_name {
	uint64_t secret[2]; /* shared by the ranks of one communicator */
	uint64_t member;    /* tells those ranks apart, and is 0 for a root; see struct weft_peer */
};

struct weft_mailbox_addr {
	struct weft_oob_addr process;
	struct weft_mailbox_name name;
};

/* The type of a message. The values are on the wire. */
enum weft_oob_type {
	WEFT_OOB_JOIN_REQUEST = 1, /* from a rank to a root */
	WEFT_OOB_JOIN_REPLY,       /* from the root to a rank */
	WEFT_OOB_NEIGHBOUR,        /* a rank's address, where several roots each know only some */
	WEFT_OOB_ALLGATHER,        /* one round of weft_comm_allgather() */
	WEFT_OOB_TOPOLOGY,         /* a host's topology, for the other hosts of its NVLink clique */
	WEFT_OOB_FIFO_OFFER,       /* from a FIFO's reader to its writer */
	WEFT_OOB_PROBE,            /* a liveness probe; its number is when it was sent */
	WEFT_OOB_JOIN_STATUS,      /* a root's answer to a probe: which ranks it still misses */
	WEFT_OOB_LATE,             /* a rank's answer to a probe: who has yet to begin */
	WEFT_OOB_GONE,             /* the news that a rank has gone, which may or may not matter */
	WEFT_OOB_ERROR,            /* a struct weft_error_msg */
	WEFT_OOB_IPC_REQUEST,      /* asks a rank to map or unmap a registered GPU buffer */
	WEFT_OOB_IPC_REPLY,        /* says where that rank has mapped the buffer */
	WEFT_OOB_LINK_REQUEST,     /* asks a rank to make its end of a GPU's link */
	WEFT_OOB_WINDOW_HANDLES,   /* one round of gathering the handles of the RMA table */
	WEFT_OOB_WINDOW_WANTED,    /* how many regions some rank needs in that table */
	WEFT_OOB_WINDOW_QUERY,     /* asks a rank about a window, before the first put to it */
	WEFT_OOB_WINDOW_REPLY,     /* has that window's size, and how to map it */
};

#define WEFT_OOB_TYPE_SHIFT 56

/*
 * A tag is a type and a number. Two messages that a receiver must tell apart need different tags.
 */
static inline uint64_t weft_oob_tag(enum weft_oob_type type, uint64_t number)
{
	return (uint64_t)type << WEFT_OOB_TYPE_SHIFT | number;
}

static inline unsigned weft_oob_tag_type(uint64_t tag)
{
	return (unsigned)(tag >> WEFT_OOB_TYPE_SHIFT);
}

static inline uint64_t weft_oob_tag_number(uint64_t tag)
{
	return tag % (UINT64_C(1) << WEFT_OOB_TYPE_SHIFT);
}

/* Whether the tag is of a message that sets up a communicator or a FIFO. A rank waits for those. */
static inline bool weft_oob_tag_is_setup(uint64_t tag)
{
	return weft_oob_tag_type(tag) <= WEFT_OOB_FIFO_OFFER;
}

#define WEFT_ERROR_REPORT_BYTES 896

/* Why a communicator has failed, or cannot be made. */
struct weft_error_msg {
	int32_t err;
	int32_t rank; /* that found the failure, which need not be the sender; or WEFT_OOB_ROOT */
	/* 1 plus the rank that has gone or whose connection is lost, if that is the cause; or 0 */
	uint32_t lost;
	char text[WEFT_ERROR_REPORT_BYTES];
};

/* The number in the tag of an error message that weft_mailboxes_flush_errors() does not await. */
#define WEFT_ERROR_TO_LOST_RANK 1

/* A message that has been received. */
struct weft_oob_msg {
	TAILQ_ENTRY(weft_oob_msg) link;
	struct weft_mailbox_name to;
	struct weft_mailbox_addr sender;
	uint64_t tag;
	int from; /* the sender's rank, as the sender claims it */
	uint32_t len;
	char bytes[];
};

/* What has become of a message that was sent. */
enum weft_oob_fate {
	/*
	 * Its process has it. For a set-up message or a probe, CLOSED or NOT_OPEN may still follow.
	 */
	WEFT_OOB_DELIVERED,
	WEFT_OOB_EXITED,
	/*
	 * The mailbox has been closed. If its communicator had failed, an error message comes
	 * first.
	 */
	WEFT_OOB_CLOSED,
	/*
	 * A probe has found only the mailbox of the parent communicator. Other messages wait there.
	 */
	WEFT_OOB_NOT_OPEN,
	/* The process's host answers, and the process does not. This may be reported many times. */
	WEFT_OOB_SUSPENDED,
	WEFT_OOB_UNDELIVERABLE, /* No further try would help. */
};

/* One of a mailbox's own messages, as its owner is told of it. */
struct weft_oob_sent {
	int to; /* a rank */
	uint64_t tag;
};

struct weft_mailbox;

/*
 * How the service thread calls a mailbox's owner. It holds the oob lock, and the callee may send.
 */
struct weft_mailbox_ops {
	/* A message has arrived. Returns whether to queue it for weft_mailbox_take(). */
	bool (*on_msg)(struct weft_mailbox *mailbox, const struct weft_oob_msg *msg);
	void (*on_fate)(struct weft_mailbox *mailbox, struct weft_oob_sent sent,
			enum weft_oob_fate fate, const char *why);
	/* A try to deliver has failed. Returns whether to keep trying. */
	bool (*on_no_path)(struct weft_mailbox *mailbox, struct weft_oob_sent sent,
			   const struct weft_oob_outage *outage);
	/* A process of another version has called, as text says. It may be NULL. */
	void (*on_other_version)(struct weft_mailbox *mailbox, const char *text);
};

/* The place where one rank of one communicator, or a root, receives its messages. */
struct weft_mailbox {
	/* The owner sets these four before it opens the mailbox. */
	struct weft_mailbox_name name;
	uint64_t parent_secret[2]; /* of the communicator that this one is split from, or 0 */
	int rank;
	const struct weft_mailbox_ops *ops;

	_Atomic int queued;        /* received messages that wait to be taken */
	_Atomic int sending_setup; /* set-up messages that are neither delivered nor given up */
	struct weft_sem changed;   /* It is posted when either count changes. */
	/* The oob lock guards the rest. */
	TAILQ_HEAD(weft_oob_msg_list, weft_oob_msg) queue;
	struct weft_oob_msg_list early; /* messages for children that have yet to open */
	LIST_ENTRY(weft_mailbox) link;
};

/* Start to listen on first use, and give the process's address. See weft_oob_open(). */
int weft_mailboxes_listen(struct weft_oob_addr *own);

/* Messages that have come early are handed to the mailbox's operations inside this call. */
int weft_mailbox_open(struct weft_mailbox *mailbox);
/*
 * On return none of the mailbox's operations is running, and none is called again. Each message
 * that the mailbox is still sending gets one more try. Later senders get `error`, unless it is
 * NULL.
 */
void weft_mailbox_close(struct weft_mailbox *mailbox, const struct weft_error_msg *error);
/* Take the oldest queued message with the given sender and tag, which the caller frees; or NULL. */
struct weft_oob_msg *weft_mailbox_take(struct weft_mailbox *mailbox, int from, uint64_t tag);
/* Sleep until one of the mailbox's counts may have changed, or for at most the given time. */
void weft_mailbox_wait(struct weft_mailbox *mailbox, uint64_t timeout_ns);
/* Copy a message and start to send it. What becomes of it is told to the mailbox's operations. */
int weft_mailbox_send(struct weft_mailbox *mailbox, const struct weft_mailbox_addr *to,
		      struct weft_oob_sent sent, const void *bytes, size_t len);

/*
 * Wait up to a second for the process's error messages to be delivered. Its application may exit as
 * soon as it has the error, and the others would then blame it.
 */
void weft_mailboxes_flush_errors(void);
/* Make that flush wait, from before a failure shows until its error messages have been sent. */
void weft_mailboxes_hold_flush(bool hold);

/* How long an outage may hold a message up, in seconds, and the setting that says so. */
int weft_oob_timeout(const struct weft_config *config, const struct weft_oob_outage *outage,
		     const char **setting);

#endif
