/*
 * Frames on their way out of a socket, which may cut them anywhere.
 *
 * Small frames are read in batches into the stage and copied from there. The rest of a large
 * piece is read straight into place, unless a GPU is polling that place.
 */
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/ordered.h"
#include "net-socket/tcp.h"

#define LARGE_BYTES (64 * WEFT_KIB)
#define TINY_BYTES 480 /* with its header, under the least that Linux takes for a full segment */
#define GLANCE_BYTES WEFT_KIB /* read when what follows may be better read another way */
#define REDELAY_NS (10 * WEFT_MSEC)

static int fail(struct weft_tcp_lane *tcp, int err, const char *why)
{
	snprintf(tcp->lane.why, sizeof(tcp->lane.why), "%s", why);
	return err;
}

static int take_ack(struct weft_tcp_lane *tcp, uint32_t landed)
{
	uint32_t before = atomic_load_explicit(&tcp->lane.delivered, memory_order_relaxed);
	uint32_t launched = atomic_load_explicit(&tcp->lane.launched, memory_order_relaxed);

	if (landed - before > launched - before)
		return fail(tcp, -EPROTO, "it acknowledged pieces that were never sent");
	atomic_store_explicit(&tcp->lane.delivered, landed, memory_order_release);
	return 0;
}

static int begin_frame(struct weft_tcp_lane *tcp)
{
	struct weft_tcp_reader *reader = &tcp->reader;
	const struct weft_tcp_frame *frame = &reader->frame;
	bool piece;
	int err;

	memcpy(&reader->frame, reader->stage + reader->start, sizeof(*frame));
	piece = frame->kind == WEFT_TCP_PIECE || frame->kind == WEFT_TCP_AWAITED_PIECE;
	reader->start += sizeof(*frame);
	reader->in_frame = true;
	reader->got = 0;
	if (frame->kind == WEFT_TCP_NOTES && !frame->zero && frame->len % WEFT_CTRL_MSG_BYTES == 0)
		return tcp->sender ? take_ack(tcp, frame->landed) : 0;
	if (!piece || frame->zero || tcp->sender)
		return fail(tcp, -EPROTO, "a frame header is malformed");
	reader->expect_large = frame->len > LARGE_BYTES;
	reader->expect_tiny = frame->len <= TINY_BYTES;
	err = tcp->lane.upcalls->get_dest(&tcp->lane, &frame->label, frame->len, &reader->spot);
	return err ? fail(tcp, err, "a piece has no place") : 0;
}

static int take_notes(struct weft_tcp_lane *tcp)
{
	struct weft_tcp_reader *reader = &tcp->reader;

	while (reader->got < reader->frame.len &&
	       reader->end - reader->start >= WEFT_CTRL_MSG_BYTES) {
		int err = tcp->lane.upcalls->on_ctrl(&tcp->lane, reader->stage + reader->start);

		if (err)
			return fail(tcp, err, "a note makes no sense");
		reader->start += WEFT_CTRL_MSG_BYTES;
		reader->got += WEFT_CTRL_MSG_BYTES;
	}
	return 0;
}

static int take_payload(struct weft_tcp_lane *tcp)
{
	struct weft_tcp_reader *reader = &tcp->reader;
	const struct weft_tcp_frame *frame = &reader->frame;
	size_t left = frame->len - reader->got, len = WEFT_MIN(left, reader->end - reader->start);
	uint32_t landed = atomic_load_explicit(&tcp->lane.delivered, memory_order_relaxed);
	int err;

	if (reader->spot.ordered && len < left)
		len -= len % WEFT_ORDERED_UNIT;
	if (len && reader->spot.ordered)
		weft_ordered_copy(reader->spot.data + reader->got, reader->stage + reader->start,
				  len);
	else if (len)
		memcpy(reader->spot.data + reader->got, reader->stage + reader->start, len);
	reader->start += len;
	reader->got += (uint32_t)len;
	if (len < left)
		return 0;
	err = tcp->lane.upcalls->on_frag(&tcp->lane, &frame->label, frame->len);
	if (err)
		return fail(tcp, err, "a piece does not fit its message");
	atomic_store_explicit(&tcp->lane.delivered, landed + 1, memory_order_relaxed);
	*(frame->kind == WEFT_TCP_AWAITED_PIECE ? &reader->ack_due : &reader->drew_acks) = true;
	return 0;
}

