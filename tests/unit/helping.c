/* A worker lane whose copy thread is held up by other work. */
#include <criterion/criterion.h>
#include <semaphore.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "net-socket/tcp.h"
#include "tests/support/pair.h"

static char sent[WEFT_MIB], received[WEFT_MIB];
static sem_t held, released;

static int get_dest(struct weft_ep *ep, const struct weft_frag_hdr *hdr, uint32_t len,
		    struct weft_frag_dest *dest)
{
	(void)ep;
	*dest = (struct weft_frag_dest){ received + hdr->offset, false };
	return len == sizeof(received) ? 0 : -EPROTO;
}

static int on_frag(struct weft_ep *ep, const struct weft_frag_hdr *hdr, uint32_t len)
{
	(void)ep, (void)hdr, (void)len;
	return 0;
}

static void hold_up(struct weft_task *task)
{
	(void)task;
	sem_post(&held);
	sem_wait(&released);
}

/*
 * Post one fragment while the copy thread is held up, and poll both ends of its lane. Returns
 * whether the fragment arrived before the thread was released.
 */
static bool arrives_without_copy_thread(bool caller_helps)
{
	static const struct weft_ep_upcalls upcalls = { get_dest, on_frag, NULL, NULL };
	static struct weft_rail rail = { .transport = &weft_tcp_transport };
	static struct weft_task task;
	struct weft_ep *ends[2];
	struct weft_loop *thread;
	char why[WEFT_WHY_BYTES];
	bool early;
	int fds[2];

	rail.caller_helps = caller_helps;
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
		MUST(!ends[i % 2]->ops->poll(ends[i % 2]));
	early = ends[1]->delivered != 0;
	sem_post(&released);
	UNTIL(ends[0]->delivered)
		usleep(100);
	for (int i = 0; i < 2; i++) {
		ends[i]->ops->fence(ends[i]);
		ends[i]->ops->close(ends[i]);
	}
	cr_assert(!memcmp(sent, received, sizeof(sent)));
	return early;
}

Test(helping, a_caller_with_time_to_spare_moves_the_fragment_itself)
{
	cr_assert(arrives_without_copy_thread(true));
}

Test(helping, any_other_caller_leaves_the_fragment_to_the_copy_thread)
{
	cr_assert(!arrives_without_copy_thread(false));
}
