/* The handshake: the first bytes in each direction on every socket. */
#ifndef WEFT_NET_WIRE_HANDSHAKE_H
#define WEFT_NET_WIRE_HANDSHAKE_H

#include "net/wire/handle.h"
#include "net/wire/msg.h"

/* The dialler sends a request, and the listener's side answers with ACCEPT or a rejection. */
enum weft_handshake_kind {
	/* From the sender: make this socket the control lane, and fence any earlier one. */
	WEFT_HS_CONNECT = 1,
	/* From the sender: make this socket a worker lane. */
	WEFT_HS_JOIN,
	/* From the sender: only answer, so that I know that this route works. */
	WEFT_HS_TEST_ROUTE,
	/* From the receiver: I have lost the control lane, so tell me whether you are there. */
	WEFT_HS_PROBE,
	/* From any process: make this socket a link for out-of-band messages. */
	WEFT_HS_OOB,
	/* From any process: my addresses have changed, and these are the new ones. */
	WEFT_HS_ANNOUNCE,
	WEFT_HS_ACCEPT,
	WEFT_HS_REJECT_CLOSED,    /* The connection has ended. */
	WEFT_HS_REJECT_STALE,     /* Nobody in this process has that secret. */
	WEFT_HS_REJECT_PROCESS,   /* This is not the process that was dialled. */
	WEFT_HS_REJECT_TRANSPORT, /* The two ends have no transport in common. */
};

#define WEFT_MAX_PADDING 9216

/*
 * Only the first port_count entries of ports are sent. The padding follows them. The fields before
 * the checksum come first in every version, so that ends of two versions can tell each other so.
 */
struct weft_handshake {
	struct weft_preamble preamble;
	struct weft_secret secret; /* The secret of the end that was dialled. */
	uint32_t version_again;    /* It tells a damaged preamble from one of another version. */
	uint32_t checksum;         /* Of all that follows, but for the padding. */
	struct weft_secret dialler_secret; /* The secret of the end that dialled. */
	uint64_t dialled_process; /* In a request: the id that the dialler expects, or 0. */
	uint8_t kind;
	uint8_t lane;             /* JOIN: the number of the worker lane. */
	uint8_t worker_lanes;     /* How many worker lanes this end can drive. */
	uint8_t transports;       /* Its WEFT_TRANSPORTS. */
	uint8_t device_transport; /* The transport of its device's rails. */
	uint8_t rails;            /* How many rails its device has. They come first in ports. */
	uint8_t tcp_rails;        /* How many interfaces are its device's own. */
	uint8_t port_count;
	uint32_t padding; /* The bytes that fill a packet, in order to test the path's MTU. */
	uint32_t epoch;   /* The lane's epoch, which rises with every try. */
	/*
	 * CONNECT: how many credits have arrived. ACCEPT: how many fragments have, on the lane.
	 * PROBE: 1 if the lane is only silent, and no earlier PROBE has said so.
	 */
	uint32_t count;
	uint32_t pid;
	uint16_t mss;       /* In a request: the reduced segment size that it has needed, or 0. */
	uint16_t multipath; /* This end takes further lanes. */
	char host[64];
	char device[64];
	union {
		char why[192];                     /* PROBE: why the control lane was lost. */
		struct weft_close_info close_info; /* REJECT_CLOSED */
	};
	struct weft_listen_addrs addrs; /* Where the process that sends this listens. */
	struct weft_handshake_port {
		char name[24];
		struct weft_rail_addr addr;
	} ports[WEFT_MAX_USABLE_RAILS];
};

/* Start a handshake. Unless device is NULL, it also describes this process and that device. */
void weft_handshake_init(struct weft_handshake *handshake, enum weft_handshake_kind kind,
			 const struct weft_secret *secret, const struct weft_device *device);

/* Its size on the wire, without the padding. */
size_t weft_handshake_size(const struct weft_handshake *handshake);

/* Fill in the checksum, once every other field is final. */
void weft_handshake_seal(struct weft_handshake *handshake);

/*
 * Check a handshake of which len bytes have arrived. Returns how many more bytes are needed, or 0
 * once it is whole and valid and its text has been made printable. Returns -EPROTO for another
 * protocol, and -EPROTONOSUPPORT for another version of this one once version_again has arrived.
 * Returns -EBADMSG if it has been changed on the way.
 */
int weft_handshake_check(struct weft_handshake *handshake, size_t len);

/*
 * Read more of a handshake from fd, and never past its end. *len counts the bytes so far. Returns
 * 0, -EAGAIN, an error of weft_handshake_check(), the socket's error, or -ECONNRESET at its end.
 */
int weft_handshake_read(int fd, struct weft_handshake *handshake, size_t *len);

/* Seal it and send it whole, or fail. Without padding it always fits in an empty socket. */
int weft_handshake_send(int fd, struct weft_handshake *handshake);

#endif
