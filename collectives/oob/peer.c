/* Finding out where this process runs, and which ranks run together. */
#include "collectives/oob/peer.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cpu.h"
#include "base/hash.h"
#include "base/text.h"

/*
 * Ranks share memory through /proc, so it is worth trying only with one user and one pid namespace.
 */
void weft_peer_locate(const struct weft_config *config, struct weft_peer *self)
{
	char boot_id[64] = "", host[65] = "";
	struct stat file;
	uint64_t pid_namespace = stat("/proc/self/ns/pid", &file) ? 0 : file.st_ino;
	const uint64_t owner[2] = { geteuid(), pid_namespace };

	gethostname(host, sizeof(host) - 1);
	weft_text_copy(self->name, sizeof(self->name), host);
	weft_text_read(boot_id, sizeof(boot_id), "/proc/sys/kernel/random/boot_id");
	self->machine = weft_hash(0, boot_id, strlen(boot_id));
	self->pid = getpid();
	self->cores = weft_hash(self->machine, weft_cpu_mask(), sizeof(cpu_set_t));
	if (*config->host_id)
		self->host = weft_hash(0, config->host_id, strlen(config->host_id));
	else
		self->host = weft_hash(weft_hash(0, host, strlen(host)), boot_id, strlen(boot_id));
	self->process = weft_hash(self->machine + pid_namespace, &self->pid, sizeof(self->pid));
	if (!config->shm_disable && pid_namespace)
		self->memory = weft_hash(self->host ^ self->machine, owner, sizeof(owner)) | 1;
}

struct ordering {
	const struct weft_peer *peers;
	int *lowest; /* by rank: the lowest rank of its host, or 0 until that is known */
};

static int compare_by_memory(const void *left, const void *right, void *arg)
{
	int rank_a = *(const int *)left, rank_b = *(const int *)right;
	const struct ordering *ordering = arg;
	const struct weft_peer *a = &ordering->peers[rank_a], *b = &ordering->peers[rank_b];

	if (ordering->lowest[rank_a] != ordering->lowest[rank_b])
		return ordering->lowest[rank_a] - ordering->lowest[rank_b];
	if (a->host != b->host)
		return a->host < b->host ? -1 : 1;
	if (a->memory != b->memory)
		return a->memory < b->memory ? -1 : 1;
	return rank_a - rank_b;
}

/*
 * Hosts come in the order of their lowest ranks, since a scheduler numbers the ranks so that
 * neighbours are close in the network. The first sort only brings each host's ranks together.
 */
static void order_ranks(struct ordering *ordering, int *order, int ranks)
{
	const struct weft_peer *peers = ordering->peers;

	for (int rank = 0; rank < ranks; rank++)
		order[rank] = rank;
	qsort_r(order, (size_t)ranks, sizeof(int), compare_by_memory, ordering);
	for (int start = 0, end = 0; start < ranks;) {
		int lowest = order[start];

		for (; end < ranks && peers[order[end]].host == peers[order[start]].host; end++)
			lowest = WEFT_MIN(lowest, order[end]);
		for (; start < end; start++)
			ordering->lowest[order[start]] = lowest;
	}
	qsort_r(order, (size_t)ranks, sizeof(int), compare_by_memory, ordering);
}

static void count_host(struct weft_graph *graph, int local_ranks)
{
	if (!graph->hosts)
		graph->per_host = local_ranks;
	else if (graph->per_host != local_ranks)
		graph->per_host = 0;
	graph->hosts++;
}

bool weft_peers_group(struct weft_peer *peers, struct weft_graph *graph)
{
	graph->order = calloc(2 * (size_t)graph->ranks, sizeof(int));
	graph->host_of = calloc((size_t)graph->ranks, sizeof(int));
	if (!graph->order || !graph->host_of)
		return false;
	graph->position = graph->order + graph->ranks;
	order_ranks(&(struct ordering){ peers, graph->position }, graph->order, graph->ranks);
	for (int position = 0, host_start = 0; position < graph->ranks; position++) {
		int rank = graph->order[position], next = position + 1;

		graph->position[rank] = position;
		graph->host_of[rank] = graph->hosts;
		if (next < graph->ranks && peers[rank].memory &&
		    peers[rank].memory == peers[graph->order[next]].memory)
			continue;
		count_host(graph, next - host_start);
		host_start = next;
	}
	return true;
}
