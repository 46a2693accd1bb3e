/* Passing descriptors by their tickets. */
#include "collectives/oob/fd_passing.h"

#include <fcntl.h>
#include <unistd.h>

#include "tests/gpu/harness.h"

static int fetch(const struct weft_fd_ticket *ticket)
{
	struct weft_fd_fetch state = { 0 };
	int fd = -EAGAIN;

	UNTIL(fd != -EAGAIN)
		fd = weft_fd_fetch(&state, ticket);
	return fd;
}

/* Returns the pipe's reading end, which sees its end once all copies of the other are closed. */
static int offer_pipe(unsigned times, struct weft_fd_ticket *ticket)
{
	int ends[2];

	MUST(!pipe2(ends, O_CLOEXEC) && !weft_fd_offer(ends[1], times, ticket));
	return ends[0];
}

Test(fd_passing, a_ticket_serves_as_often_as_offered_and_no_other_does)
{
	struct weft_fd_ticket ticket, wrong;
	int reader = offer_pipe(2, &ticket);
	char bytes[3];

	wrong = ticket;
	wrong.secret[1]++;
	cr_assert_eq(fetch(&wrong), -ENOTCONN);
	for (int i = 0; i < 2; i++) {
		int fd = fetch(&ticket);

		cr_assert_eq(write(fd, "x", 1), 1);
		close(fd);
	}
	cr_assert_eq(fetch(&ticket), -ENOTCONN);
	cr_assert_eq(read(reader, bytes, sizeof(bytes)), 2);
	cr_assert_eq(read(reader, bytes, sizeof(bytes)), 0);
}

Test(fd_passing, a_withdrawn_descriptor_is_closed)
{
	struct weft_fd_ticket ticket;
	int reader = offer_pipe(1, &ticket);
	char byte;

	weft_fd_withdraw(&ticket);
	cr_assert_eq(fetch(&ticket), -ENOTCONN);
	cr_assert_eq(read(reader, &byte, 1), 0);
}

/* That is more than the server's queue takes, and more answers than its buffer does. */
Test(fd_passing, many_fetches_may_be_under_way)
{
	static struct weft_fd_fetch states[400];
	static bool done[WEFT_ARRAY_SIZE(states)];
	size_t left = WEFT_ARRAY_SIZE(states);
	struct weft_fd_ticket ticket;

	offer_pipe((unsigned)left, &ticket);
	UNTIL(!left) {
		for (size_t i = 0; i < WEFT_ARRAY_SIZE(states); i++) {
			int fd = done[i] ? -EAGAIN : weft_fd_fetch(&states[i], &ticket);

			if (fd == -EAGAIN)
				continue;
			MUST(fd >= 0 && !close(fd));
			done[i] = true;
			left--;
		}
	}
}
