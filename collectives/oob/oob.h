/*
 * Out-of-band (oob) messages between ranks. They carry start-up, offers of FIFOs, liveness probes
 * and errors, and never a collective's data. Each message has a TCP connection of its own.
 *
 * A process has one listener on each permitted interface, and one oob thread (weft-post) that sends
 * and receives for all its communicators. So a rank answers even while the application computes.
 * Every function here is thread-safe, and none waits for a peer.
 */
#ifndef WEFT_COLLECTIVES_OOB_OOB_H
#define WEFT_COLLECTIVES_OOB_OOB_H

#include <stdatomic.h>
#include <sys/queue.h>

#include "base/addr.h"
#include "base/settings.h"

#define WEFT_OOB_LISTENERS 4
#define WEFT_OOB_MAX_BYTES (64u << 20)

/* Where a process listens, best first. A port of 0 ends the list. */
struct weft_oob_addr {
	struct {
		uint8_t ip[16];
		uint16_t port;
	} listeners[WEFT_OOB_LISTENERS];
};

/* The name of a mailbox. Only a sender that knows the name can deliver to the mailbox. */
struct weft_mailbox_name {
	uint64_t secret[2]; /* shared by the ranks of one communicator */
	int64_t member;     /* tells those ranks apart; see struct weft_peer */
};

/* The type of a message. The values are on the wire. */
enum weft_oob_type {
	WEFT_OOB_JOIN_REQUEST = 1, /* from a rank to the root */
	WEFT_OOB_JOIN_REPLY,       /* from the root to a rank */
	WEFT_OOB_ALLGATHER,        /* one round of weft_comm_allgather() */
	WEFT_OOB_TOPOLOGY,         /* a host's topology, for the other hosts of its NVLink clique */
	WEFT_OOB_FIFO_OFFER,       /* from a FIFO's reader to its writer */
	WEFT_OOB_PROBE,            /* a liveness probe, with the sender's recent calls */
	WEFT_OOB_ERROR,            /* the text of a communicator's failure */
	WEFT_OOB_IPC_REQUEST,      /* asks a rank to map or unmap a registered GPU buffer */
	WEFT_OOB_IPC_REPLY,        /* says where that rank has mapped the buffer */
};

#define WEFT_OOB_TYPE_SHIFT 56

/*
 * A tag is a type and a number. Messages can overtake each other, so two messages that a receiver
 * must tell apart need different tags.
 */
static inline uint64_t weft_oob_tag(enum weft_oob_type type, uint64_t number)
{
	return (uint64_t)type << WEFT_OOB_TYPE_SHIFT | number;
}

static inline unsigned weft_oob_tag_type(uint64_t tag)
{
	return (unsigned)(tag >> WEFT_OOB_TYPE_SHIFT);
}

/* Whether the tag is of a message that sets up a communicator or a FIFO. A rank waits for those. */
static inline bool weft_oob_tag_is_setup(uint64_t tag)
{
	return weft_oob_tag_type(tag) <= WEFT_OOB_FIFO_OFFER;
}

/* A message that has been received. */
struct weft_oob_msg {
	TAILQ_ENTRY(weft_oob_msg) link;
	uint64_t tag;
	int from; /* the sender's rank, as the sender claims it */
	uint32_t len;
	char bytes[];
};

struct weft_mailbox;

/* How the oob thread calls a mailbox's owner. It holds the oob lock, and the callee may send. */
struct weft_mailbox_ops {
	/* A message has arrived. Returns whether to queue it for weft_mailbox_take(). */
	bool (*on_msg)(struct weft_mailbox *mailbox, const struct weft_oob_msg *msg);
	/*
	 * A message to the given rank could not be delivered. err is -ESRCH if the rank's process
	 * is gone, -ENOENT if its mailbox is gone, and -ETIMEDOUT if its host did not answer in
	 * time.
	 */
	void (*on_send_failed)(struct weft_mailbox *mailbox, int rank, uint64_t tag, int err);
};

/* The place where one rank of one communicator, or a root, receives its messages. */
struct weft_mailbox {
	struct weft_mailbox_name name;
	const struct weft_mailbox_ops *ops;
	_Atomic int queued;  /* received messages that wait to be taken */
	_Atomic int sending; /* sent messages that are neither delivered nor given up */
	TAILQ_HEAD(, weft_oob_msg) queue;  /* under the oob lock */
	LIST_ENTRY(weft_mailbox) all_link; /* under the oob lock */
};

/* Where a message goes, and how hard to try. */
struct weft_oob_send_params {
	struct weft_oob_addr addr;
	struct weft_mailbox_name name;
	int to, from; /* ranks */
	uint64_t tag;
	int timeout_s;     /* how long to keep trying a host that does not answer */
	bool retry_absent; /* Also keep trying a process or a mailbox that is not there yet. */
};

/* Start the oob thread and the listeners on first use, and give the process's address. */
int weft_oob_open(struct weft_oob_addr *own);
/* Also listen at the given address, unless the process does so already. */
int weft_oob_listen_at(const union weft_addr *addr);
/* Append a listener to an address, unless the address is full. */
void weft_oob_addr_append(struct weft_oob_addr *oob_addr, const union weft_addr *addr);

void weft_mailbox_open(struct weft_mailbox *mailbox, struct weft_mailbox_name name,
		       const struct weft_mailbox_ops *ops);
/*
 * On return none of the mailbox's operations is running, and none is called again. Each message
 * that the mailbox is still sending gets one more try.
 */
void weft_mailbox_close(struct weft_mailbox *mailbox);
/*
 * Take the oldest queued message with the given sender and tag, which the caller then frees.
 * Returns NULL if there is none, or if another thread holds the oob lock.
 */
struct weft_oob_msg *weft_mailbox_take(struct weft_mailbox *mailbox, int from, uint64_t tag);
/* Copy a message and start to send it. A failure to deliver comes later, by on_send_failed(). */
int weft_mailbox_send(struct weft_mailbox *mailbox, const struct weft_oob_send_params *params,
		      const void *bytes, size_t len);

#endif
