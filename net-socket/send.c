/* The queue of frames that wait to be sent, and writing them to the socket. */
#include <string.h>
#include <sys/socket.h>

#include "base/checksum/checksum.h"
#include "base/ordered.h"
#include "net-socket/tcp.h"

#define FRAMES_PER_CALL 64
/* A call takes no more frames after so many bytes, so that the kernel finds them in the cache. */
#define BYTES_PER_CALL (256 * WEFT_KIB)

void weft_tcp_frame_seal(struct weft_tcp_frame *frame, const void *payload)
{
	frame->may_be_ll = weft_may_be_ll(payload, frame->len);
	frame->payload_checksum = weft_checksum(payload, frame->len);
	frame->checksum = weft_checksum(frame, offsetof(struct weft_tcp_frame, checksum));
}

static void enqueue_frame(struct weft_tcp_writer *writer, struct weft_tcp_frame frame,
			  const void *payload)
{
	uint32_t head = atomic_load_explicit(&writer->head, memory_order_relaxed);

	writer->queue[head & writer->mask] = (struct weft_tcp_queued){ frame, payload };
	atomic_store_explicit(&writer->head, head + 1, memory_order_release);
}

/* The queue cannot be full: it exceeds the depth, and a delivered fragment has left it. */
void weft_tcp_queue_frag(struct weft_tcp_ep *ep, const struct weft_frag *frag)
{
	struct weft_tcp_frame frame = { .len = frag->len, .hdr = frag->hdr };

	frame.kind = frag->ack_now ? WEFT_TCP_FRAG_ACK_NOW : WEFT_TCP_FRAG;
	enqueue_frame(&ep->writer, frame, frag->data);
}

int weft_tcp_queue_ctrl(struct weft_tcp_ep *ep, const void *msgs, unsigned count)
{
	struct weft_tcp_frame frame = { .kind = WEFT_TCP_CTRL, .len = count * WEFT_CTRL_MSG_BYTES };
	struct weft_tcp_writer *writer = &ep->writer;
	char *copy = writer->ctrl_buf + writer->ctrl_bytes;

	if (writer->err)
		return writer->err;
	if (writer->ctrl_frames == WEFT_TCP_CTRL_FRAMES ||
	    frame.len > sizeof(writer->ctrl_buf) - writer->ctrl_bytes)
		return -EAGAIN;
	if (count)
		memcpy(copy, msgs, frame.len);
	writer->ctrl_frames++;
	writer->ctrl_bytes += frame.len;
	if (!ep->sender)
		frame.delivered = atomic_load_explicit(&ep->base.delivered, memory_order_relaxed);
	ep->reader.ack_due = false;
	enqueue_frame(writer, frame, copy);
	return 0;
}

void weft_tcp_report_bad_checksum(struct weft_tcp_ep *ep)
{
	if (weft_tcp_has_frames(ep))
		return;
	enqueue_frame(&ep->writer, (struct weft_tcp_frame){ .kind = WEFT_TCP_BAD_CHECKSUM }, NULL);
	weft_tcp_write(ep);
}

/* Fill in an iovec, less the *skip bytes that were already written. Returns how many it used. */
static size_t add_iov(struct iovec *iov, const void *data, size_t len, size_t *skip)
{
	size_t skipped = WEFT_MIN(*skip, len);

	*skip -= skipped;
	if (skipped == len)
		return 0;
	*iov = (struct iovec){ (char *)data + skipped, len - skipped };
	return 1;
}

/* Remove from the queue the frames that the kernel has now taken whole. */
static void dequeue_written(struct weft_tcp_ep *ep, uint32_t tail, size_t bytes)
{
	uint32_t launched = atomic_load_explicit(&ep->base.launched, memory_order_relaxed);
	struct weft_tcp_writer *writer = &ep->writer;

	for (writer->written += bytes; writer->written; tail++) {
		const struct weft_tcp_frame *frame = &writer->queue[tail & writer->mask].frame;

		if (writer->written < sizeof(*frame) + frame->len)
			break;
		writer->written -= sizeof(*frame) + frame->len;
		if (frame->kind != WEFT_TCP_CTRL) {
			launched++;
			continue;
		}
		writer->ctrl_frames--;
		if (!writer->ctrl_frames)
			writer->ctrl_bytes = 0;
	}
	atomic_store_explicit(&ep->base.launched, launched, memory_order_relaxed);
	atomic_store_explicit(&writer->tail, tail, memory_order_relaxed);
}

void weft_tcp_write(struct weft_tcp_ep *ep)
{
	struct weft_tcp_writer *writer = &ep->writer;
	uint32_t tail = atomic_load_explicit(&writer->tail, memory_order_relaxed);
	uint32_t count = atomic_load_explicit(&writer->head, memory_order_acquire) - tail;
	struct iovec iov[2 * FRAMES_PER_CALL];
	struct msghdr message = { .msg_iov = iov };
	size_t skip = writer->written, bytes = 0;
	ssize_t sent;

	if (!count || writer->err)
		return;
	writer->batched = 0;
	for (uint32_t i = 0; i < WEFT_MIN(count, FRAMES_PER_CALL) && bytes < BYTES_PER_CALL; i++) {
		struct weft_tcp_queued *next = &writer->queue[(tail + i) & writer->mask];

		if (tail + i == writer->sealed) {
			weft_tcp_frame_seal(&next->frame, next->payload);
			writer->sealed++;
		}
		bytes += next->frame.len - WEFT_MIN(skip, next->frame.len);
		message.msg_iovlen +=
			add_iov(iov + message.msg_iovlen, &next->frame, sizeof(next->frame), &skip);
		message.msg_iovlen +=
			add_iov(iov + message.msg_iovlen, next->payload, next->frame.len, &skip);
	}
	sent = sendmsg(ep->fd, &message, MSG_NOSIGNAL);
	if (sent >= 0)
		dequeue_written(ep, tail, (size_t)sent);
	else if (errno != EAGAIN && errno != EINTR)
		writer->err = -errno;
}
