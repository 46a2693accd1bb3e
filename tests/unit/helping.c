/* A bulk lane whose copy thread is held up by other work. */
#include <criterion/criterion.h>
#include <semaphore.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "net-socket/tcp.h"

static char sent[WEFT_MIB], received[WEFT_MIB];
static sem_t held, released;

static int place(struct weft_ep *lane, const struct weft_frag_hdr *label, uint32_t len,
		 struct weft_frag_dest *spot)
{
	(void)lane;
	*spot = (struct weft_frag_dest){ received + label->offset, false };
	return len == sizeof(received) ? 0 : -EPROTO;
}

static int landed(struct weft_ep *lane, const struct weft_frag_hdr *label, uint32_t len)
{
	(void)lane, (void)label, (void)len;
	return 0;
}

static void hold_up(struct weft_task *task)
{
	(void)task;
	sem_post(&held);
	sem_wait(&released);
}

/* Polls both ends of a piece's lane, and returns whether it landed before the thread was free. */
static bool lands_without_its_thread(bool helped)
{
	static const struct weft_ep_upcalls upcalls = { place, landed, NULL, NULL };
	static struct weft_rail rail = { .transport = &weft_tcp_transport };
	static struct weft_task task;
	struct weft_ep *ends[2];
	struct weft_loop *thread;
	char why[WEFT_WHY_BYTES];
	bool early;
	int fds[2];

	rail.caller_helps = helped;
	memset(sent, 0x5a, sizeof(sent));
	cr_assert(!sem_init(&held, 0, 0) && !sem_init(&released, 0, 0));
	cr_assert(!weft_tcp_pool_thread(0, &thread));
	weft_task_init(&task, thread, hold_up);
	weft_task_kick(&task);
	sem_wait(&held);
	cr_assert(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds));
	for (int i = 0; i < 2; i++)
		cr_assert(!rail.transport->rail_ops->create_ep(
			&rail, &(struct weft_ep_args){ &upcalls, .sender = !i, .fd = fds[i] },
			&ends[i], why));
	cr_assert(!ends[0]->ops->post_frag(
		ends[0], &(struct weft_frag){ sent, sizeof(sent), .ack_now = true }));
	for (int i = 0; i < 2000; i++)
		cr_assert(!ends[i % 2]->ops->poll(ends[i % 2]));
	early = ends[1]->delivered;
	sem_post(&released);
	while (!ends[0]->delivered)
		usleep(100);
	for (int i = 0; i < 2; i++) {
		ends[i]->ops->fence(ends[i]);
		ends[i]->ops->close(ends[i]);
	}
	cr_assert(!memcmp(sent, received, sizeof(sent)));
	return early;
}

Test(helping, a_caller_with_time_to_spare_moves_the_piece_itself)
{
	cr_assert(lands_without_its_thread(true));
}

Test(helping, any_other_leaves_it_to_the_thread)
{
	cr_assert(!lands_without_its_thread(false));
}
