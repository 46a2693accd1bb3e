/*
 * Reading frames from a socket, which may cut them anywhere.
 *
 * Small frames are read in batches into the reader's buffer, and copied from there. The remainder
 * of a large fragment is read straight to its destination, unless a GPU is polling the destination.
 */
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/ordered.h"
#include "net-socket/tcp.h"

#define LARGE_BYTES (64 * WEFT_KIB)
/* With its header, this is shorter than the least that Linux takes for a full segment. */
#define TINY_BYTES 480
/* How much to read into the buffer when what follows may be better read in another way. */
#define SHORT_READ_BYTES WEFT_KIB
#define REDELAY_NS (10 * WEFT_MSEC)

static int fail(struct weft_tcp_ep *ep, int err, const char *why)
{
	snprintf(ep->base.why, sizeof(ep->base.why), "%s", why);
	return err;
}

static int handle_ack(struct weft_tcp_ep *ep, uint32_t delivered)
{
	uint32_t before = atomic_load_explicit(&ep->base.delivered, memory_order_relaxed);
	uint32_t launched = atomic_load_explicit(&ep->base.launched, memory_order_relaxed);

	if (delivered - before > launched - before)
		return fail(ep, -EPROTO, "it acknowledged fragments that were never sent");
	atomic_store_explicit(&ep->base.delivered, delivered, memory_order_release);
	return 0;
}

static int begin_frame(struct weft_tcp_ep *ep)
{
	struct weft_tcp_reader *reader = &ep->reader;
	const struct weft_tcp_frame *frame = &reader->frame;
	bool is_frag;
	int err;

	memcpy(&reader->frame, reader->buf + reader->start, sizeof(*frame));
	is_frag = frame->kind == WEFT_TCP_FRAG || frame->kind == WEFT_TCP_FRAG_ACK_NOW;
	reader->start += sizeof(*frame);
	reader->in_frame = true;
	reader->got = 0;
	if (frame->kind == WEFT_TCP_CTRL && !frame->zero && frame->len % WEFT_CTRL_MSG_BYTES == 0)
		return ep->sender ? handle_ack(ep, frame->delivered) : 0;
	if (!is_frag || frame->zero || ep->sender)
		return fail(ep, -EPROTO, "a frame header is malformed");
	reader->expect_large = frame->len > LARGE_BYTES;
	reader->expect_tiny = frame->len <= TINY_BYTES;
	err = ep->base.upcalls->get_dest(&ep->base, &frame->hdr, frame->len, &reader->dest);
	return err ? fail(ep, err, "a fragment has no buffer") : 0;
}

static int handle_ctrl_msgs(struct weft_tcp_ep *ep)
{
	struct weft_tcp_reader *reader = &ep->reader;

	while (reader->got < reader->frame.len &&
	       reader->end - reader->start >= WEFT_CTRL_MSG_BYTES) {
		int err = ep->base.upcalls->on_ctrl(&ep->base, reader->buf + reader->start);

		if (err)
			return fail(ep, err, "a note makes no sense");
		reader->start += WEFT_CTRL_MSG_BYTES;
		reader->got += WEFT_CTRL_MSG_BYTES;
	}
	return 0;
}

static int handle_payload(struct weft_tcp_ep *ep)
{
	struct weft_tcp_reader *reader = &ep->reader;
	const struct weft_tcp_frame *frame = &reader->frame;
	size_t left = frame->len - reader->got, len = WEFT_MIN(left, reader->end - reader->start);
	uint32_t delivered = atomic_load_explicit(&ep->base.delivered, memory_order_relaxed);
	int err;

	if (reader->dest.ordered && len < left)
		len -= len % WEFT_ORDERED_UNIT;
	if (len && reader->dest.ordered)
		weft_ordered_copy(reader->dest.data + reader->got, reader->buf + reader->start,
				  len);
	else if (len)
		memcpy(reader->dest.data + reader->got, reader->buf + reader->start, len);
	reader->start += len;
	reader->got += (uint32_t)len;
	if (len < left)
		return 0;
	err = ep->base.upcalls->on_frag(&ep->base, &frame->hdr, frame->len);
	if (err)
		return fail(ep, err, "a fragment does not fit its message");
	atomic_store_explicit(&ep->base.delivered, delivered + 1, memory_order_relaxed);
	if (frame->kind == WEFT_TCP_FRAG_ACK_NOW)
		reader->ack_due = ep->base.had_ack_now = true;
	else
		reader->renew_delayed_ack = true;
	return 0;
}

