/* A link: one socket that carries out-of-band messages both ways, as frames. */
#ifndef WEFT_NET_OOB_LINK_H
#define WEFT_NET_OOB_LINK_H

#include "base/loop.h"
#include "net/net.h"

/* A frame's header on the wire. The message's bytes follow it. */
struct weft_oob_frame {
	uint64_t serial; /* It rises with each message of the sending process. 0 is a bare ack. */
	/* The serial of the latest message that this process has had from that one. */
	uint64_t acked;
	uint32_t len;
	uint32_t zero;
	uint32_t msg_checksum;
	uint32_t checksum; /* Of the fields above. */
};

struct weft_oob_link {
	struct weft_task task;
	struct weft_oob_channel *channel;
	TAILQ_ENTRY(weft_oob_link) in_channel, in_process;
	int fd;
	const struct weft_rail *rail;

	struct weft_oob_frame out;
	const char *out_bytes;
	size_t unwritten;     /* The bytes of that frame and its message that are still to go. */
	uint64_t last_serial; /* Of the latest message that has been begun on this link. */
	bool ack_due;

	struct weft_oob_frame in;
	char *in_bytes;
	size_t received; /* The bytes of that frame and its message that have come. */

	uint64_t bytes_acked;  /* By the peer's kernel, at the last look. */
	uint64_t progress_at;  /* When the path was last seen to work, or began to be waited for. */
	uint64_t keepalive_at; /* When a frame was last sent only to draw an acknowledgement. */
};

/* Begin a frame, when the last has been written. The bytes must stay until this one has too. */
void weft_oob_link_begin(struct weft_oob_link *link, struct weft_oob_frame frame,
			 const void *bytes);
/* Write more of it. Returns 0 once it is whole, -EAGAIN, or the socket's error. */
int weft_oob_link_write(struct weft_oob_link *link);
/*
 * Read more of the next frame. Returns 0 once it is whole in `in`. Its message, if it has one, is
 * then in *bytes, which the caller frees. Otherwise returns -EAGAIN, or an error that ends the
 * link. That is -EBADMSG if bytes have been changed on the way.
 */
int weft_oob_link_read(struct weft_oob_link *link, void **bytes);

#endif
