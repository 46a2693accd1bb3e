/*
 * Reading frames from a socket, which may cut them anywhere.
 *
 * Small frames are read in batches into the reader's buffer, checked, and copied from there. A
 * large fragment is read straight to its destination and checked there, unless a GPU may be polling
 * that.
 */
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "base/checksum/checksum.h"
#include "base/clock.h"
#include "base/ordered.h"
#include "net-socket/tcp.h"

#define LARGE_BYTES (64 * WEFT_KIB)
/* With its header, this is shorter than the least that Linux takes for a full segment. */
#define TINY_BYTES 480
/* How much to read into the buffer when what follows may be better read in another way. */
#define SHORT_READ_BYTES WEFT_KIB
/* Peeks hold back the ACK of so many segments, which is a sender's least window under BBR. */
#define MAX_PEEKS 4
#define MAX_IDLE_PEEK_NS (50 * WEFT_USEC)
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

static int fail_checksum(struct weft_tcp_ep *ep)
{
	if (!ep->sender)
		weft_tcp_report_bad_checksum(ep);
	return fail(ep, -EBADMSG, "bytes were changed on the way from the peer");
}

static bool may_be_polled(const struct weft_tcp_reader *reader)
{
	return reader->dest.ordered || reader->frame.may_be_ll;
}

/*
 * The next fragment is taken to be like the last. But one tiny fragment behind a larger one says
 * nothing of the next, since a signal follows its put in that way.
 */
static void predict_next(struct weft_tcp_reader *reader, uint32_t len)
{
	uint32_t expected = len <= TINY_BYTES ? reader->last_len : len;

	reader->last_len = len;
	reader->expect_large = expected > LARGE_BYTES;
	reader->expect_tiny = expected <= TINY_BYTES;
}

static int begin_frag(struct weft_tcp_ep *ep)
{
	struct weft_tcp_reader *reader = &ep->reader;
	uint32_t len = reader->frame.len;
	int err = ep->base.upcalls->get_dest(&ep->base, &reader->frame.hdr, len, &reader->dest);

	if (err)
		return fail(ep, err, "a fragment has no buffer");
	predict_next(reader, len);
	if (len <= LARGE_BYTES)
		return 0;
	if (may_be_polled(reader) && len > reader->held_bytes) {
		free(reader->held);
		reader->held = malloc(len);
		reader->held_bytes = reader->held ? len : 0;
	}
	reader->target = may_be_polled(reader) ? reader->held : reader->dest.data;
	reader->got = (uint32_t)WEFT_MIN(len, reader->end - reader->start);
	if (!reader->target)
		return fail(ep, -ENOMEM, "there is no memory for a fragment");
	memcpy(reader->target, reader->buf + reader->start, reader->got);
	reader->start += reader->got;
	return 0;
}

static int begin_frame(struct weft_tcp_ep *ep)
{
	struct weft_tcp_reader *reader = &ep->reader;
	const struct weft_tcp_frame *frame = &reader->frame;

	memcpy(&reader->frame, reader->buf + reader->start, sizeof(*frame));
	reader->start += sizeof(*frame);
	reader->in_frame = true;
	if (frame->checksum != weft_checksum(frame, offsetof(struct weft_tcp_frame, checksum)))
		return fail_checksum(ep);
	/* The kernel might delay its ACK of a keepalive, and a sender is timing that. */
	if (frame->kind == WEFT_TCP_CTRL && !frame->len && !ep->sender)
		reader->ack_due = true;
	if (frame->kind == WEFT_TCP_CTRL && frame->len % WEFT_CTRL_MSG_BYTES == 0 &&
	    frame->len <= WEFT_CTRL_MSG_BATCH * WEFT_CTRL_MSG_BYTES)
		return ep->sender ? handle_ack(ep, frame->delivered) : 0;
	if (frame->kind == WEFT_TCP_BAD_CHECKSUM && ep->sender)
		return fail(ep, -EBADMSG, "bytes were changed on the way to the peer");
	if ((frame->kind == WEFT_TCP_FRAG || frame->kind == WEFT_TCP_FRAG_ACK_NOW) && !ep->sender)
		return begin_frag(ep);
	return fail(ep, -EPROTO, "a frame header is malformed");
}

static int handle_ctrl_msgs(struct weft_tcp_ep *ep, const char *msgs)
{
	for (uint32_t at = 0; at < ep->reader.frame.len; at += WEFT_CTRL_MSG_BYTES) {
		int err = ep->base.upcalls->on_ctrl(&ep->base, msgs + at);

		if (err)
			return fail(ep, err, "a control message makes no sense");
	}
	return 0;
}

