/*
 * Incoming oob messages: those that anyone who reaches a listener can send, and those of a sender
 * who knows the name of a rank's mailbox or of a root's. An input is a series of messages. Each has
 * four bytes that choose its header, and then its body.
 */
#include <sys/socket.h>
#include <unistd.h>

/* NOLINTBEGIN(bugprone-suspicious-include): the reader and the root are private to their files */
#include "collectives/oob/listener.c"
#include "collectives/oob/mailbox.c"
#include "collectives/oob/root.c"
/* NOLINTEND(bugprone-suspicious-include) */
#include "collectives/comm/comm.h"
#include "tests/fuzz/fuzz.h"

#define RANKS 5
#define CHOICE_BYTES 4
#define FIRST_TRUNCATED 224 /* From this first byte on, the header is cut short. */

/* This replaces oob/send.c, so that nothing is ever sent. */
int weft_mailbox_send(struct weft_mailbox *mailbox, const struct weft_oob_send_params *params,
		      const void *bytes, size_t len)
{
	require(mailbox && bytes && len <= WEFT_OOB_MAX_BYTES && params->to >= 0);
	return 0;
}

void weft_oob_detach_sends(const struct weft_mailbox *mailbox)
{
	(void)mailbox;
}

static void receive(const void *hdr, size_t hdr_len, const uint8_t *body, size_t len)
{
	struct oob_incoming incoming = { 0 };
	int fds[2];

	require(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds));
	incoming.fd = fds[0];
	require(write(fds[1], hdr, hdr_len) == (ssize_t)hdr_len);
	if (read_incoming(&incoming) && write(fds[1], body, len) > 0)
		read_incoming(&incoming);
	free(incoming.msg);
	close(fds[0]);
	close(fds[1]);
}

static struct weft_oob_hdr choose_header(const uint8_t choice[CHOICE_BYTES],
					 const struct weft_mailbox *root,
					 const struct weft_mailbox *rank)
{
	static uint64_t serial;
	uint32_t words = choice[2] | (choice[3] & 1u) << 8;

	return (struct weft_oob_hdr){ .magic = WEFT_OOB_MAGIC,
				      .version = WEFT_OOB_VERSION,
				      .name = choice[0] & 1 ? root->name : rank->name,
				      .tag = weft_oob_tag(choice[0] / 2 % 8, 0),
				      .serial = ++serial,
				      .from = (int8_t)choice[1],
				      .len = 4 * words };
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct weft_config config;
	static const struct weft_executor_ops executor_ops;
	static struct weft_peer peers[RANKS];
	static struct weft_p2p_counts p2p[RANKS];
	static struct weft_comm comm;
	static struct weft_trace_comm trace;
	struct weft_unique_id id = { .secret = { 1, 2 } };
	struct oob_root *root;

	weft_oob.config = &config;
	comm = (struct weft_comm){ .graph.ranks = RANKS,
				   .peers = peers,
				   .options.config.stall_ms = 1000,
				   .call_log = { .collectives = 3, .p2p = p2p },
				   .liveness.awaited_rank = 1,
				   .tracing.entry = &trace,
				   .executor_ops = &executor_ops };
	weft_comm_oob_open(&comm, id.secret);
	require(!open_root(&id));
	root = WEFT_CONTAINER_OF(LIST_FIRST(&mailboxes), struct oob_root, mailbox);
	for (size_t at = 0, len; at + CHOICE_BYTES <= size; at += CHOICE_BYTES + len) {
		struct weft_oob_hdr hdr =
			choose_header(data + at, &root->mailbox, &comm.oob.mailbox);

		len = WEFT_MIN(hdr.len, size - at - CHOICE_BYTES);
		receive(&hdr, data[at] < FIRST_TRUNCATED ? sizeof(hdr) : 8,
			data + at + CHOICE_BYTES, len);
	}
	weft_comm_oob_close(&comm);
	weft_mailbox_close(&root->mailbox);
	free(root->requests);
	free(root);
	return 0;
}
