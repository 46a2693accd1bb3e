/* The settings of the library's tests, and worlds of ranks. */
#include "tests/library/world.h"

#include <netinet/in.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>

void library_setup(void)
{
	setenv("NCCL_SOCKET_IFNAME", "=lo", 1);
	setenv("WEFT_DEVICE", "cpu", 1);
	setenv("NCCL_DEBUG", getenv("TEST_VERBOSE") ? "INFO" : "NONE", 0);
	setenv("NCCL_DEBUG_SUBSYS", "INIT,NET", 0);
}

void library_setup_with_log(void)
{
	log_open(set_file("NCCL_DEBUG_FILE", ""));
	setenv("NCCL_DEBUG", "INFO", 1);
	library_setup();
}

const char *set_file(const char *setting, const char *text)
{
	int fd = memfd_create(setting, 0);
	char path[40];

	MUST(dprintf(fd, "%s", text) >= 0);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	setenv(setting, path, 1);
	return getenv(setting);
}

/*
 * The socket stays bound, so the kernel gives its port to nobody who asks for any port. It never
 * listens, so the library, which also sets SO_REUSEADDR, can bind the port by its number.
 */
void set_loopback_comm_id(void)
{
	struct sockaddr_in addr = { .sin_family = AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
	socklen_t len = sizeof(addr);
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	char text[32];

	MUST(fd >= 0);
	MUST(!bind(fd, (struct sockaddr *)&addr, len));
	MUST(!setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)));
	MUST(!getsockname(fd, (struct sockaddr *)&addr, &len));
	snprintf(text, sizeof(text), "127.0.0.1:%d", ntohs(addr.sin_port));
	setenv("NCCL_COMM_ID", text, 1);
}

static int host_of(int rank, int ranks, enum layout layout)
{
	switch (layout) {
	case NETWORK:
		return rank;
	case PAIRS:
		return rank % ((ranks + 1) / 2);
	case UNEVEN:
		return rank / 3;
	default:
		return 0;
	}
}

/* ncclCommInitRank reads the settings when it is queued, so each rank can have its own host. */
void world_open(struct world *world, int ranks, enum layout layout)
{
	ncclUniqueId id;

	world->ranks = ranks;
	OK_OR_WHY(ncclGetUniqueId(&id));
	OK_OR_WHY(ncclGroupStart());
	for (int rank = 0; rank < ranks; rank++) {
		char host[16];

		snprintf(host, sizeof(host), "host%d", host_of(rank, ranks, layout));
		setenv("NCCL_HOSTID", host, 1);
		OK_OR_WHY(ncclCommInitRank(&world->comms[rank], ranks, id, rank));
	}
	OK_OR_WHY(ncclGroupEnd());
}

void world_close(struct world *world)
{
	for (int rank = 0; rank < world->ranks; rank++)
		OK_OR_WHY(ncclCommDestroy(world->comms[rank]));
}

struct rank_thread {
	struct world *world;
	void (*body)(struct world *world, int rank);
	int rank;
	pthread_t thread;
};

static void *run_rank_thread(void *arg)
{
	struct rank_thread *self = arg;

	self->body(self->world, self->rank);
	return NULL;
}

void each_rank(struct world *world, void (*body)(struct world *world, int rank))
{
	struct rank_thread threads[MAX_RANKS];
	int ranks = world->ranks;

	for (int rank = 0; rank < ranks; rank++) {
		threads[rank] = (struct rank_thread){ .world = world, .body = body, .rank = rank };
		MUST(!pthread_create(&threads[rank].thread, NULL, run_rank_thread, &threads[rank]));
	}
	for (int rank = 0; rank < ranks; rank++)
		pthread_join(threads[rank].thread, NULL);
}