static int handle_frag(struct weft_tcp_ep *ep, const char *payload)
{
	struct weft_tcp_reader *reader = &ep->reader;
	const struct weft_tcp_frame *frame = &reader->frame;
	uint32_t delivered = atomic_load_explicit(&ep->base.delivered, memory_order_relaxed);
	int err;

	if (may_be_polled(reader))
		weft_ordered_copy(reader->dest.data, payload, frame->len);
	else if (payload != reader->dest.data)
		memcpy(reader->dest.data, payload, frame->len);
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

static bool has_whole_payload(const struct weft_tcp_reader *reader)
{
	return (reader->target ? reader->got : reader->end - reader->start) >= reader->frame.len;
}

static int finish_frame(struct weft_tcp_ep *ep)
{
	struct weft_tcp_reader *reader = &ep->reader;
	const struct weft_tcp_frame *frame = &reader->frame;
	const char *payload = reader->target ? reader->target : reader->buf + reader->start;

	if (!reader->target)
		reader->start += frame->len;
	reader->target = NULL;
	reader->in_frame = false;
	if (frame->payload_checksum != weft_checksum(payload, frame->len))
		return fail_checksum(ep);
	return frame->kind == WEFT_TCP_CTRL ? handle_ctrl_msgs(ep, payload)
					    : handle_frag(ep, payload);
}

/* Handle every whole frame in the buffer, and move what is left to the buffer's front. */
static int parse(struct weft_tcp_ep *ep)
{
	struct weft_tcp_reader *reader = &ep->reader;

	while (reader->in_frame ? has_whole_payload(reader)
				: reader->end - reader->start >= sizeof(reader->frame)) {
		int err = reader->in_frame ? finish_frame(ep) : begin_frame(ep);

		if (err)
			return err;
	}
	reader->end -= reader->start;
	if (reader->start && reader->end)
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
 * Every second tiny segment would still draw an ACK. The kernel sends it from inside the read that
 * empties the socket, which delays the message. So several tiny frames are read with MSG_PEEK and
 * left in the socket, and one later poll removes them all. That poll usually has time to spare.
 */
static bool should_peek(const struct weft_tcp_reader *reader)
{
	return reader->expect_tiny && !reader->in_frame && !reader->end &&
	       reader->peeks < MAX_PEEKS && reader->peeked <= TINY_BYTES;
}

/* What is left in the socket hides its end, and keeps it readable. So it is not left for long. */
static void handle_idle_peek(struct weft_tcp_reader *reader)
{
	uint64_t now = weft_now();

	if (!reader->idle_since)
		reader->idle_since = now;
	else if (now - reader->idle_since > MAX_IDLE_PEEK_NS)
		reader->peeks = MAX_PEEKS;
}

static int peek(struct weft_tcp_ep *ep)
{
	struct weft_tcp_reader *reader = &ep->reader;
	ssize_t result = recv(ep->fd, reader->buf, SHORT_READ_BYTES, MSG_PEEK);
	int err;

	reader->was_empty = result <= (ssize_t)reader->peeked;
	if (result <= 0)
		return handle_empty_read(ep, result ? errno : 0);
	if (reader->was_empty) {
		handle_idle_peek(reader);
		return handle_empty_read(ep, EAGAIN);
	}
	reader->start = reader->peeked;
	reader->end = reader->peeked = (size_t)result;
	reader->idle_since = 0;
	err = parse(ep);
	/* An acknowledgement that is due takes the kernel's along. */
	reader->peeks = reader->ack_due ? MAX_PEEKS : reader->peeks + 1;
	return err ? err : result == SHORT_READ_BYTES;
}

static int read_and_remove(struct weft_tcp_ep *ep)
{
	struct weft_tcp_reader *reader = &ep->reader;
	size_t direct = reader->target ? reader->frame.len - reader->got : 0;
	size_t buffered = sizeof(reader->buf) - reader->end, seen = reader->peeked, got;
	char discard[SHORT_READ_BYTES];
	ssize_t result;
	int err;

	if (reader->expect_large && (direct || !reader->in_frame))
		buffered = SHORT_READ_BYTES;
	if (direct || seen) {
		struct iovec iov[] = { { discard, seen },
				       { direct ? reader->target + reader->got : NULL, direct },
				       { reader->buf + reader->end, buffered } };

		result = recvmsg(ep->fd, &(struct msghdr){ .msg_iov = iov, .msg_iovlen = 3 }, 0);
	} else {
		result = recv(ep->fd, reader->buf + reader->end, buffered, 0);
	}
	reader->was_empty = result <= (ssize_t)seen;
	if (result <= 0)
		return handle_empty_read(ep, result ? errno : 0);
	reader->peeked = seen - WEFT_MIN((size_t)result, seen);
	reader->peeks = 0;
	got = (size_t)result - WEFT_MIN((size_t)result, seen);
	reader->got += (uint32_t)WEFT_MIN(got, direct);
	reader->end += got - WEFT_MIN(got, direct);
	err = parse(ep);
	if (err)
		return err;
	return got == direct + buffered;
}

int weft_tcp_read(struct weft_tcp_ep *ep)
{
	return should_peek(&ep->reader) ? peek(ep) : read_and_remove(ep);
}
