/*
 * What a transport provides. A rail is one NIC port. A lane is one reliable, ordered path on a
 * rail, which carries pieces one way and notes both ways. A transport knows nothing of tags,
 * requests or failover: labels and notes are only bytes to it.
 *
 * The caller serialises all operations on a lane, and none of them blocks.
 */
#ifndef WEFT_NET_LANE_H
#define WEFT_NET_LANE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/addr.h"
#include "base/settings.h"

#define WEFT_NAME_BYTES 48
#define WEFT_RAIL_SUBNETS 4
#define WEFT_NOTE_BYTES 56
#define WEFT_NOTES_AT_ONCE 128 /* the most in one tell() */
#define WEFT_NOTES_UNHEARD 256 /* the most that a placing lane is told ahead of its peer's poll */
#define WEFT_ENDPOINT_BYTES 120
#define WEFT_WHY_BYTES 384

struct weft_rail {
	const struct weft_transport *transport;
	const struct weft_config *config;
	char name[WEFT_NAME_BYTES];
	char detail[128]; /* for people: link layer, addresses */
	char *pci_path;   /* resolved sysfs path, or NULL */
	uint64_t guid;
	int port;
	int mbps;
	/* TCP only: where to listen, best first, and how many lanes can have a copy thread. */
	struct weft_subnet subnets[WEFT_RAIL_SUBNETS];
	int subnet_count;
	int threads;
};

/* Receives what a transport finds on this host. Rails last as long as the process. */
struct weft_survey {
	void (*found)(struct weft_rail *rail);
	void (*passed_over)(const char *transport, const char *name, const char *why);
};

/* Memory registered on one rail. */
struct weft_pin {
	void *object;
	uint32_t lkey, rkey;
};

/* Travels with a piece. A placing lane carries only the ticket. */
struct weft_label {
	union {
		uint64_t offset; /* in the message */
		struct {
			uint32_t home, horizon; /* of an eager message; see wire.h */
		};
	};
	uint32_t ticket;
	int32_t tag;
};

struct weft_piece {
	const void *data; /* read until the piece is delivered or the lane is fenced */
	uint32_t len;
	bool awaited; /* a request waits for delivery, so acknowledge it at once */
	struct weft_label label;
	/* For placing lanes. */
	uint64_t remote_addr;
	uint32_t lkey, rkey;
};

/* Where an arriving piece goes. */
struct weft_spot {
	char *data;
	bool ordered; /* a GPU is polling it: write only through weft_ordered_copy() */
};

struct weft_lane;

/*
 * Calls from a lane into its connection, made inside poll() or, on a threaded lane, by its thread.
 * Each checks what came from the wire, and returns 0 or a negative errno that ends the lane.
 */
struct weft_upcalls {
	/* Where does this piece go? Not asked by a placing lane, whose adapter checks bounds. */
	int (*place)(struct weft_lane *lane, const struct weft_label *label, uint32_t len,
		     struct weft_spot *spot);
	/* Every byte of the piece is in place. */
	int (*landed)(struct weft_lane *lane, const struct weft_label *label, uint32_t len);
	/* A note of WEFT_NOTE_BYTES has come; it need not be aligned. */
	int (*heard)(struct weft_lane *lane, const void *note);
};

/* What one end of a lane must learn about the other. Its layout is the transport's. */
struct weft_endpoint {
	uint8_t bytes[WEFT_ENDPOINT_BYTES];
};

struct weft_lane_args {
	const struct weft_upcalls *upcalls;
	void *user;
	bool sender;
	int fd;     /* TCP: a connected socket, which the lane owns if open() succeeds */
	int thread; /* TCP: the copy thread that drives the lane, or -1 for the caller's */
};

struct weft_lane {
	const struct weft_transport *transport;
	const struct weft_upcalls *upcalls;
	void *user;
	uint32_t depth;     /* the most pieces put and not delivered; a power of two */
	uint32_t min_piece; /* the least that is worth cutting off for another lane */
	uint32_t max_piece; /* a multiple of 128 */
	/* Counts of pieces, which wrap. */
	_Atomic uint32_t launched;  /* sender: those that will leave with no further call */
	_Atomic uint32_t delivered; /* sender: those acknowledged; receiver: those landed */
	char why[WEFT_WHY_BYTES];   /* set when an operation returns an error */
};

struct weft_transport {
	const char *name;
	enum weft_transport_bit bit;
	/* The adapter writes to the address in a credit, so every piece needs one, and pins. */
	bool places;

	void (*survey)(const struct weft_config *config, const struct weft_survey *survey);

	/* Placing transports only. Thread-safe; pin() logs its failure. */
	int (*pin)(struct weft_rail *rail, void *base, size_t len, struct weft_pin *pin);
	void (*unpin)(struct weft_pin *pin);

	/* Make one end of a lane and, if it places, describe it in *own. Logs its failure. */
	int (*open)(struct weft_rail *rail, const struct weft_lane_args *args,
		    struct weft_endpoint *own, struct weft_lane **out);
	/* Placing transports only: aim the lane at its other end. */
	int (*connect)(struct weft_lane *lane, const struct weft_endpoint *peer);
	/* Queue a piece; the caller keeps within depth. An error is for poll() to explain. */
	int (*put)(struct weft_lane *lane, const struct weft_piece *piece);
	/*
	 * Queue all count notes, behind the pieces already put, or return -EAGAIN. This also
	 * acknowledges all that has landed, so a count of 0 is meaningful.
	 */
	int (*tell)(struct weft_lane *lane, const void *notes, unsigned count);
	/*
	 * Make a bounded step. Returns 0, -ESHUTDOWN if the peer closed the lane between pieces,
	 * or another negative errno if the lane is lost.
	 */
	int (*poll)(struct weft_lane *lane);
	/* TCP only: the descriptor and the EPOLL events after which poll() would have work. */
	uint32_t (*waits_for)(struct weft_lane *lane, int *fd);
	/*
	 * Kill and drain. Afterwards the lane touches no piece's memory, makes no upcall, and
	 * `delivered` is final. Only close() may follow.
	 */
	void (*fence)(struct weft_lane *lane);
	/* Free a fenced lane. */
	void (*close)(struct weft_lane *lane);
};

/* Always built in, because every connection is set up over it. The others are modules. */
extern const struct weft_transport weft_tcp_transport;

#endif
