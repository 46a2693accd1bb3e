/*
 * Writes the dumps of a large job that hangs, for timing `weft why`:  fleet-traces RANKS FOLDER
 *
 * Each rank runs under NCCL, eight to a host, in 4 communicators whose rings of calls are full. It
 * has 32 connections, on which it has waited for seconds. The middle rank has skipped a call.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/trace.h"

#define PER_HOST 8
#define COMMS 4
#define CONNS 32
#define CALLS 1000

static union weft_trace_page pages[1 + COMMS + CONNS + 1];
static int ranks;
static int64_t now;

static void name_host(char *name, size_t size, int rank)
{
	snprintf(name, size, "node%04d", rank / PER_HOST);
}

/* The communicators are the job, the ranks of a host, and twice the ranks of a rail. */
static void fill_comm(struct weft_trace_comm *comm, int index, int rank)
{
	int group = index == 0 ? 0 : index == 1 ? rank / PER_HOST : rank % PER_HOST;

	comm->entry.kind = WEFT_TRACE_COMM;
	comm->id = (uint32_t)((index + 1) << 24 | group);
	comm->rank = index == 0 ? rank : index == 1 ? rank % PER_HOST : rank / PER_HOST;
	comm->ranks = index == 0 ? ranks : index == 1 ? PER_HOST : ranks / PER_HOST;
	comm->awaited = comm->blamed = -1;
	comm->of_nccl = true;
	comm->first_called_at = now - 60 * (int64_t)WEFT_SEC;
	comm->called_at = now - 5 * (int64_t)WEFT_SEC;
	while (comm->collectives < (index == 0 && rank == ranks / 2 ? CALLS - 1u : CALLS))
		comm->recent[comm->calls++ % WEFT_TRACE_CALLS] =
			(struct weft_trace_call){ ++comm->collectives, 1000,
						  .op = WEFT_TRACE_UNKNOWN_OP };
}

static void fill_conn(struct weft_trace_conn *conn, struct weft_trace_link *link, int index,
		      int rank)
{
	int distance = PER_HOST << index / 2 % 4;
	int peer = (rank + (index % 2 ? distance : ranks - distance % ranks)) % ranks;

	conn->entry.kind = WEFT_TRACE_CONN;
	conn->sender = index % 2;
	conn->route = WEFT_ON_ITS_PATH;
	conn->peer_pid = 1000 + peer % PER_HOST;
	name_host(conn->peer_host, sizeof(conn->peer_host), peer);
	conn->open_count = !conn->sender && rank != ranks / 2;
	conn->open[0] = (struct weft_trace_open){ .awaits = WEFT_AWAITS_DATA, .waited_ms = 5000 };
	conn->lanes[0] =
		(struct weft_trace_lane){ .up = true, .transport = "ib", .rail = "mlx5_0" };
	link->number = (uint32_t)index % 8 + 1;
	link->name = (struct weft_trace_link_name){ conn->sender, "ib", "mlx5_0", "mlx5_0", "" };
	name_host(link->name.peer_host, sizeof(link->name.peer_host), peer);
}

int main(int argc, char **argv)
{
	union weft_trace_page *links = &pages[WEFT_ARRAY_SIZE(pages) - 1];

	ranks = argc == 3 ? (int)strtol(argv[1], NULL, 10) : 0;
	now = (int64_t)weft_clock_read(CLOCK_REALTIME);
	for (int rank = 0; rank < ranks; rank++) {
		memset(pages, 0, sizeof(pages));
		pages->header =
			(struct weft_trace_header){ WEFT_TRACE_MAGIC,
						    WEFT_TRACE_VERSION,
						    1000 + rank % PER_HOST,
						    rank,
						    .started_at = now - 100 * (int64_t)WEFT_SEC,
						    .dumped_at = now,
						    .job = "large",
						    .half_life_ms = 16000 };
		name_host(pages->header.host, sizeof(pages->header.host), rank);
		links->entry.kind = WEFT_TRACE_LINKS;
		for (int i = 0; i < COMMS; i++)
			fill_comm(&pages[1 + i].comm, i, rank);
		for (int i = 0; i < CONNS; i++)
			fill_conn(&pages[1 + COMMS + i].conn, &links->links.at[i % 8], i, rank);
		if (weft_trace_save(pages, WEFT_ARRAY_SIZE(pages), argv[2])) {
			perror(argv[2]);
			return 1;
		}
	}
	return ranks ? 0 : 2;
}
