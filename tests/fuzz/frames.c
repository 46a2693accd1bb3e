/*
 * A peer's byte stream, into a real connection with requests open. The first byte chooses the end,
 * whether it stands in for RDMA, and the form of the input, and the second how the stream is cut.
 * Buffers are exact, so that ASan sees any stray write.
 */
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "net-socket/tcp.h"
#include "tests/fuzz/conn.h"

#define REQUESTS 6
#define MAX_FRAMES ((size_t)32)

struct request {
	struct weft_req *req;
	void *buffer;
	size_t len;
	struct weft_mr *mr;
};

static void drive(struct weft_conn *conn, struct request *request, int tag)
{
	struct weft_recv_args args = {
		1, &request->buffer, &request->len, &tag, (void *const *)&request->mr, tag
	};
	int size;

	if (!request->req && conn->sender)
		weft_conn_send(conn, request->buffer, request->len, tag, request->mr,
			       &request->req);
	else if (!request->req)
		weft_conn_recv(conn, &args, &request->req);
	if (request->req && !weft_req_test(request->req, &size)) {
		require((size_t)size <= request->len);
		request->req = NULL;
	}
}

/*
 * Random bytes seldom make a header that passes. So each 8 bytes can stand for a well-formed one,
 * with fields near the edges, and a control message or payload made of the same bytes. Returns the
 * length.
 */
static size_t make_frames(const uint8_t *data, size_t size, uint8_t *stream)
{
	size_t len = 0;

	for (const uint8_t *in = data; in + 8 <= data + size; in += 8) {
		struct weft_tcp_frame frame = { .kind = WEFT_TCP_CTRL + in[0] % 3, .len = in[1] };
		struct weft_ctrl_msg msg = { .kind = in[2] % 10,
					     .reason = in[3] % 8,
					     .slot = in[4],
					     .tag = in[5] % 2,
					     .capacity = (uint64_t)in[6] << in[7] % 16 };

		frame.delivered = in[1] % 4;
		frame.hdr.imm = (uint32_t)(in[2] % 4) << WEFT_SLOT_BITS | (in[3] % 4u) << 8 |
				(in[4] & 0x39u);
		frame.hdr.tag = msg.tag;
		frame.hdr.offset = in[6] < 128 ? msg.capacity : UINT64_MAX - in[7];
		if (msg.kind >= WEFT_CTRL_EP_ADDR && msg.kind <= WEFT_CTRL_REGRANT) {
			msg.lane = in[3] % 36;
			msg.epoch = in[4] % 4;
			msg.count = in[5] % 4;
			msg.switch_number = in[6] % 4;
			msg.rail = in[7] % 2;
		}
		if (frame.kind == WEFT_TCP_CTRL)
			frame.len = sizeof(msg);
		memcpy(stream + len + sizeof(frame), &msg, sizeof(msg));
		weft_tcp_frame_seal(&frame, stream + len + sizeof(frame));
		memcpy(stream + len, &frame, sizeof(frame));
		len += sizeof(frame) + frame.len;
	}
	return len;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const size_t lens[REQUESTS] = { 0, 8, 100, 1000, 3, WEFT_MAX_EAGER_BYTES + 1 };
	static uint8_t stream[2 + MAX_FRAMES * (sizeof(struct weft_tcp_frame) + UINT8_MAX)];
	struct request requests[REQUESTS] = { 0 };
	struct weft_conn *conn;
	int peer;

	if (size < 2)
		return 0;
	if (data[0] & 2) {
		memcpy(stream, data, 2);
		size = 2 + make_frames(data + 2, WEFT_MIN(size - 2, 8 * MAX_FRAMES), stream + 2);
		data = stream;
	}
	require(!weft_conn_create(&device, data[0] & 1, &conn));
	peer = establish(conn, data[0] & 4);
	for (int i = 0; i < REQUESTS; i++) {
		struct weft_range range = { calloc(1, lens[i] + !lens[i]), lens[i],
					    .dmabuf_fd = -1 };

		requests[i] = (struct request){ NULL, range.data, lens[i], NULL };
		require(!weft_mr_register(conn, &range, &requests[i].mr));
	}
	for (size_t at = 2, step = 1 + 4 * (size_t)data[1];
	     at < size + step && conn->state != WEFT_CONN_ENDED; at += step) {
		for (int i = 0; i < REQUESTS; i++)
			drive(conn, &requests[i], i % 2);
		if (at < size)
			send(peer, data + at, WEFT_MIN(step, size - at), MSG_NOSIGNAL);
		discard_replies(peer);
	}
	weft_conn_destroy(conn);
	close(peer);
	for (int i = 0; i < REQUESTS; i++) {
		weft_mr_deregister(requests[i].mr);
		free(requests[i].buffer);
	}
	return 0;
}
