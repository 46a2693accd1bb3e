/*
 * The layout of a trace, which holds a process's counters and what the process is doing. A trace is
 * a file that the process has mapped, so it can be read while the process runs or is stopped, and
 * after it has died. A dump is a copy of a trace.
 *
 * This is a stored format. The first page is the header, and every other page is a connection, a
 * communicator or a few links. Numbers are little-endian. Fields may only be added, at the end of a
 * page's struct, and 0 in them must mean that nothing is known.
 * Writers take no lock, so a reader may see a record half changed, and must trust no field.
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
#define WEFT_TRACE_RAILS 48
#define WEFT_TRACE_OPEN 16   /* open requests, the oldest first */
#define WEFT_TRACE_RECENT 32 /* finished requests, in a ring */
#define WEFT_TRACE_CALLS 128 /* calls of the library, in a ring */
#define WEFT_TRACE_FORMER 6  /* rails that a connection's lanes have left */
#define WEFT_TRACE_PEERS 15  /* ranks that a rank has waited for */
#define WEFT_TRACE_PAGE_LINKS 13
#define WEFT_TRACE_SAMPLES 128
#define WEFT_TRACE_SAMPLE_NS INT64_C(97000000) /* It is in step with no round period. */
#define WEFT_TRACE_QUIET_NS INT64_C(2000000)

/*
 * A count that also shows the recent past, so that one reading of a trace tells how a job is doing.
 * `recent` is a float in its low half, which halves in each half_life_ms. Its high half is the Unix
 * time at which it had that value, in units of 16 ms.
 */
struct weft_trace_sum {
	_Atomic uint64_t total, recent;
};

enum weft_wait_kind {
	WEFT_WAITS_IN_CALLS,   /* in a call on the CPU, or in a kernel of NCCL's that is timed */
	WEFT_WAITS_ON_NETWORK, /* for any connection */
	WEFT_WAIT_KINDS
};

/* A stranger is a connection to our listener that is not a valid peer. */
enum weft_stranger {
	WEFT_STRANGER_SILENT,  /* connected, but did not finish a handshake in time */
	WEFT_STRANGER_CLOSED,  /* hung up before finishing a handshake */
	WEFT_STRANGER_FOREIGN, /* spoke another protocol, or another version of ours */
	WEFT_STRANGER_STALE,   /* held a handle that is unknown, used or closed */
	WEFT_STRANGERS
};

/* What became of the frames of DPDK lanes. */
enum weft_frame_count {
	WEFT_FRAME_SENT,
	WEFT_FRAME_RESENT, /* sent again after being found lost */
	WEFT_FRAME_RECEIVED,
	WEFT_FRAME_LATE,      /* received after a frame that was sent later */
	WEFT_FRAME_RUNT,      /* dropped: shorter than its headers say */
	WEFT_FRAME_CORRUPT,   /* dropped: a wrong checksum, or impossible fields */
	WEFT_FRAME_DUPLICATE, /* dropped: already received */
	WEFT_FRAME_STALE,     /* dropped: for a lane that does not exist */
	WEFT_FRAME_FOREIGN,   /* dropped: for another address, protocol or version */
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
	int32_t rank;       /* the rank that the launcher gave, or -1 */
	uint32_t condition; /* in a dump, the process's enum weft_process_state */
	/* The times are in Unix nanoseconds. dumped_at is 0 unless the file is a dump. */
	int64_t started_at, dumped_at;
	_Atomic uint64_t strangers[WEFT_STRANGERS];
	char host[64], program[32];
	_Atomic uint64_t frames[WEFT_FRAME_COUNTS];
	/*
	 * The rails on which a checksum was wrong, and how often. Unused entries have a count of 0.
	 */
	struct weft_trace_corruptions {
		_Atomic uint64_t count;
		char rail[40];
	} corruptions[WEFT_TRACE_RAILS];
	char job[64]; /* the launcher's name for the job, or empty */
	char release[24];
	uint32_t uid;
	uint32_t half_life_ms;
	/* When the process first added to a sum, and when it was last known to be alive. */
	_Atomic int64_t active_at, seen_at;
	/* Nanoseconds, in which waits that overlap count once. */
	struct weft_trace_sum waited[WEFT_WAIT_KINDS];
	_Atomic uint64_t longest_wait; /* It decays as a sum's `recent` does. */
};

struct weft_trace_entry {
	enum weft_trace_kind {
		WEFT_TRACE_UNUSED,
		WEFT_TRACE_CONN,
		WEFT_TRACE_COMM,
		WEFT_TRACE_LINKS,
	} kind;
	uint8_t closed, failed;
	uint8_t not_in_file; /* the entry is in private memory, not in the file */
	char why[505];       /* why the entry has failed, or has no path */
};

struct weft_trace_lane {
	/* The three counts are of the lane's present rail. */
	_Atomic uint64_t bytes;
	uint32_t retries;   /* failed attempts to connect the lane */
	uint32_t failovers; /* times that the lane was lost */
	uint8_t up;
	char transport[7], rail[40]; /* empty if the lane has never been tried */
};

