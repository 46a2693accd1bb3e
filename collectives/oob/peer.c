#include "collectives/oob/peer.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cpu.h"
#include "base/hash.h"
#include "base/text.h"

/* Ranks share memory through /proc, so they must be one user's and see each other's processes. */
void weft_peer_locate(const struct weft_config *config, struct weft_peer *self)
{
	char boot[64] = "", host[65] = "";
	struct stat pids = { 0 };
	uint64_t who[2] = { geteuid() };

	gethostname(host, sizeof(host) - 1);
	weft_text_copy(self->name, sizeof(self->name), host);
	weft_text_read(boot, sizeof(boot), "/proc/sys/kernel/random/boot_id");
	self->machine = weft_hash(0, boot, strlen(boot));
	self->pid = getpid();
	self->cores = weft_hash(self->machine, weft_cpu_mask(), sizeof(cpu_set_t));
	self->host = *config->host_id
			     ? weft_hash(0, config->host_id, strlen(config->host_id))
			     : weft_hash(weft_hash(0, host, strlen(host)), boot, strlen(boot));
	who[1] = stat("/proc/self/ns/pid", &pids) ? 0 : pids.st_ino;
	self->process = weft_hash(self->machine + who[1], &self->pid, sizeof(self->pid));
	if (!config->shm_disable && who[1])
		self->memory = weft_hash(self->host ^ self->machine, who, sizeof(who)) | 1;
}

static int by_memory(const void *left, const void *right, void *peers)
{
	int a = *(const int *)left, b = *(const int *)right;
	const struct weft_peer *x = (struct weft_peer *)peers + a,
			       *y = (struct weft_peer *)peers + b;

	if (x->host != y->host)
		return x->host < y->host ? -1 : 1;
	if (x->memory != y->memory)
		return x->memory < y->memory ? -1 : 1;
	return a - b;
}

bool weft_peers_group(struct weft_peer *peers, struct weft_graph *graph)
{
	graph->order = calloc(2 * (size_t)graph->ranks, sizeof(int));
	graph->host_of = calloc((size_t)graph->ranks, sizeof(int));
	if (!graph->order || !graph->host_of)
		return false;
	graph->position = graph->order + graph->ranks;
	for (int rank = 0; rank < graph->ranks; rank++)
		graph->order[rank] = rank;
	qsort_r(graph->order, (size_t)graph->ranks, sizeof(int), by_memory, peers);
	for (int place = 0, first = 0; place < graph->ranks; place++) {
		int rank = graph->order[place];

		graph->position[rank] = place;
		graph->host_of[rank] = graph->hosts;
		if (place + 1 < graph->ranks && peers[rank].memory &&
		    peers[rank].memory == peers[graph->order[place + 1]].memory)
			continue;
		graph->per_host = !graph->hosts++ || graph->per_host == place + 1 - first
					  ? place + 1 - first
					  : 0;
		first = place + 1;
	}
	return true;
}
