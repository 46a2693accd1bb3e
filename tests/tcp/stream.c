/* The TCP byte stream when it is cut at any byte, corrupted, or held up. */
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/checksum/checksum.h"
#include "net-socket/tcp.h"
#include "tests/support/counters.h"
#include "tests/support/raw.h"

#define ALL SIZE_MAX

/* The test plays the network: bytes cross only when it moves them. */
struct relay {
	struct pair pair;
	int near, far;             /* The sockets to the sender and to the receiver. */
	int listener;              /* The sender dials it. */
	char handle[HANDLE_BYTES]; /* The receiver's own handle. */
};

/* Forward what has arrived, up to `limit` bytes. Returns how many there were. */
static size_t move(int from, int to, size_t limit)
{
	char bytes[4096];
	ssize_t got = recv(from, bytes, WEFT_MIN(limit, sizeof(bytes)), MSG_DONTWAIT);

	if (got <= 0)
		return 0;
	/* After a wrong checksum the far end closes its socket. */
	MUST(send(to, bytes, (size_t)got, MSG_NOSIGNAL) == got || errno == EPIPE ||
	     errno == ECONNRESET);
	return (size_t)got;
}

static void move_exactly(int from, int to, size_t len)
{
	UNTIL(!len)
		len -= move(from, to, len);
}

/*
 * Forward the sender's frames up to its next fragment. It may ask for acknowledgements or send a
 * keepalive at any time, so a test must call this before it counts the bytes of a fragment.
 */
static void move_up_to_fragment(const struct relay *relay)
{
	struct weft_tcp_frame frame;

	for (;;) {
		UNTIL(recv(relay->near, &frame, sizeof(frame), MSG_PEEK | MSG_DONTWAIT) ==
		      sizeof(frame))
			;
		if (frame.kind != WEFT_TCP_CTRL)
			return;
		move_exactly(relay->near, relay->far, sizeof(frame) + frame.len);
	}
}

static void move_both_ways(const struct relay *relay)
{
	move(relay->near, relay->far, ALL);
	move(relay->far, relay->near, ALL);
}

/*
 * Relay the handshake, at most `step` bytes at a time. Returns the sending end, whose claim has yet
 * to cross.
 */
static void *relay_connect(struct relay *relay, struct net *net, void **listen_comm, size_t step)
{
	char handle[HANDLE_BYTES];
	void *send_comm;

	MUST(net_listen(net, 0, handle, listen_comm) == OK);
	memcpy(relay->handle, handle, sizeof(handle));
	relay->far = raw_dial(handle);
	relay->listener = raw_redirect(handle);
	MUST(net_connect(net, 0, handle, &send_comm) == OK);
	relay->near = accept(relay->listener, NULL, NULL);
	UNTIL(send_comm) {
		move(relay->near, relay->far, step);
		move(relay->far, relay->near, step);
		usleep(200); /* The service thread gets time to read each step by itself. */
		MUST(net_connect(net, 0, handle, &send_comm) == OK);
	}
	return send_comm;
}

static void relay_open_with(struct relay *relay, size_t bytes, size_t handshake_step)
{
	void *listen_comm, *send_comm, *recv_comm = NULL;
	struct net *net;

	setenv("WEFT_TCP_THREADS", "0", 0);
	net = newest_net();
	send_comm = relay_connect(relay, net, &listen_comm, handshake_step);
	UNTIL(recv_comm) {
		move(relay->near, relay->far, handshake_step);
		MUST(net_accept(net, listen_comm, &recv_comm) == OK);
	}
	MUST(net_close(net, CLOSE_LISTEN, listen_comm) == OK);
	end_init(&relay->pair.tx, net, send_comm, true, bytes);
	end_init(&relay->pair.rx, net, recv_comm, false, bytes);
}

static void relay_open(struct relay *relay, size_t bytes)
{
	relay_open_with(relay, bytes, ALL);
}

/* The sender then dials the relay again, is refused, and goes to the receiver's own listener. */
static void cut(struct relay *relay)
{
	close(relay->listener);
	close(relay->near);
	close(relay->far);
	relay->listener = relay->near = relay->far = -1;
}

/* A process that exits waits for its last acknowledgements, which a relay would hold up. */
static void relay_close(struct relay *relay)
{
	pair_close(&relay->pair);
	cut(relay);
}

