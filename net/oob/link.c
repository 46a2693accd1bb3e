#include "net/oob/link.h"

#include <stdlib.h>
#include <sys/socket.h>

#include "base/checksum/checksum.h"

static uint32_t checksum_of(const struct weft_oob_frame *frame)
{
	return weft_checksum(frame, offsetof(struct weft_oob_frame, checksum));
}

void weft_oob_link_begin(struct weft_oob_link *link, struct weft_oob_frame frame, const void *bytes)
{
	frame.msg_checksum = weft_checksum(bytes, frame.len);
	frame.checksum = checksum_of(&frame);
	link->out = frame;
	link->out_bytes = bytes;
	link->unwritten = sizeof(frame) + frame.len;
	link->last_serial = WEFT_MAX(link->last_serial, frame.serial);
	link->ack_due = false;
}

int weft_oob_link_write(struct weft_oob_link *link)
{
	size_t of_bytes = WEFT_MIN(link->unwritten, link->out.len);
	size_t of_header = link->unwritten - of_bytes;
	struct iovec iov[] = {
		{ (char *)(&link->out + 1) - of_header, of_header },
		{ of_bytes ? (char *)link->out_bytes + (link->out.len - of_bytes) : NULL,
		  of_bytes },
	};
	ssize_t sent = sendmsg(link->fd, &(struct msghdr){ .msg_iov = iov, .msg_iovlen = 2 },
			       MSG_NOSIGNAL);

	if (sent < 0)
		return -errno;
	link->unwritten -= (size_t)sent;
	return link->unwritten ? -EAGAIN : 0;
}

/* Returns 0 once all of the wanted bytes have come. */
static int receive(struct weft_oob_link *link, char *to, size_t wanted)
{
	ssize_t got = recv(link->fd, to, wanted, 0);

	if (got <= 0)
		return got ? -errno : -ECONNRESET;
	link->received += (size_t)got;
	return (size_t)got == wanted ? 0 : -EAGAIN;
}

static int read_header(struct weft_oob_link *link)
{
	const struct weft_oob_frame *frame = &link->in;
	int err =
		receive(link, (char *)&link->in + link->received, sizeof(*frame) - link->received);

	if (err)
		return err;
	if (frame->checksum != checksum_of(frame))
		return -EBADMSG;
	if (frame->zero || frame->len > WEFT_OOB_MAX_BYTES || !frame->serial != !frame->len)
		return -EPROTO;
	link->in_bytes = frame->len ? malloc(frame->len) : NULL;
	return frame->len && !link->in_bytes ? -ENOMEM : 0;
}

int weft_oob_link_read(struct weft_oob_link *link, void **bytes)
{
	int err = link->received < sizeof(link->in) ? read_header(link) : 0;

	if (!err && link->in.len) {
		size_t done = link->received - sizeof(link->in);

		err = receive(link, link->in_bytes + done, link->in.len - done);
	}
	if (err)
		return err;
	if (link->in.msg_checksum != weft_checksum(link->in_bytes, link->in.len))
		return -EBADMSG;
	*bytes = link->in_bytes;
	link->in_bytes = NULL;
	link->received = 0;
	return 0;
}
