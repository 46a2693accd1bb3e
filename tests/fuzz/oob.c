/*
 * Incoming oob messages, as a sender who knows the name of a rank's mailbox or of a root's can make
 * them. An input is a series of messages. Each has four bytes that choose its envelope, and then
 * its body.
 */
/* NOLINTBEGIN(bugprone-suspicious-include): the envelope and the root are private to their files */
#define on_msg mailbox_on_msg
#define on_no_path mailbox_on_no_path
#define on_other_version mailbox_on_other_version
#include "collectives/oob/mailbox.c"
#undef on_msg
#undef on_no_path
#undef on_other_version
#include "collectives/oob/root.c"
/* NOLINTEND(bugprone-suspicious-include) */
#include "collectives/comm/comm.h"
#include "tests/fuzz/fuzz.h"

#define RANKS 5
#define CHOICE_BYTES 4
#define FIRST_BOUNCE 224    /* From this first byte on, the message is a bounce. */
#define FIRST_TRUNCATED 240 /* From this one on, the envelope is cut short. */

/* These two replace net/oob/, so that nothing is ever sent. */
int weft_oob_open(const struct weft_oob_ops *ops, struct weft_oob_addr *own)
{
	(void)ops;
	(void)own;
	return 0;
}

int weft_oob_send(const struct weft_oob_addr *to, void *bytes, size_t len)
{
	require(to && len >= sizeof(struct envelope) && len <= WEFT_OOB_MAX_BYTES);
	if (holds_flush(bytes))
		weft_mailboxes_hold_flush(false);
	free(bytes);
	return 0;
}

/* The windows' own handler needs a whole communicator, so their messages are only queued. */
static bool queue_window_msg(struct weft_comm *comm, const struct weft_oob_msg *msg)
{
	require(weft_comm_has_rank(comm, msg->from));
	return true;
}

/* Returns how many bytes of the body the message has taken. */
static size_t receive(const uint8_t choice[CHOICE_BYTES], const struct weft_mailbox_name names[3],
		      const uint8_t *body, size_t available)
{
	size_t len = WEFT_MIN(4 * (choice[2] | (choice[3] & 1u) << 8), available);
	const struct envelope envelope = {
		.to = names[choice[3] / 2 % 3],
		.from = { .member = choice[3] / 64 },
		.parent_secret = { names[0].secret[0], names[0].secret[1] },
		.tag = weft_oob_tag(choice[0] % 16, choice[3] / 8 % 8),
		.from_rank = (int8_t)choice[1],
		.bounce = choice[0] >= FIRST_BOUNCE ? choice[1] % 8 : 0,
	};
	size_t whole = choice[0] >= FIRST_TRUNCATED ? choice[1] % sizeof(envelope) + 1
						    : sizeof(envelope) + len;
	char *bytes = malloc(whole);

	require(bytes);
	memcpy(bytes, &envelope, WEFT_MIN(whole, sizeof(envelope)));
	if (whole > sizeof(envelope))
		memcpy(bytes + sizeof(envelope), body, len);
	mailbox_on_msg(&(struct weft_oob_addr){ { 0 } }, bytes, whole);
	return len;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	/* A rank's mailbox, a root's, and that of a child which the rank has yet to open. */
	static const struct weft_mailbox_name names[3] = { { { 1, 2 }, 1 },
							   { { 1, 2 }, 0 },
							   { { 3, 4 }, 1 } };
	static const struct weft_config config;
	static const struct weft_executor_ops executor_ops;
	static struct weft_peer peers[RANKS] = { { .addr.member = 1 } };
	static struct weft_p2p_counts p2p[RANKS];
	static _Atomic bool has_addr[RANKS];
	static struct weft_trace_comm trace;
	static struct weft_comm comm;
	struct weft_peer_liveness liveness[RANKS] = { 0 };
	struct oob_root *root;

	comm = (struct weft_comm){ .graph.ranks = RANKS,
				   .peers = peers,
				   .options.config.stall_ms = 1000,
				   .call_log = { .collectives = 3, .p2p = p2p },
				   .oob = { .has_addr = has_addr, .root_count = size % 2 },
				   .liveness = { .awaited_rank = 1, .peers = liveness },
				   .roll_call.stage = size & 2 ? 3 : WEFT_SETUP_STAGE | 1,
				   .tracing.entry = &trace,
				   .on_window_msg = queue_window_msg,
				   .executor_ops = &executor_ops };
	require(!weft_comm_oob_open(&comm, names[0].secret, NULL));
	require(!weft_root_open(names[1].secret, &config, size & 4));
	root = WEFT_CONTAINER_OF(find_mailbox(&names[1]), struct oob_root, mailbox);
	for (size_t at = 0; at + CHOICE_BYTES <= size; at += CHOICE_BYTES)
		at += receive(data + at, names, data + at + CHOICE_BYTES, size - at - CHOICE_BYTES);
	weft_comm_oob_close(&comm);
	for (int rank = 0; rank < RANKS; rank++)
		free(liveness[rank].why);
	weft_mailbox_close(&root->mailbox, NULL);
	start_afresh(root);
	free(root);
	return 0;
}