static bool holds_only_whole_words(const char *data, const char *expected, size_t len)
{
	size_t at = 0;

	while (at + 8 <= len && !memcmp(data + at, expected + at, 8))
		at += 8;
	return all_bytes_are(data + at, len - at, 0);
}

/*
 * Transfer one message. At most `first` of the sender's bytes cross in the first step, and at most
 * `step` bytes cross each way in every other step. `polled` marks the receive as one that a GPU
 * polls.
 */
static void cut_transfer(struct relay *relay, size_t len, size_t first, size_t step, bool polled)
{
	struct pair *pair = &relay->pair;
	void *data = pair->rx.memory, *recv, *send = NULL;
	bool started = false;
	int tag = 0, size = -1;

	memset(data, 0, len);
	pattern_fill(pair->tx.memory, len, len + first);
	MUST(net_irecv(pair->rx.net, pair->rx.comm, 1, &data, &pair->rx.bytes, &tag,
		       &pair->rx.mhandle, polled, &recv) == OK);
	UNTIL(started && !send && !recv) {
		size_t moved;

		/* Yielding after each byte would take minutes on a busy machine. */
		do {
			if (!started) {
				send = try_send(&pair->tx, 0, len, 0);
				started = send != NULL;
			}
			moved = move(relay->near, relay->far, first);
			if (moved)
				first = step;
			moved += move(relay->far, relay->near, step);
			if (send && is_done(&pair->tx, send, NULL))
				send = NULL;
			if (recv && is_done(&pair->rx, recv, &size))
				recv = NULL;
			MUST(!recv || !polled || len > KIB ||
			     holds_only_whole_words(data, pair->tx.memory, len));
		} while (moved && (!started || send || recv));
	}
	MUST(size == (int)len && !memcmp(data, pair->tx.memory, len));
}

/* The listener allows a handshake five seconds, which a busy machine can take over its bytes. */
Test(deadline_stream, carries_a_handshake_that_comes_byte_by_byte)
{
	struct relay relay;

	relay_open_with(&relay, 4096, 1);
	cut_transfer(&relay, 256, ALL, ALL, false);
	relay_close(&relay);
}

Test(stream, is_reassembled_when_it_comes_byte_by_byte)
{
	static const size_t sizes[] = { 0, 1, 8, 300, 5000, 64 * KIB + 9, 24 };
	struct relay relay;

	relay_open(&relay, 128 * KIB);
	for (size_t i = 0; i < 2 * WEFT_ARRAY_SIZE(sizes); i++)
		cut_transfer(&relay, sizes[i / 2], 1, 1, i % 2);
	relay_close(&relay);
}

Test(stream, is_reassembled_when_cut_once_at_any_byte)
{
	struct relay relay;

	relay_open(&relay, 4096);
	for (size_t cut = 1; cut < 300; cut++) {
		cut_transfer(&relay, 256, cut, ALL, false);
		cut_transfer(&relay, 256, cut, ALL, true);
	}
	relay_close(&relay);
}

/* Fill the buffer with lines of LL128, or of LL, whose flag is 5. */
static void fill_with_lines(char *data, size_t len, bool ll128)
{
	pattern_fill(data, len, len);
	for (size_t at = ll128 ? 120 : 4; at < len; at += ll128 ? 128 : 8)
		memcpy(data + at, &(uint64_t){ 5 }, ll128 ? 8 : 4);
}

/*
 * Send the buffer, with a bit flipped at an offset in the stream, to a receive that is not marked
 * as polled. If `watched`, the receiver's buffer must never show a wrong byte.
 */
