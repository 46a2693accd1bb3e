/*
 * A trace: a process's counters, and what it is doing. It is a file that the process has mapped, so
 * it can be read while the process runs or is stopped, and after it has died. A dump is a copy.
 *
 * This is a stored format. The first page is the head, and each other is a connection or a
 * communicator. Numbers are little-endian. Fields may only be added, at the end of a page's struct.
 * Writers take no lock, so a reader may see a record half changed, and must trust none.
 */
#ifndef WEFT_BASE_TRACE_FORMAT_H
#define WEFT_BASE_TRACE_FORMAT_H

#include <assert.h>
#include <stdatomic.h>

#include "base/util.h"

#define WEFT_TRACE_MAGIC "weft-trc"
#define WEFT_TRACE_VERSION 1
#define WEFT_TRACE_PAGE 4096
#define WEFT_TRACE_PAGES 4096
#define WEFT_TRACE_LANES 34
#define WEFT_TRACE_OPEN 16   /* requests, the oldest first */
#define WEFT_TRACE_RECENT 32 /* finished requests, in a ring */
#define WEFT_TRACE_CALLS 128 /* in a ring */

enum weft_stranger {
	WEFT_STRANGER_SILENT,  /* connected and did not finish a greeting in time */
	WEFT_STRANGER_CLOSED,  /* hung up before finishing a greeting */
	WEFT_STRANGER_FOREIGN, /* spoke another protocol, or another version of ours */
	WEFT_STRANGER_STALE,   /* held a handle that is unknown, used or closed */
	WEFT_STRANGERS
};

/* What became of the frames of packet lanes. */
enum weft_frame_count {
	WEFT_FRAME_SENT,
	WEFT_FRAME_RESENT, /* having been found lost */
	WEFT_FRAME_RECEIVED,
	WEFT_FRAME_LATE, /* received behind one that was sent after it */
	/* Those below were dropped. */
	WEFT_FRAME_RUNT,      /* shorter than its headers say */
	WEFT_FRAME_CORRUPT,   /* a wrong checksum, or fields that cannot be */
	WEFT_FRAME_DUPLICATE, /* of one that has come */
	WEFT_FRAME_STALE,     /* for a lane that is not there */
	WEFT_FRAME_FOREIGN,   /* for another address, protocol or version */
	WEFT_FRAME_COUNTS
};

enum weft_process_state {
	WEFT_RUNNING,
	WEFT_STOPPED,
	WEFT_DEAD,
	WEFT_PROCESS_STATES
};

struct weft_trace_header {
	char magic[8];
	uint32_t version;
	int32_t pid;
	int32_t rank;                  /* as the launcher has it, or -1 */
	uint32_t condition;            /* of the process, when a dump was made */
	int64_t started_at, dumped_at; /* Unix nanoseconds; the latter is 0 unless it is a dump */
	_Atomic uint64_t strangers[WEFT_STRANGERS];
	char host[64], program[32];
	_Atomic uint64_t frames[WEFT_FRAME_COUNTS];
};

struct weft_trace_entry {
	enum weft_trace_kind {
		WEFT_TRACE_UNUSED,
		WEFT_TRACE_CONN,
		WEFT_TRACE_COMM,
	} kind;
	uint8_t closed, failed;
	uint8_t unseen; /* it is not in a file */
	char why[505];  /* it has failed, or has no path */
};

struct weft_trace_lane {
	_Atomic uint64_t bytes; /* on its present rail */
	uint32_t retries;       /* tries to make it that have failed */
	uint32_t failovers;     /* times that it was lost */
	uint8_t up;
	char transport[7], rail[40]; /* empty if it has never been tried */
};

/* What a request waits for. */
enum weft_awaited {
	WEFT_AWAITS_CREDIT, /* a send, for the peer to post its receive */
	WEFT_AWAITS_DELIVERY,
	WEFT_AWAITS_DATA,
	WEFT_AWAITS_FLUSH,
	WEFT_AWAITED_KINDS
};

struct weft_trace_request {
	uint32_t number;
	int32_t tag;
	uint64_t bytes; /* of an open receive, its room */
};

enum weft_trace_route {
	WEFT_CONNECTING,
	WEFT_ON_ITS_PATH,
	WEFT_DROPPED_TO_TCP,
	WEFT_NO_PATH,
	WEFT_TRACE_ROUTES
};

struct weft_trace_conn {
	struct weft_trace_entry entry;
	uint32_t begun, finished; /* requests; they wrap */
	struct weft_trace_request recent[WEFT_TRACE_RECENT];
	/* As the owner last found them while it waited. They hold while begun + finished is
	 * `as_of`. */
	struct weft_trace_open {
		struct weft_trace_request request;
		uint32_t awaits, waited_ms;
	} open[WEFT_TRACE_OPEN];
	uint32_t open_count, as_of;
	uint64_t serial;
	uint64_t former_bytes; /* of lanes on rails that they have left */
	int32_t peer_pid;
	uint8_t sender, route;
	uint8_t closed_by_owner; /* its owner has closed it */
	char device[64], peer_host[64], peer_device[64];
	_Alignas(64) struct weft_trace_lane lanes[WEFT_TRACE_LANES];
};

struct weft_trace_call {
	uint64_t number; /* of a collective, from 1; 0 for a send or a receive */
	uint64_t count;
	int32_t root; /* or the peer */
	uint8_t collective, type, op, algorithm;
};

struct weft_trace_comm {
	struct weft_trace_entry entry;
	uint32_t id; /* the same on all its ranks */
	int32_t rank, ranks;
	uint32_t aborted;
	uint64_t collectives, calls; /* begun; the latter counts sends and receives too */
	_Atomic int32_t awaited;     /* the rank that it has waited long for, or -1 */
	_Atomic int32_t blamed;      /* the rank whose failure or loss made it fail, or -1 */
	_Atomic uint32_t waited_ms;
	/* The process of the last of those two to be set. */
	int32_t peer_pid;
	char peer_host[32];
	_Atomic uint64_t waits_in; /* the collective's number, or 0 */
	struct weft_trace_call recent[WEFT_TRACE_CALLS];
};

union weft_trace_page {
	struct weft_trace_header head;
	struct weft_trace_entry entry;
	struct weft_trace_conn conn;
	struct weft_trace_comm comm;
	char bytes[WEFT_TRACE_PAGE];
};

static_assert(sizeof(union weft_trace_page) == WEFT_TRACE_PAGE, "an entry has outgrown its page");

#endif
