/*
 * The post office: short letters between ranks, each over a TCP connection of its own. A process
 * has one, with a port on each permitted interface and a thread, so a rank answers even while its
 * owner is computing. Everything here is thread-safe, and nothing waits for a peer.
 */
#ifndef WEFT_COLLECTIVES_POST_H
#define WEFT_COLLECTIVES_POST_H

#include <stdatomic.h>
#include <sys/queue.h>

#include "base/addr.h"
#include "base/settings.h"

#define WEFT_POST_DOORS 4
#define WEFT_LETTER_MAX (64u << 20)

/* Where a post office listens, best first. A port of 0 ends the list. */
struct weft_address {
	struct {
		uint8_t ip[16];
		uint16_t port;
	} doors[WEFT_POST_DOORS];
};

/* Only who knows a mailbox's name can write to it. */
struct weft_name {
	uint64_t secret[2];
	int64_t member;
};

/* The tags of each phase differ, since letters overtake each other. */
enum weft_phase {
	WEFT_CHECK_IN = 1,
	WEFT_WELCOME_IN,
	WEFT_GATHERING,
	WEFT_TOPOLOGY,
	WEFT_FIFO_OFFER,
	WEFT_QUESTION,
	WEFT_BAD_NEWS,
	WEFT_WINDOW_REQUEST,
	WEFT_WINDOW_ANSWER,
};

#define WEFT_TAG(phase, number) ((uint64_t)(phase) << 56 | (uint64_t)(number))

struct weft_letter {
	TAILQ_ENTRY(weft_letter) link;
	uint64_t tag;
	int from;
	uint32_t len;
	char bytes[];
};

struct weft_mailbox {
	struct weft_name name;
	/* The two calls come on the office's thread, and may send. Returns whether to keep it. */
	bool (*hear)(struct weft_mailbox *box, const struct weft_letter *letter);
	/* A letter to that rank has come back: -ESRCH if its process is gone, -ENOENT if its
	 * mailbox is, -ETIMEDOUT if its host could not be reached in time. */
	void (*bounce)(struct weft_mailbox *box, int rank, uint64_t tag, int err);
	_Atomic int kept, unsent; /* letters */
	TAILQ_HEAD(, weft_letter) letters;
	LIST_ENTRY(weft_mailbox) link;
};

struct weft_envelope {
	struct weft_address address;
	struct weft_name name;
	int rank, from;
	uint64_t tag;
	int seconds;  /* to keep trying a host that does not answer */
	bool patient; /* and for as long, a process or a mailbox that is not there yet */
};

/* Open the office on first use, and give its address. */
int weft_post_open(struct weft_address *own);
/* Also listen there, unless it does already. */
int weft_post_listen(const union weft_addr *addr);
void weft_address_add(struct weft_address *address, const union weft_addr *addr);

void weft_mailbox_open(struct weft_mailbox *box);
/* Afterwards its calls are not running. Letters that it has sent get one more try. */
void weft_mailbox_close(struct weft_mailbox *box);
/* The oldest kept letter of that tag from that rank, for the caller to free; or NULL. */
struct weft_letter *weft_mailbox_take(struct weft_mailbox *box, int from, uint64_t tag);
int weft_mailbox_send(struct weft_mailbox *box, const struct weft_envelope *envelope,
		      const void *bytes, size_t len);

#endif