static void transfer_with_flip(size_t len, size_t flipped, bool watched, bool ll128)
{
	struct relay relay;
	struct pair *pair = &relay.pair;
	uint64_t before;
	void *recv, *send;
	char byte;

	relay_open(&relay, 256 * KIB);
	capture_clear();
	before = corruptions_on(SELF, "lo");
	pattern_fill(pair->tx.memory, len, len);
	if (watched)
		fill_with_lines(pair->tx.memory, len, ll128);
	recv = start_recv(&pair->rx, 0, 256 * KIB, 0);
	UNTIL((send = try_send(&pair->tx, 0, len, 0)))
		move_both_ways(&relay);
	move_up_to_fragment(&relay);
	for (size_t left = flipped; left; left -= move(relay.near, relay.far, left))
		MUST(!is_done(&pair->rx, recv, NULL) &&
		     (len <= 64 * KIB || !is_done(&pair->tx, send, NULL)));
	MUST(read(relay.near, &byte, 1) == 1);
	raw_send(relay.far, &(char){ (char)(byte ^ 4) }, 1);
	UNTIL(corruptions_on(SELF, "lo") > before) {
		move(relay.near, relay.far, ALL);
		MUST(!is_done(&pair->rx, recv, NULL));
	}
	MUST(!watched || all_bytes_are(pair->rx.memory, len, 0));
	/* This takes the connection's lock, which orders that read before the retransmission. */
	MUST(!is_done(&pair->rx, recv, NULL));
	/* The receiver's report is not forwarded, since the sender would count the fault again. */
	cut(&relay);
	MUST(finish(pair, send, recv, NULL) == (int)len &&
	     !memcmp(pair->rx.memory, pair->tx.memory, len));
	relay_close(&relay);
	cr_assert_eq(corruptions_on(SELF, "lo"), before + 1);
}

Test(stream, with_a_wrong_bit_in_a_header_or_a_payload_is_sent_again)
{
	for (size_t at = 0; at < sizeof(struct weft_tcp_frame) + 100; at += at < 32 ? 3 : 33)
		transfer_with_flip(100, at, false, false);
	transfer_with_flip(70 * KIB, 69 * KIB, false, false);
}

Test(stream, shows_a_gpu_no_unchecked_byte_though_the_receive_is_not_marked)
{
	for (int ll128 = 0; ll128 < 2; ll128++) {
		transfer_with_flip(4 * KIB, 4 * KIB, true, ll128);
		transfer_with_flip(70 * KIB, 69 * KIB, true, ll128);
	}
}

Test(stream, keeps_a_message_that_was_half_read_before_its_receive_was_posted)
{
	struct relay relay;
	struct pair *pair = &relay.pair;
	void *other, *recv;

	relay_open(&relay, 8192);
	other = start_recv(&pair->rx, 4096, 8, 1);
	finish(pair, start_send(&pair->tx, 0, 1000, 0, 1), NULL, NULL);
	move_up_to_fragment(&relay);
	move_exactly(relay.near, relay.far, 500);
	MUST(!is_done(&pair->rx, other, NULL));
	recv = start_recv(&pair->rx, 0, 4096, 0);
	move_exactly(relay.near, relay.far, sizeof(struct weft_tcp_frame) + 1000 - 500);
	MUST(finish(pair, NULL, recv, NULL) == 1000 && pattern_holds(pair->rx.memory, 1000, 1));
	relay_close(&relay);
}

Test(stream, that_loses_the_claim_gets_it_again_whether_or_not_the_sender_has_closed)
{
	for (int closed = 0; closed < 2; closed++) {
		void *listen_comm, *recv_comm = NULL;
		struct net *net = newest_net();
		struct relay relay;
		void *send_comm = relay_connect(&relay, net, &listen_comm, ALL);

		MUST(!closed || net_close(net, CLOSE_SEND, send_comm) == OK);
		cut(&relay);
		UNTIL(recv_comm)
			MUST(net_accept(net, listen_comm, &recv_comm) == OK);
		MUST(closed || net_close(net, CLOSE_SEND, send_comm) == OK);
		MUST(net_close(net, CLOSE_RECV, recv_comm) == OK);
		MUST(net_close(net, CLOSE_LISTEN, listen_comm) == OK);
	}
}

