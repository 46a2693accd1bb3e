/* Frames on their way into a socket. */
#include <string.h>
#include <sys/socket.h>

#include "net-socket/tcp.h"

#define FRAMES_PER_CALL 16

static void queue(struct weft_tcp_writer *writer, struct weft_tcp_frame frame, const void *payload)
{
	uint32_t head = atomic_load_explicit(&writer->head, memory_order_relaxed);

	writer->queue[head & writer->mask] = (struct weft_tcp_queued){ frame, payload };
	atomic_store_explicit(&writer->head, head + 1, memory_order_release);
}

/* There is always room: a piece is delivered only after it has left the queue. */
void weft_tcp_queue_piece(struct weft_tcp_lane *tcp, const struct weft_frag *piece)
{
	struct weft_tcp_frame frame = { .len = piece->len, .label = piece->hdr };

	frame.kind = piece->ack_now ? WEFT_TCP_AWAITED_PIECE : WEFT_TCP_PIECE;
	queue(&tcp->writer, frame, piece->data);
}

int weft_tcp_queue_notes(struct weft_tcp_lane *tcp, const void *notes, unsigned count)
{
	struct weft_tcp_frame frame = { .kind = WEFT_TCP_NOTES,
					.len = count * WEFT_CTRL_MSG_BYTES };
	struct weft_tcp_writer *writer = &tcp->writer;
	char *copy = writer->notes + writer->note_bytes;

	if (writer->err)
		return writer->err;
	if (writer->note_frames == WEFT_TCP_NOTE_FRAMES ||
	    frame.len > sizeof(writer->notes) - writer->note_bytes)
		return -EAGAIN;
	if (count)
		memcpy(copy, notes, frame.len);
	writer->note_frames++;
	writer->note_bytes += frame.len;
	if (!tcp->sender)
		frame.landed = atomic_load_explicit(&tcp->lane.delivered, memory_order_relaxed);
	tcp->reader.ack_due = false;
	queue(writer, frame, copy);
	return 0;
}

static size_t add_part(struct iovec *iov, const void *data, size_t len, size_t *skip)
{
	size_t skipped = WEFT_MIN(*skip, len);

	*skip -= skipped;
	if (skipped == len)
		return 0;
	*iov = (struct iovec){ (char *)data + skipped, len - skipped };
	return 1;
}

static void consume(struct weft_tcp_lane *tcp, uint32_t tail, size_t bytes)
{
	uint32_t launched = atomic_load_explicit(&tcp->lane.launched, memory_order_relaxed);
	struct weft_tcp_writer *writer = &tcp->writer;

	for (writer->written += bytes; writer->written; tail++) {
		const struct weft_tcp_frame *frame = &writer->queue[tail & writer->mask].frame;

		if (writer->written < sizeof(*frame) + frame->len)
			break;
		writer->written -= sizeof(*frame) + frame->len;
		if (frame->kind != WEFT_TCP_NOTES)
			launched++;
		else if (!--writer->note_frames)
			writer->note_bytes = 0;
	}
	atomic_store_explicit(&tcp->lane.launched, launched, memory_order_relaxed);
	atomic_store_explicit(&writer->tail, tail, memory_order_relaxed);
}

void weft_tcp_write(struct weft_tcp_lane *tcp)
{
	struct weft_tcp_writer *writer = &tcp->writer;
	uint32_t tail = atomic_load_explicit(&writer->tail, memory_order_relaxed);
	uint32_t count = atomic_load_explicit(&writer->head, memory_order_acquire) - tail;
	struct iovec iov[2 * FRAMES_PER_CALL];
	struct msghdr message = { .msg_iov = iov };
	size_t skip = writer->written;
	ssize_t sent;

	if (!count || writer->err)
		return;
	for (uint32_t i = 0; i < WEFT_MIN(count, FRAMES_PER_CALL); i++) {
		const struct weft_tcp_queued *next = &writer->queue[(tail + i) & writer->mask];

		message.msg_iovlen += add_part(iov + message.msg_iovlen, &next->frame,
					       sizeof(next->frame), &skip);
		message.msg_iovlen +=
			add_part(iov + message.msg_iovlen, next->payload, next->frame.len, &skip);
	}
	sent = sendmsg(tcp->fd, &message, MSG_NOSIGNAL);
	if (sent >= 0)
		consume(tcp, tail, (size_t)sent);
	else if (errno != EAGAIN && errno != EINTR)
		writer->err = -errno;
}