/* A link is one direction between a rail of this host and a rail of another. */
struct weft_trace_link {
	struct weft_trace_link_name {
		uint8_t sender;
		char transport[7], rail[40], peer_rail[40], peer_host[64];
	} name;
	uint32_t number; /* By this connections refer to it. It is 0 while the entry is unused. */
	_Atomic uint64_t counted_to; /* the writer's time up to which wire_ns has been counted */
	/* The sums are over all of the process's connections, also those that are closed. */
	struct weft_trace_sum bytes, frags;
	struct weft_trace_sum wire_ns;       /* for which a request has waited for the link */
	struct weft_trace_sum packets, lost; /* Only a sender over TCP knows these. */
	struct weft_trace_sum corruptions;
};

struct weft_trace_links {
	struct weft_trace_entry entry;
	struct weft_trace_link at[WEFT_TRACE_PAGE_LINKS];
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
	uint64_t bytes; /* for an open receive, its capacity */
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
	uint32_t begun, finished; /* counts of requests, which wrap */
	struct weft_trace_request recent[WEFT_TRACE_RECENT];
	/*
	 * The open requests, as the connection's owner last found them while it waited. They are
	 * current only while begun + finished equals as_of.
	 */
	struct weft_trace_open {
		struct weft_trace_request request;
		uint32_t awaits, waited_ms;
	} open[WEFT_TRACE_OPEN];
	uint32_t open_count, as_of;
	uint64_t serial;
	uint64_t former_bytes; /* bytes that lanes carried on rails which they have since left */
	int32_t peer_pid;
	uint8_t sender, route;
	_Atomic uint8_t closed_by_owner;
	char device[64], peer_host[64], peer_device[64];
	uint8_t one_sided; /* it carries puts, gets and signals; this was padding, and so 0 */
	_Alignas(64) struct weft_trace_lane lanes[WEFT_TRACE_LANES];
	/* The counts of the rails that lanes have left. The last entry also takes any excess. */
	struct weft_trace_former {
		uint32_t link; /* the number of a link of that rail, or 0 in an unused entry */
		uint32_t retries, failovers;
	} former[WEFT_TRACE_FORMER];
	/* The owner's waits, for the network and for the peer to make its call. */
	struct weft_trace_sum wire_ns, call_ns;
	uint8_t unacked; /* A lane is silent, or a send that was reported done is unacknowledged. */
	/* Only a sender writes the rest. */
	uint32_t lost_link;    /* the number of a link that it should use and cannot, or 0 */
	uint32_t small_link;   /* the number of a link on which it must use small packets, or 0 */
	uint8_t own_port_down; /* It is this end of lost_link that is down. */
	uint8_t off_rail;      /* No data goes between the two devices' own rails. */
	uint8_t lacks_lanes;   /* A lane that it should have has failed. */
};

#define WEFT_TRACE_UNKNOWN_OP 255

struct weft_trace_call {
	uint64_t number; /* a collective's number, from 1; 0 for a send or a receive */
	uint64_t count;
	int32_t root; /* the root, or the peer of a send or a receive */
	uint8_t collective, type, op, algorithm;
};

struct weft_trace_comm {
	struct weft_trace_entry entry;
	uint32_t id; /* the same on all ranks of the communicator */
	int32_t rank, ranks;
	uint32_t aborted;
	/* Both count what has begun. calls includes sends and receives. */
	uint64_t collectives, calls;
	_Atomic int32_t awaited; /* the rank that this rank has long waited for, or -1 */
	_Atomic int32_t blamed;  /* the rank whose failure made this rank fail, or -1 */
	_Atomic uint32_t waited_ms;
	/* peer_pid and peer_host belong to awaited or to blamed, whichever was set last. */
	int32_t peer_pid;
	char peer_host[32];
	_Atomic uint64_t waits_in; /* the number of the collective that waits, or 0 */
	struct weft_trace_call recent[WEFT_TRACE_CALLS];
	/* The messages that the rank has sent to set up the communicator and its FIFOs. */
	_Atomic uint64_t setup_msgs;
	uint8_t of_nccl;          /* It is NCCL's, so only its calls are known. */
	uint8_t is_timed;         /* It counts wait_ns. Otherwise it takes samples. */
	_Atomic uint8_t in_setup; /* It waits for `awaited` to join. */
	uint8_t has_graphs;       /* A CUDA graph may run its collectives unseen. */
	struct weft_trace_sum wait_ns;
	/* The ranks that its calls on the CPU have waited for most. An unused entry has 0 ms. */
	struct weft_trace_peer {
		int32_t rank;
		uint32_t waited_ms;
	} peers[WEFT_TRACE_PEERS];
	/* When its first and its latest collective on a GPU were called, in Unix nanoseconds. */
	int64_t first_called_at, called_at;
	/*
	 * A ring, with an entry for each multiple of WEFT_TRACE_SAMPLE_NS up to called_at. Its
	 * upper bits are the low ones of `collectives` at that time. Its lowest is set if there had
	 * been none for WEFT_TRACE_QUIET_NS.
	 */
	uint16_t samples[WEFT_TRACE_SAMPLES];
};

union weft_trace_page {
	struct weft_trace_header header;
	struct weft_trace_entry entry;
	struct weft_trace_conn conn;
	struct weft_trace_comm comm;
	struct weft_trace_links links;
	char bytes[WEFT_TRACE_PAGE];
};

static_assert(sizeof(union weft_trace_page) == WEFT_TRACE_PAGE, "an entry has outgrown its page");

#endif
