/*
 * The format of a recording of the library's calls, which docs/replay.md describes. Every later
 * release must be able to read it, so kinds and fields are only ever appended, and keep their
 * numbers.
 */
#ifndef WEFT_COLLECTIVES_RECORD_FORMAT_H
#define WEFT_COLLECTIVES_RECORD_FORMAT_H

#include <assert.h>

#include "base/util.h"

#define WEFT_RECORD_MAGIC "WEFTREC\n"
#define WEFT_RECORD_VERSION 1
#define WEFT_RECORD_MAX_BYTES (16 * WEFT_MIB) /* of one record */
#define WEFT_RECORD_LISTS 4
#define WEFT_RECORD_SELECTION_BYTES 1024 /* of an algSelection; a longer one is left out */

struct weft_record_file_hdr {
	char magic[8];
	uint64_t version;
};

/*
 * A record's header. It is followed by an 8-byte word for each bit of `present`, then by the lists
 * of its kind, and then by padding to a whole word.
 */
struct weft_record_hdr {
	uint32_t checksum; /* of the rest of the record */
	uint32_t size, kind, thread;
	uint64_t time, present;
};

enum weft_record_kind {
	WEFT_RECORD_PROCESS = 1, /* the first record of a file */
	WEFT_RECORD_RETURN,      /* a call has returned */
	WEFT_RECORD_COMM_READY,  /* a call has made a communicator */
	/* WEFT_RECORD_ALL_REDUCE to WEFT_RECORD_RECV are in the order of enum weft_collective. */
	WEFT_RECORD_ALL_REDUCE,
	WEFT_RECORD_BROADCAST,
	WEFT_RECORD_REDUCE,
	WEFT_RECORD_ALL_GATHER,
	WEFT_RECORD_REDUCE_SCATTER,
	WEFT_RECORD_ALL_TO_ALL,
	WEFT_RECORD_GATHER,
	WEFT_RECORD_SCATTER,
	WEFT_RECORD_SEND,
	WEFT_RECORD_RECV,
	WEFT_RECORD_WITH_BIAS,
	WEFT_RECORD_ALL_TO_ALL_V,
	WEFT_RECORD_ALL_GATHER_V,
	WEFT_RECORD_GROUP_START,
	WEFT_RECORD_GROUP_END,
	WEFT_RECORD_GROUP_SIMULATE,
	WEFT_RECORD_UNIQUE_ID,
	WEFT_RECORD_INIT_RANK,
	WEFT_RECORD_INIT_ALL,
	WEFT_RECORD_SPLIT,
	WEFT_RECORD_SHRINK,
	WEFT_RECORD_FINALIZE,
	WEFT_RECORD_DESTROY,
	WEFT_RECORD_ABORT,
	WEFT_RECORD_REVOKE,
	WEFT_RECORD_COUNT,
	WEFT_RECORD_DEVICE,
	WEFT_RECORD_USER_RANK,
	WEFT_RECORD_ASYNC_ERROR,
	WEFT_RECORD_ALLOC,
	WEFT_RECORD_FREE,
	WEFT_RECORD_REGISTER,
	WEFT_RECORD_DEREGISTER,
	WEFT_RECORD_WINDOW_REGISTER,
	WEFT_RECORD_WINDOW_DEREGISTER,
	WEFT_RECORD_OP_CREATE,
	WEFT_RECORD_OP_DESTROY,
	WEFT_RECORD_GROW_ID,
	WEFT_RECORD_GROW,
	WEFT_RECORD_SUSPEND,
	WEFT_RECORD_RESUME,
	WEFT_RECORD_COLL_CONFIG, /* a collective was given an ncclCollConfig_t */
	WEFT_RECORD_PUT_SIGNAL,
	WEFT_RECORD_SIGNAL,
	WEFT_RECORD_WAIT_SIGNAL,
	WEFT_RECORD_KINDS
};

/* Whether a record of this kind is the entry of a call of the API. */
static inline bool weft_record_is_call(enum weft_record_kind kind)
{
	return kind > WEFT_RECORD_COMM_READY && kind != WEFT_RECORD_COLL_CONFIG;
}

/*
 * The fields, in the order of their bits in `present`. An int64_t is a number. A field of another
 * type is an address or an id, which is only compared.
 */
#define WEFT_RECORD_FIELDS(X)                                                                      \
	X(int64_t, call)                                                                           \
	X(int64_t, result)                                                                         \
	X(int64_t, items)                                                                          \
	X(const void *, comm)                                                                      \
	X(const void *, stream)                                                                    \
	X(int64_t, graph)                                                                          \
	X(const void *, send)                                                                      \
	X(const void *, recv)                                                                      \
	X(const void *, bias)                                                                      \
	X(int64_t, count)                                                                          \
	X(int64_t, type)                                                                           \
	X(int64_t, op)                                                                             \
	X(int64_t, root)                                                                           \
	X(int64_t, peer)                                                                           \
	X(int64_t, rank)                                                                           \
	X(int64_t, ranks)                                                                          \
	X(int64_t, color)                                                                          \
	X(int64_t, key)                                                                            \
	X(int64_t, flags)                                                                          \
	X(const void *, memory)                                                                    \
	X(int64_t, bytes)                                                                          \
	X(const void *, handle)                                                                    \
	X(int64_t, residence)                                                                      \
	X(int64_t, state)                                                                          \
	X(uint64_t, id)                                                                            \
	X(int64_t, gpu)                                                                            \
	X(int64_t, device)                                                                         \
	X(int64_t, blocking)                                                                       \
	X(int64_t, max_ctas)                                                                       \
	X(int64_t, pid)                                                                            \
	X(uint64_t, token)                                                                         \
	X(int64_t, offset)                                                                         \
	X(int64_t, signal)                                                                         \
	X(int64_t, context)

#define WEFT_RECORD_MEMBER(type, name) type name;
#define WEFT_RECORD_NUMBER(type, name) WEFT_FIELD_##name,
#define WEFT_FIELD(name) (UINT64_C(1) << WEFT_FIELD_##name)

enum {
	WEFT_RECORD_FIELDS(WEFT_RECORD_NUMBER) WEFT_FIELDS
};

static_assert(sizeof(void *) == 8 && sizeof(size_t) == 8,
	      "a pointer or a size fills one word of the file");

/* A decoded record. */
struct weft_record {
	enum weft_record_kind kind;
	uint32_t thread;
	uint64_t time; /* nanoseconds since 1970 */
	union {
		struct {
			WEFT_RECORD_FIELDS(WEFT_RECORD_MEMBER)
		};
		uint64_t fields[WEFT_FIELDS];
	};
	const void *lists[WEFT_RECORD_LISTS]; /* each has `items` elements */
};

/* What the records of one kind contain. */
struct weft_record_layout {
	const char *name;
	uint64_t fields;                      /* a WEFT_FIELD() for each */
	unsigned item_bytes;                  /* of an element of its lists */
	const char *lists[WEFT_RECORD_LISTS]; /* their names, or NULL */
};

extern const struct weft_record_layout weft_record_layouts[WEFT_RECORD_KINDS];

#define WEFT_RECORD_SEED 2166136261u
/* FNV-1a. `checksum` is WEFT_RECORD_SEED, or the result for the preceding bytes. */
uint32_t weft_record_checksum(uint32_t checksum, const void *bytes, size_t len);

/* Returns where the .EXT of BASE.EXT starts, or the end of the path if it has no extension. */
const char *weft_record_extension(const char *path);

#endif