/* Use up the stage, but for less than a header, a note or a word, which moves to its front. */
static int parse(struct weft_tcp_lane *tcp)
{
	struct weft_tcp_reader *reader = &tcp->reader;
	int err = 0;

	while (reader->in_frame || reader->end - reader->start >= sizeof(reader->frame)) {
		if (!reader->in_frame)
			err = begin_frame(tcp);
		if (!err)
			err = reader->frame.kind == WEFT_TCP_NOTES ? take_notes(tcp)
								   : take_payload(tcp);
		if (err)
			return err;
		if (reader->got < reader->frame.len)
			break;
		reader->in_frame = false;
	}
	reader->end -= reader->start;
	if (reader->end)
		memmove(reader->stage, reader->stage + reader->start, reader->end);
	reader->start = 0;
	return 0;
}

/*
 * Data flows one way, so Linux would answer each small message with a bare ACK, which costs about
 * as much as the message. Clearing TCP_QUICKACK holds only until a delayed ACK falls due, some
 * 40 ms later, so it is renewed, at a moment when there is nothing to read.
 */
static void delay_acks(struct weft_tcp_lane *tcp)
{
	uint64_t now = weft_now();
	const int off = 0;

	tcp->reader.drew_acks = false;
	if (now - tcp->reader.delayed_at < REDELAY_NS)
		return;
	tcp->reader.delayed_at = now;
	setsockopt(tcp->fd, IPPROTO_TCP, TCP_QUICKACK, &off, sizeof(off));
}

static int found_nothing(struct weft_tcp_lane *tcp, int err)
{
	if (err == EAGAIN || err == EINTR) {
		if (tcp->reader.drew_acks)
			delay_acks(tcp);
		return 0;
	}
	if (!err)
		err = -tcp->writer.err; /* a write may have consumed the socket's error */
	if (err)
		return fail(tcp, err == EFAULT ? -EFAULT : -ECONNRESET, strerror(err));
	if (tcp->reader.in_frame || tcp->reader.end)
		return fail(tcp, -ECONNRESET, "its socket closed in the middle of a message");
	return fail(tcp, -ESHUTDOWN, "its socket closed");
}

/*
 * Every second tiny segment still draws an ACK, sent from inside the read that empties the socket,
 * and so ahead of the message. A peek leaves that to the next poll, which usually has time to
 * spare.
 */
static bool should_peek(const struct weft_tcp_reader *reader)
{
	return reader->expect_tiny && reader->was_empty && !reader->in_frame && !reader->peeked;
}

int weft_tcp_read(struct weft_tcp_lane *tcp)
{
	struct weft_tcp_reader *reader = &tcp->reader;
	bool in_piece = reader->in_frame && reader->frame.kind != WEFT_TCP_NOTES;
	size_t direct = in_piece && !reader->spot.ordered ? reader->frame.len - reader->got : 0;
	size_t staged = sizeof(reader->stage) - reader->end, seen = reader->peeked, got;
	bool peek = should_peek(reader);
	char discard[GLANCE_BYTES];
	ssize_t result;
	int err;

	if (peek || (reader->expect_large && !reader->spot.ordered))
		staged = GLANCE_BYTES;
	if (direct || seen) {
		struct iovec iov[] = { { discard, seen },
				       { direct ? reader->spot.data + reader->got : NULL, direct },
				       { reader->stage + reader->end, staged } };

		result = recvmsg(tcp->fd, &(struct msghdr){ .msg_iov = iov, .msg_iovlen = 3 }, 0);
	} else {
		result = recv(tcp->fd, reader->stage + reader->end, staged, peek ? MSG_PEEK : 0);
	}
	reader->was_empty = result <= (ssize_t)seen;
	if (result <= 0)
		return found_nothing(tcp, result ? errno : 0);
	reader->peeked = peek ? (size_t)result : seen - WEFT_MIN((size_t)result, seen);
	got = (size_t)result - WEFT_MIN((size_t)result, seen);
	reader->got += (uint32_t)WEFT_MIN(got, direct);
	reader->end += got - WEFT_MIN(got, direct);
	err = parse(tcp);
	return err ? err : got == direct + staged;
}
