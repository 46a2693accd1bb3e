/*
 * The post office: letters as anyone who reaches its door can send them, and as those can who know
 * the name of a rank's mailbox or of a root's. Each input is a series of a few bytes that choose a
 * letterhead, and a body.
 */
#include <sys/socket.h>
#include <unistd.h>

/* NOLINTBEGIN(bugprone-suspicious-include): what reads a caller is private to its file */
#include "collectives/bootstrap/inbox.c"
#include "collectives/bootstrap/root.c"
/* NOLINTEND(bugprone-suspicious-include) */
#include "collectives/gpu/executor.h"
#include "tests/fuzz/fuzz.h"

#define RANKS 5

int weft_mailbox_send(struct weft_mailbox *box, const struct weft_envelope *envelope,
		      const void *bytes, size_t len)
{
	require(box && bytes && len <= WEFT_LETTER_MAX && envelope->rank >= 0);
	return 0;
}

void weft_outbox_disown(const struct weft_mailbox *box)
{
	(void)box;
}

bool weft_gpu_hear(struct weft_comm *comm, const struct weft_letter *letter)
{
	require(!comm && !letter); /* this communicator has no GPU */
	return false;
}

static void call(const void *head, size_t head_len, const uint8_t *body, size_t len)
{
	struct caller caller = { 0 };
	int fds[2];

	require(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds));
	caller.fd = fds[0];
	require(write(fds[1], head, head_len) == (ssize_t)head_len);
	if (read_on(&caller) && write(fds[1], body, len) > 0)
		read_on(&caller);
	free(caller.letter);
	close(fds[0]);
	close(fds[1]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct weft_config config;
	static struct weft_peer peers[RANKS];
	static struct weft_begun with[RANKS];
	static struct weft_comm comm;
	static struct weft_trace_comm trace;
	static uint64_t serial;
	struct weft_id id = { .secret = { 1, 2 } };
	struct root *root;

	weft_office.config = &config;
	comm = (struct weft_comm){ .peers = peers,
				   .with = with,
				   .ranks_known = RANKS,
				   .awaited = 1,
				   .trace = &trace,
				   .config.stall_ms = 1000 };
	comm.begun.collectives = 3;
	weft_comm_listen(&comm, id.secret, 0);
	require(!open_root(&id));
	root = WEFT_CONTAINER_OF(LIST_FIRST(&boxes), struct root, box);
	for (size_t at = 0, len; at + 4 <= size; at += 4 + len) {
		struct weft_letterhead head = { WEFT_LETTER_MAGIC,
						WEFT_LETTER_VERSION,
						data[at] & 1 ? root->box.name : comm.box.name,
						WEFT_TAG(data[at] / 2 % 8, 0),
						++serial,
						(int8_t)data[at + 1],
						4u * (data[at + 2] | (data[at + 3] & 1u) << 8) };

		len = WEFT_MIN(head.len, size - at - 4);
		call(&head, data[at] < 224 ? sizeof(head) : 8, data + at + 4, len);
	}
	weft_mailbox_close(&comm.box);
	weft_mailbox_close(&root->box);
	free(root->guests);
	free(root);
	return 0;
}
