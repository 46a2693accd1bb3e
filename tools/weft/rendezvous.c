#include "tools/weft/rendezvous.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/socket.h"
#include "base/text.h"
#include "tools/weft/cli.h"
#include "tools/weft/control.h"

#define DIAL_MS 10000
#define REDIAL_US 50000
#define MAX_PART_BYTES (1u << 30)

struct part_header {
	char purpose[32];
	int32_t rank, ranks;
	uint64_t len;
};

struct gathering {
	struct part_header own;
	struct rendezvous_part *parts;
};

static int resolve(const struct launcher_job *job, union weft_addr *addrs, int max)
{
	char text[sizeof(job->rendezvous)];
	const char *why;
	int count;

	weft_text_copy(text, sizeof(text), job->rendezvous);
	count = weft_addr_resolve(weft_text_clean(text), CONTROL_PORT, addrs, max, &why);
	if (!count)
		cli_error(CLI_FAILED,
			  "cannot resolve '%s': %s; give every rank NCCL_COMM_ID=HOST:PORT",
			  job->rendezvous, why);
	return count;
}

int rendezvous_join(const struct launcher_job *job, int seconds)
{
	uint64_t deadline = weft_now() + (uint64_t)seconds * WEFT_SEC;
	union weft_addr addrs[CONTROL_MAX_ADDRS], tried;
	int count = resolve(job, addrs, WEFT_ARRAY_SIZE(addrs)), fd = -1;
	char host[HOST_NAME_MAX + 1] = "";

	while (count) {
		fd = control_dial(addrs, count, WEFT_MIN(DIAL_MS, 1000 * seconds), &tried);
		if (fd >= 0 || weft_now() >= deadline)
			break;
		usleep(REDIAL_US);
	}
	gethostname(host, sizeof(host) - 1);
	if (fd >= 0)
		weft_socket_keep_alive(fd, false);
	else if (count)
		cli_error(CLI_FAILED, "rank %d on %s cannot reach rank 0 at %s: %s; it is left out",
			  job->rank, host, job->rendezvous, strerror(-fd));
	return fd;
}

/*
 * On the host itself, its own name may resolve to loopback. So the leader listens on all addresses,
 * unless the user named loopback explicitly.
 */
static int open_listener(const struct launcher_job *job)
{
	union weft_addr addr;
	char anywhere[8];
	bool local;

	if (!resolve(job, &addr, 1))
		return -1;
	local = weft_addr_is_loopback(&addr) && !weft_addr_is_own_name(job->rendezvous, &addr);
	snprintf(anywhere, sizeof(anywhere), ":%u", weft_addr_port(&addr));
	return control_serve(local ? job->rendezvous : anywhere, CONTROL_PORT,
			     "NCCL_COMM_ID=HOST:PORT", &addr);
}

int rendezvous_await(const struct launcher_job *job, int seconds,
		     bool (*accept_rank)(void *context, int fd), void *context)
{
	const uint64_t timeout = (uint64_t)seconds * WEFT_SEC;
	struct pollfd incoming = { .fd = open_listener(job), .events = POLLIN };
	int status = incoming.fd < 0 ? CLI_FAILED : CLI_OK;
	uint64_t last = weft_now();

	for (int present = 1; !status && present < job->ranks;) {
		uint64_t waited = weft_now() - last;
		int fd;

		if (waited >= timeout)
			break;
		if (poll(&incoming, 1, (int)WEFT_DIV_UP(timeout - waited, WEFT_MSEC)) <= 0)
			continue;
		fd = accept4(incoming.fd, NULL, NULL, SOCK_CLOEXEC);
		if (fd < 0 && *weft_socket_hint(errno))
			status = cli_error(CLI_FAILED, "cannot accept a rank: %s%s",
					   strerror(errno), weft_socket_hint(errno));
		if (fd < 0)
			continue;
		control_set_timeout(fd, RENDEZVOUS_SILENT_SECONDS);
		if (accept_rank(context, fd)) {
			present++;
			last = weft_now();
		}
	}
	if (incoming.fd >= 0)
		close(incoming.fd);
	return status;
}

static struct part_header header_of(const struct launcher_job *job, const char *purpose, size_t len)
{
	struct part_header header = { .rank = job->rank, .ranks = job->ranks, .len = len };

	snprintf(header.purpose, sizeof(header.purpose), "weft %s", purpose);
	return header;
}

/* Rank 0 answers with one byte, so that the sender knows that its part was taken. */
static bool accept_part(void *context, int fd)
{
	struct gathering *gathering = context;
	struct part_header header;
	char *data = NULL;

	if (!control_read(fd, &header, sizeof(header)) &&
	    !strncmp(header.purpose, gathering->own.purpose, sizeof(header.purpose)) &&
	    header.ranks == gathering->own.ranks && header.rank > 0 && header.rank < header.ranks &&
	    !gathering->parts[header.rank].data && header.len <= MAX_PART_BYTES)
		data = calloc(1, header.len + 1);
	if (!data || control_read(fd, data, header.len) || control_write(fd, "", 1)) {
		free(data);
		close(fd);
		return cli_fail("dropped a caller that is not a rank of this job and command");
	}
	close(fd);
	gathering->parts[header.rank] = (struct rendezvous_part){ data, header.len };
	return true;
}

struct rendezvous_part *rendezvous_gather(const struct launcher_job *job, const char *purpose,
					  int seconds)
{
	struct gathering gathering = { header_of(job, purpose, 0),
				       calloc((size_t)job->ranks, sizeof(*gathering.parts)) };

	if (!gathering.parts) {
		cli_fail("there is no memory for %d ranks", job->ranks);
		return NULL;
	}
	if (!rendezvous_await(job, seconds, accept_part, &gathering))
		return gathering.parts;
	rendezvous_free(job, gathering.parts);
	return NULL;
}

void rendezvous_free(const struct launcher_job *job, struct rendezvous_part *parts)
{
	for (int rank = 0; parts && rank < job->ranks; rank++)
		free(parts[rank].data);
	free(parts);
}

/* Rank 0 takes one part at a time, so the others may have to wait for their turn. */
bool rendezvous_send(const struct launcher_job *job, const char *purpose, int seconds,
		     const void *data, size_t len)
{
	struct part_header header = header_of(job, purpose, len);
	int fd = rendezvous_join(job, seconds), err;
	char answer;

	if (fd < 0)
		return false;
	control_set_timeout(fd, seconds);
	err = control_write(fd, &header, sizeof(header));
	if (!err)
		err = control_write(fd, data, len);
	if (!err)
		err = control_read(fd, &answer, 1);
	close(fd);
	return !err || cli_fail("rank 0 at %s did not take the part of rank %d: %s",
				job->rendezvous, job->rank, strerror(-err));
}