/*
 * Handle everything in the buffer. What is left is less than a header, a control message or a word,
 * and is moved to the buffer's front.
 */
static int parse(struct weft_tcp_ep *ep)
{
	struct weft_tcp_reader *reader = &ep->reader;
	int err = 0;

	while (reader->in_frame || reader->end - reader->start >= sizeof(reader->frame)) {
		if (!reader->in_frame)
			err = begin_frame(ep);
		if (!err)
			err = reader->frame.kind == WEFT_TCP_CTRL ? handle_ctrl_msgs(ep)
								  : handle_payload(ep);
		if (err)
			return err;
		if (reader->got < reader->frame.len)
			break;
		reader->in_frame = false;
	}
	reader->end -= reader->start;
	if (reader->end)
		memmove(reader->buf, reader->buf + reader->start, reader->end);
	reader->start = 0;
	return 0;
}

/*
 * Data flows one way, so Linux would answer each small message with a bare ACK, which costs about
 * as much as the message. Clearing TCP_QUICKACK holds only until a delayed ACK falls due, some 40
 * ms later. So it is cleared again from time to time, when there is nothing to read.
 */
static void delay_acks(struct weft_tcp_ep *ep)
{
	uint64_t now = weft_now();
	const int off = 0;

	ep->reader.renew_delayed_ack = false;
	if (now - ep->reader.delayed_at < REDELAY_NS)
		return;
	ep->reader.delayed_at = now;
	setsockopt(ep->fd, IPPROTO_TCP, TCP_QUICKACK, &off, sizeof(off));
}

/* Handle a read that returned no bytes. `err` is its errno, or 0 at the end of the stream. */
static int handle_empty_read(struct weft_tcp_ep *ep, int err)
{
	if (err == EAGAIN || err == EINTR) {
		if (ep->reader.renew_delayed_ack)
			delay_acks(ep);
		return 0;
	}
	if (!err)
		err = -ep->writer.err; /* A write may have consumed the socket's error. */
	if (err)
		return fail(ep, err == EFAULT ? -EFAULT : -ECONNRESET, strerror(err));
	if (ep->reader.in_frame || ep->reader.end)
		return fail(ep, -ECONNRESET, "its socket closed in the middle of a message");
	return fail(ep, -ESHUTDOWN, "its socket closed");
}

/*
 * Every second tiny segment still draws an ACK. The kernel sends it from inside the read that
 * empties the socket, which delays the message. MSG_PEEK leaves that read to the next poll, which
 * usually has time to spare.
 */
static bool should_peek(const struct weft_tcp_reader *reader)
{
	return reader->expect_tiny && reader->was_empty && !reader->in_frame && !reader->peeked;
}

int weft_tcp_read(struct weft_tcp_ep *ep)
{
	struct weft_tcp_reader *reader = &ep->reader;
	bool in_frag = reader->in_frame && reader->frame.kind != WEFT_TCP_CTRL;
	size_t direct = in_frag && !reader->dest.ordered ? reader->frame.len - reader->got : 0;
	size_t buffered = sizeof(reader->buf) - reader->end, seen = reader->peeked, got;
	bool peek = should_peek(reader);
	char discard[SHORT_READ_BYTES];
	ssize_t result;
	int err;

	if (peek || (reader->expect_large && !reader->dest.ordered))
		buffered = SHORT_READ_BYTES;
	if (direct || seen) {
		struct iovec iov[] = { { discard, seen },
				       { direct ? reader->dest.data + reader->got : NULL, direct },
				       { reader->buf + reader->end, buffered } };

		result = recvmsg(ep->fd, &(struct msghdr){ .msg_iov = iov, .msg_iovlen = 3 }, 0);
	} else {
		result = recv(ep->fd, reader->buf + reader->end, buffered, peek ? MSG_PEEK : 0);
	}
	reader->was_empty = result <= (ssize_t)seen;
	if (result <= 0)
		return handle_empty_read(ep, result ? errno : 0);
	reader->peeked = peek ? (size_t)result : seen - WEFT_MIN((size_t)result, seen);
	got = (size_t)result - WEFT_MIN((size_t)result, seen);
	reader->got += (uint32_t)WEFT_MIN(got, direct);
	reader->end += got - WEFT_MIN(got, direct);
	err = parse(ep);
	if (err)
		return err;
	return got == direct + buffered;
}