Test(stream, that_is_cut_at_any_byte_resumes_with_the_whole_message_once)
{
	const size_t frame_bytes = sizeof(struct weft_tcp_frame) + 100;

	for (size_t at = 0; at <= frame_bytes; at += at < 40 ? 4 : 23) {
		struct relay relay;
		struct pair *pair = &relay.pair;
		void *recv;

		relay_open(&relay, 8192);
		capture_clear();
		recv = start_recv(&pair->rx, 0, 4096, 0);
		finish(pair, start_send(&pair->tx, 0, 100, 0, 1), NULL, NULL);
		memset(pair->tx.memory, 0xee, 100);
		move_up_to_fragment(&relay);
		move_exactly(relay.near, relay.far, at);
		MUST(at == frame_bytes || !is_done(&pair->rx, recv, NULL));
		cut(&relay);
		MUST(finish(pair, NULL, recv, NULL) == 100 &&
		     pattern_holds(pair->rx.memory, 100, 1));
		transfer(pair, 200, 2);
		COUNTERS_AWAIT(capture_count(WEFT_WARN, "") &&
			       counters_of(SELF, NEWEST_SENDER).routes[WEFT_ON_ITS_PATH]);
		MUST(counters_of(SELF, NEWEST_SENDER).failovers == 1);
		MUST(capture_count(WEFT_WARN, "") == 1);
		relay_close(&relay);
	}
}

/* Start a send that needs a credit, and relay in both directions until it has one. */
static void *start_rendezvous_send(struct relay *relay)
{
	void *send;

	UNTIL((send = try_send(&relay->pair.tx, 0, 100 * KIB, 0)))
		move_both_ways(relay);
	return send;
}

/* Relay the data but no acknowledgement, so that the receive is done and the send is not. */
static void deliver_unacknowledged(struct relay *relay, void *send, void *recv)
{
	UNTIL(is_done(&relay->pair.rx, recv, NULL)) {
		move(relay->near, relay->far, ALL);
		MUST(!is_done(&relay->pair.tx, send, NULL));
	}
}

Test(stream, a_delivered_send_succeeds_though_the_receivers_ack_and_bye_are_lost)
{
	struct pollfd hangup = { .events = POLLRDHUP };
	struct relay relay;
	struct pair *pair = &relay.pair;
	void *recv, *send;

	relay_open(&relay, 128 * KIB);
	recv = start_recv(&pair->rx, 0, 128 * KIB, 0);
	send = start_rendezvous_send(&relay);
	deliver_unacknowledged(&relay, send, recv);
	end_close(&pair->rx);
	hangup.fd = relay.far;
	UNTIL(poll(&hangup, 1, 1))
		;
	cut(&relay);
	finish(pair, send, NULL, NULL);
	MUST(!capture_count(WEFT_WARN, ""));
}

Test(stream, fields_out_of_range_end_the_connection_and_write_nothing)
{
	const uint32_t slot = 1u << WEFT_SLOT_BITS | WEFT_SLOTS; /* The first receive's imm. */
	const struct weft_tcp_frame frames[] = {
		{ .kind = 0 },
		{ .kind = WEFT_TCP_CTRL, .len = 3 },
		{ .kind = WEFT_TCP_CTRL, .len = WEFT_CTRL_MSG_BYTES },
		{ .kind = WEFT_TCP_FRAG, .len = UINT32_MAX },
		{ .kind = WEFT_TCP_FRAG,
		  .len = 64,
		  .hdr = { .ring_offset = WEFT_LONG_RING_BYTES - 63 } },
		{ .kind = WEFT_TCP_FRAG, .len = WEFT_MAX_LONG_EAGER_BYTES + 1 },
		{ .kind = WEFT_TCP_FRAG, .len = 64, .hdr = { .imm = slot + 1 } },
		{ .kind = WEFT_TCP_FRAG, .len = 64, .hdr = { .imm = slot + WEFT_SLOTS } },
		{ .kind = WEFT_TCP_FRAG, .len = 64, .hdr = { .offset = 37, .imm = slot } },
		{ .kind = WEFT_TCP_FRAG, .len = 64, .hdr = { .offset = UINT64_MAX, .imm = slot } },
		/* This frame is valid, which shows that each other one fails for its own reason. */
		{ .kind = WEFT_TCP_FRAG, .len = 64, .hdr = { .offset = 36, .imm = slot } },
	};
	char payload[64];

	memset(payload, 0x33, sizeof(payload));
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(frames); i++) {
		struct weft_tcp_frame frame = frames[i];
		struct relay relay;
		void *recv;

		relay_open(&relay, 4096);
		capture_clear();
		recv = start_recv(&relay.pair.rx, 0, 100, 0);
		frame.payload_checksum =
			weft_checksum(payload, WEFT_MIN(frame.len, sizeof(payload)));
		frame.checksum = weft_checksum(&frame, offsetof(struct weft_tcp_frame, checksum));
		raw_send(relay.far, &frame, sizeof(frame));
		send(relay.far, payload, sizeof(payload), MSG_NOSIGNAL);
		if (i + 1 == WEFT_ARRAY_SIZE(frames)) {
			MUST(finish(&relay.pair, NULL, recv, NULL) == 64);
		} else {
			MUST(await_error(&relay.pair.rx, recv) == REMOTE_ERROR);
			MUST(all_bytes_are(relay.pair.rx.memory, 4096, 0));
			MUST(capture_count(WEFT_WARN, "broke the protocol") == 1);
		}
		relay_close(&relay);
	}
}

Test(stream, a_rendezvous_send_is_not_done_until_the_peer_acknowledges_it)
{
	struct relay relay;
	struct pair *pair = &relay.pair;
	void *recv, *send;

	relay_open(&relay, 128 * KIB);
	recv = start_recv(&pair->rx, 0, 128 * KIB, 0);
	send = start_rendezvous_send(&relay);
	deliver_unacknowledged(&relay, send, recv);
	DURING(50)
		MUST(!is_done(&pair->tx, send, NULL));
	UNTIL(is_done(&pair->tx, send, NULL))
		move(relay.far, relay.near, ALL);
	relay_close(&relay);
}

Test(stream, a_delivered_send_succeeds_though_the_fence_ack_comes_long_after_its_lane_closes)
{
	struct relay relay;
	struct pair *pair = &relay.pair;
	void *recv, *send;
	int near, far;

	setenv("WEFT_TCP_THREADS", "1", 1);
	relay_open(&relay, 128 * KIB);
	/* The first large message goes by the control lane, and has the worker lane dialled. */
	recv = start_recv(&pair->rx, 0, 128 * KIB, 0);
	send = start_rendezvous_send(&relay);
	near = accept(relay.listener, NULL, NULL);
	far = raw_dial(relay.handle);
	UNTIL(move(far, near, ALL))
		move(near, far, ALL);
	deliver_unacknowledged(&relay, send, recv);
	end_close(&pair->rx);
	raw_await_close(far);
	close(near);
	DURING(400)
		MUST(!is_done(&pair->tx, send, NULL));
	UNTIL(is_done(&pair->tx, send, NULL))
		move(relay.far, relay.near, ALL);
}

Test(stream, a_closed_sender_keeps_its_socket_until_all_is_acknowledged)
{
	struct relay relay;
	struct pollfd hangup = { .events = POLLRDHUP };

	relay_open(&relay, 4096);
	hangup.fd = relay.near;
	finish(&relay.pair, start_send(&relay.pair.tx, 0, 1000, 0, 1), NULL, NULL);
	end_close(&relay.pair.tx);
	cr_assert_eq(poll(&hangup, 1, 300), 0);
	UNTIL(poll(&hangup, 1, 1))
		move_both_ways(&relay);
	MUST(finish(&relay.pair, NULL, start_recv(&relay.pair.rx, 0, 4096, 0), NULL) == 1000);
	MUST(pattern_holds(relay.pair.rx.memory, 1000, 1));
}

Test(stream, an_exiting_sender_stays_until_its_last_message_is_acknowledged)
{
	char handle[HANDLE_BYTES];
	struct net *net = newest_net();
	struct pollfd hangup = { .events = POLLRDHUP };
	void *listen_comm, *comm = NULL;
	struct peer peer;
	int far, listener;

	MUST(net_listen(net, 0, handle, &listen_comm) == OK);
	far = raw_dial(handle);
	listener = raw_redirect(handle);
	peer_start(&peer, net, NULL, "send 1x100");
	MUST(write(peer.to, handle, sizeof(handle)) == sizeof(handle));
	hangup.fd = accept(listener, NULL, NULL);
	UNTIL(move(far, hangup.fd, ALL)) {
		move(hangup.fd, far, ALL);
		MUST(comm || net_accept(net, listen_comm, &comm) == OK);
	}
	cr_assert_eq(poll(&hangup, 1, 2500), 0);
	UNTIL(poll(&hangup, 1, 1)) {
		move(hangup.fd, far, ALL);
		move(far, hangup.fd, ALL);
	}
	cr_assert_eq(peer_end(&peer, false), 0);
}
