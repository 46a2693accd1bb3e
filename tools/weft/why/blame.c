/*
 * Finding who holds up whom. Each wait, and each failure that another party caused, is an edge
 * between two parties. A party is a culprit if some party waits for it, and it is itself in trouble
 * or waits for nobody. Every other party is a victim of the first culprit that it can reach along
 * the edges. Parties that reach no culprit are in a deadlock.
 */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "tools/weft/why/why.h"

#define PER_PAGE 3 /* No page of a trace leads to more parties or edges. */

struct wait_edge {
	size_t from, to;
	const struct weft_trace_conn *conn;
	const struct trace_member *ahead;
	size_t sibling; /* the next edge to the same party, counted from 1; or 0 */
};

struct wait_node {
	size_t last_edge;  /* the latest edge to this party, counted from 1; or 0 */
	size_t awaited;    /* one party that this party has an edge to, counted from 1; or 0 */
	size_t lost_paths; /* connections of this party, or to it, that have no path */
	size_t lost_with;  /* the party at the other end of the latest such connection */
	bool visited;      /* in the search for cycles */
};

struct party_key {
	uint64_t key;
	int64_t started_at;
	size_t party;
};

/* No array is ever reallocated. The parties that have traces come first, and only they have keys.
 */
struct wait_graph {
	struct trace_party *parties;
	struct wait_node *nodes;
	struct wait_edge *edges;
	size_t *queue;
	struct party_key *by_process, *by_rank;
	size_t count, traced, edge_count;
};

static bool is_dead(const struct trace_party *party)
{
	return party->trace && party->trace->condition == WEFT_DEAD;
}

/* A communicator that fails before it has an id has no party, so its process stands for it. */
static const char *early_failure_of(const struct trace *trace)
{
	const union weft_trace_page *page;

	TRACE_EACH_PAGE(page, trace, WEFT_TRACE_COMM)
		if (!page->comm.id && page->entry.failed)
			return page->entry.why;
	return NULL;
}

const char *trace_failure_of(const struct trace_party *party)
{
	const union weft_trace_page *page;

	if (party->comm)
		return party->comm->entry.failed ? party->comm->entry.why : NULL;
	if (!party->trace)
		return NULL;
	TRACE_EACH_PAGE(page, party->trace, WEFT_TRACE_CONN)
		if (page->entry.failed)
			return page->entry.why;
	return early_failure_of(party->trace);
}

static bool has_failed(const struct trace_party *party)
{
	return trace_failure_of(party) != NULL;
}

static size_t add_party(struct wait_graph *graph, struct trace_party party)
{
	party.cause = TRACE_NO_CAUSE;
	graph->parties[graph->count] = party;
	return graph->count++;
}

static uint64_t rank_key(uint32_t id, int rank)
{
	return (uint64_t)id << 32 | (uint32_t)rank;
}

/* Of several processes that have had one pid or one rank, the latest comes first. */
static int by_key(const void *left, const void *right)
{
	const struct party_key *a = left, *b = right;

	if (a->key != b->key)
		return WHY_ORDER(a->key, b->key);
	if (a->started_at != b->started_at)
		return WHY_ORDER(b->started_at, a->started_at);
	return WHY_ORDER(a->party, b->party);
}

/* Returns the traced party that has the key, or else `traced`. */
static size_t look_up(const struct wait_graph *graph, const struct party_key *keys, uint64_t key)
{
	size_t low = 0, high = graph->traced;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (keys[middle].key < key)
			low = middle + 1;
		else
			high = middle;
	}
	return low < graph->traced && keys[low].key == key ? keys[low].party : graph->traced;
}

/* Find a process's first party, or add one. */
static size_t find_process(struct wait_graph *graph, const char *host, int pid)
{
	size_t at = look_up(graph, graph->by_process, trace_process_key(host, pid));

	for (; at >= graph->traced && at < graph->count; at++)
		if (graph->parties[at].pid == pid && !strncmp(graph->parties[at].host, host, 31))
			return at;
	if (at < graph->traced)
		return at;
	return add_party(graph, (struct trace_party){ .host = host, .pid = pid, .rank = -1 });
}

static size_t find_rank(struct wait_graph *graph, const struct weft_trace_comm *comm, int rank)
{
	size_t at = look_up(graph, graph->by_rank, rank_key(comm->id, rank));

	for (; at >= graph->traced && at < graph->count; at++)
		if (graph->parties[at].id == comm->id && graph->parties[at].rank == rank)
			return at;
	if (at < graph->traced)
		return at;
	return add_party(graph, (struct trace_party){ .host = comm->peer_host,
						      .pid = comm->peer_pid,
						      .rank = rank,
						      .id = comm->id });
}

static size_t party_of(struct wait_graph *graph, const struct trace_member *member)
{
	const struct weft_trace_header *header = &member->trace->pages->header;

	if (member->comm->of_nccl)
		return find_process(graph, header->host, header->pid);
	return find_rank(graph, member->comm, member->comm->rank);
}

static void add_edge(struct wait_graph *graph, size_t from, size_t to,
		     const struct weft_trace_conn *conn, const struct trace_member *ahead)
{
	if (from == to)
		return;
	graph->edges[graph->edge_count++] =
		(struct wait_edge){ from, to, conn, ahead, graph->nodes[to].last_edge };
	graph->nodes[to].last_edge = graph->edge_count;
	graph->nodes[from].awaited = to + 1;
}

static void add_parties(struct wait_graph *graph, const struct traces *traces)
{
	const union weft_trace_page *page;
	const struct trace *trace;

	TRACE_EACH(trace, traces) {
		const struct weft_trace_header *header = &trace->pages->header;
		size_t before = graph->count;

		TRACE_EACH_PAGE(page, trace, WEFT_TRACE_COMM) {
			if (page->comm.id && !page->comm.of_nccl)
				add_party(graph,
					  (struct trace_party){ trace, &page->comm, header->host,
								header->pid, page->comm.rank,
								.id = page->comm.id });
		}
		if (graph->count > before)
			continue;
		add_party(graph, (struct trace_party){ trace, NULL, header->host, header->pid,
						       .rank = trace_rank_of(trace) });
		if (early_failure_of(trace))
			graph->parties[before].cause = TRACE_FAILED;
	}
	graph->traced = graph->count;
}

static void index_parties(struct wait_graph *graph)
{
	for (size_t i = 0; i < graph->traced; i++) {
		const struct trace_party *party = &graph->parties[i];
		int64_t started_at = party->trace->pages->header.started_at;

		graph->by_process[i] =
			(struct party_key){ trace_process_key(party->host, party->pid), started_at,
					    i };
		graph->by_rank[i] =
			(struct party_key){ rank_key(party->id, party->rank), started_at, i };
	}
	WHY_SORT(graph->by_process, graph->traced, by_key);
	WHY_SORT(graph->by_rank, graph->traced, by_key);
}

/* The rank that finds a mismatch may well have made the right call, so the minority is blamed. */
static void link_member(struct wait_graph *graph, const struct trace_member *member)
{
	const struct weft_trace_comm *comm = member->comm;
	int other = comm->entry.failed ? comm->blamed : comm->awaited;
	size_t at = party_of(graph, member);
	struct trace_party *party = &graph->parties[at];

	if (party->cause != TRACE_DISAGREES && (member->own_call || member->waiter))
		party->lagging = member;
	if (member->waiter)
		add_edge(graph, party_of(graph, member->waiter), at, NULL, member->waiter);
	if (other >= 0)
		add_edge(graph, at, find_rank(graph, comm, other), NULL, NULL);
	else if (member->awaited)
		add_edge(graph, at, party_of(graph, member->awaited), NULL, member);
	if (member->own_call)
		party->cause = TRACE_DISAGREES;
	else if (comm->entry.failed && other < 0 && !member->awaited)
		party->cause = TRACE_FAILED;
}

/*
 * Registering a region is the only call that a target has to make. Weft does the rest for it, so a
 * target that runs and can be reached is not the cause of any other one-sided wait.
 */
static bool needs_peer(const struct weft_trace_conn *conn, const struct trace_party *peer)
{
	return !conn->one_sided || trace_awaited_region(conn, conn->open) ||
	       conn->route == WEFT_NO_PATH || !peer->trace ||
	       peer->trace->condition != WEFT_RUNNING;
}

/* A communicator records its own waits and failures, except the waits of one-sided operations. */
static void link_conns(struct wait_graph *graph, size_t from)
{
	const struct trace *trace = graph->parties[from].trace;
	bool has_comm = graph->parties[from].comm;
	const union weft_trace_page *page;

	TRACE_EACH_PAGE(page, trace, WEFT_TRACE_CONN) {
		const struct weft_trace_conn *conn = &page->conn;
		size_t to;

		if (!conn->peer_pid || (has_comm && (!conn->one_sided || conn->entry.failed)) ||
		    (!conn->entry.failed && !trace_long_wait(conn)))
			continue;
		to = find_process(graph, conn->peer_host, conn->peer_pid);
		if (conn->entry.failed || needs_peer(conn, &graph->parties[to]))
			add_edge(graph, from, to, conn, NULL);
	}
}

/* A rank that is waited for may be held up in another communicator. Those parties are beside it. */
static void link_other_comms(struct wait_graph *graph, size_t from)
{
	const struct trace_party *party = &graph->parties[from];
	size_t to = from;

	while (to && graph->parties[to - 1].trace == party->trace)
		to--;
	for (; to < graph->traced && graph->parties[to].trace == party->trace; to++) {
		const struct trace_party *other = &graph->parties[to];

		if (!graph->nodes[from].awaited && other->id != party->id &&
		    other->comm->awaited >= 0 && !other->comm->entry.closed)
			add_edge(graph, from, to, NULL, NULL);
	}
}

static void count_lost_path(struct wait_graph *graph, size_t at, size_t with,
			    const struct weft_trace_conn *conn)
{
	struct wait_node *node = &graph->nodes[at];

	node->lost_paths++;
	node->lost_with = with;
	graph->parties[at].cut = conn;
}

/* Of the two ends of a connection with no path, the end that has lost more paths is cut off. */
static void find_lost_paths(struct wait_graph *graph, const struct traces *traces)
{
	const union weft_trace_page *page;
	const struct trace *trace;

	TRACE_EACH(trace, traces) {
		TRACE_EACH_PAGE(page, trace, WEFT_TRACE_CONN) {
			size_t here, there;

			if (page->conn.route != WEFT_NO_PATH ||
			    (page->conn.closed_by_owner && !page->entry.failed))
				continue;
			here = find_process(graph, trace->pages->header.host,
					    trace->pages->header.pid);
			there = find_process(graph, page->conn.peer_host, page->conn.peer_pid);
			if (is_dead(&graph->parties[there]) &&
			    !has_failed(&graph->parties[there]) && !graph->nodes[there].awaited)
				continue;
			count_lost_path(graph, there, here, &page->conn);
			count_lost_path(graph, here, there, &page->conn);
		}
	}
}

static bool is_cut_off(struct wait_graph *graph, struct trace_party *party)
{
	size_t process = find_process(graph, party->host, party->pid);
	const struct wait_node *node = &graph->nodes[process],
			       *other = &graph->nodes[node->lost_with];

	party->cut = graph->parties[process].cut;
	return node->lost_paths && (node->lost_paths > other->lost_paths ||
				    (node->lost_paths == other->lost_paths && node > other));
}

/*
 * After a hang the whole job may be killed. So a death is a cause only if a party that waited for
 * the dead party outlived it.
 */
static enum trace_cause cause_of(struct wait_graph *graph, size_t at)
{
	struct trace_party *party = &graph->parties[at];
	bool outlived = false, called = party->comm, joins = !party->pid;

	for (size_t i = graph->nodes[at].last_edge; i; i = graph->edges[i - 1].sibling) {
		const struct trace_party *waiter = &graph->parties[graph->edges[i - 1].from];
		const struct weft_trace_conn *conn = graph->edges[i - 1].conn;

		if (conn && !conn->entry.failed && !party->region)
			party->region = trace_awaited_region(conn, conn->open);
		joins &= waiter->comm && waiter->comm->in_setup;
		outlived |= !is_dead(waiter) || has_failed(waiter);
		called &= party->comm && waiter->comm && waiter->comm->waits_in &&
			  waiter->comm->waits_in <= party->comm->collectives;
	}
	if (party->trace && party->trace->condition == WEFT_STOPPED)
		return TRACE_STOPPED;
	if (is_cut_off(graph, party))
		return TRACE_CUT_OFF;
	if (party->comm && party->comm->aborted && !graph->nodes[at].awaited)
		return TRACE_ABORTED;
	if (is_dead(party) && outlived && !has_failed(party) &&
	    !(party->comm && (party->comm->aborted || party->comm->entry.closed)))
		return TRACE_DEAD;
	if (graph->nodes[at].awaited)
		return TRACE_NO_CAUSE;
	if (!party->trace)
		return joins ? TRACE_MISSING : TRACE_UNSEEN;
	if (party->region)
		return TRACE_UNREGISTERED;
	return called ? TRACE_LATE : TRACE_ABSENT;
}

/* A wait that has ended in a failure counts as longer than any. */
static uint32_t waited_ms(const struct trace_party *waiter, const struct wait_edge *edge)
{
	if (has_failed(waiter))
		return UINT32_MAX;
	if (edge->conn)
		return edge->conn->open->waited_ms;
	if (edge->ahead)
		return (uint32_t)((uint64_t)(trace_time_of(edge->ahead->trace) -
					     edge->ahead->comm->called_at) /
				  WEFT_MSEC);
	return waiter->comm && waiter->comm->awaited >= 0 ? waiter->comm->waited_ms : 0;
}

/*
 * Search breadth first from the culprit. Every party that reaches it, and has no culprit yet,
 * becomes its victim.
 */
static void claim_victims(struct wait_graph *graph, size_t at)
{
	struct trace_party *culprit = &graph->parties[at];
	size_t head = 0, tail = 0;

	culprit->culprit = culprit;
	graph->queue[head++] = at;
	for (; tail < head; tail++) {
		struct trace_party *next = &graph->parties[graph->queue[tail]];

		for (size_t i = graph->nodes[graph->queue[tail]].last_edge; i;
		     i = graph->edges[i - 1].sibling) {
			const struct wait_edge *edge = &graph->edges[i - 1];
			struct trace_party *party = &graph->parties[edge->from];

			if (party == culprit && party->cause == TRACE_DEADLOCK && !party->next) {
				party->next = next;
				party->conn = edge->conn;
				party->ahead = edge->ahead;
			}
			culprit->longest_ms = WEFT_MAX(culprit->longest_ms, waited_ms(party, edge));
			if (party->culprit || party->cause != TRACE_NO_CAUSE)
				continue;
			party->culprit = culprit;
			party->next = next;
			party->conn = edge->conn;
			party->ahead = edge->ahead;
			party->distance = next->distance + 1;
			/* A process's ranks in two communicators are one victim. */
			if (party->trace != next->trace || party->id == next->id)
				culprit->victims++;
			graph->queue[head++] = edge->from;
		}
	}
}

static const struct weft_trace_conn *find_undelivered(const struct trace *trace)
{
	const union weft_trace_page *page;

	TRACE_EACH_PAGE(page, trace, WEFT_TRACE_CONN) {
		const struct weft_trace_open *oldest = trace_long_wait(&page->conn);

		if (trace_is_open(trace, &page->conn) &&
		    (page->conn.unacked || (oldest && oldest->awaits == WEFT_AWAITS_DELIVERY)))
			return &page->conn;
	}
	return NULL;
}

/* A cycle is the program's deadlock only if the network has delivered all that was sent in it. */
static void blame_cycle(struct wait_graph *graph, size_t start)
{
	size_t at = start;

	do {
		struct trace_party *party = &graph->parties[at];

		party->cut = party->trace ? find_undelivered(party->trace) : NULL;
		if (party->cut) {
			party->cause = TRACE_UNDELIVERED;
			claim_victims(graph, at);
			return;
		}
		at = graph->nodes[at].awaited - 1;
	} while (at != start);
	graph->parties[at].cause = has_failed(&graph->parties[at]) ? TRACE_FAILED : TRACE_DEADLOCK;
	claim_victims(graph, at);
}

/*
 * A waiting party that has no culprit yet waits only for other such parties. So following its edges
 * leads into a cycle.
 */
static void find_cycles(struct wait_graph *graph)
{
	for (size_t i = 0; i < graph->count; i++) {
		size_t at = i;

		if (graph->parties[i].culprit || !graph->nodes[i].awaited)
			continue;
		for (; !graph->nodes[at].visited; at = graph->nodes[at].awaited - 1)
			graph->nodes[at].visited = true;
		blame_cycle(graph, at);
	}
}

/* A process that is stopped is named even if those that wait for it are on hosts not read. */
static void name_stopped(struct wait_graph *graph)
{
	for (size_t first = 0, end = 0; first < graph->traced; first = end) {
		const struct trace *trace = graph->parties[first].trace;
		bool is_named = false;

		for (; end < graph->traced && graph->parties[end].trace == trace; end++)
			is_named |= graph->parties[end].cause != TRACE_NO_CAUSE;
		if (!is_named && trace->condition == WEFT_STOPPED)
			graph->parties[first].cause = TRACE_STOPPED;
	}
}

static void judge(struct wait_graph *graph, const struct trace_job *job)
{
	add_parties(graph, &job->traces);
	index_parties(graph);
	for (size_t i = 0; i < job->member_count; i++)
		link_member(graph, &job->members[i]);
	for (size_t i = 0; i < graph->traced; i++)
		if (!i || graph->parties[i].trace != graph->parties[i - 1].trace)
			link_conns(graph, i);
	for (size_t i = 0; i < graph->traced; i++)
		if (graph->parties[i].comm && graph->nodes[i].last_edge &&
		    graph->parties[i].cause == TRACE_NO_CAUSE)
			link_other_comms(graph, i);
	find_lost_paths(graph, &job->traces);
	for (size_t i = 0; i < graph->count; i++)
		if (graph->parties[i].cause == TRACE_NO_CAUSE &&
		    (graph->nodes[i].last_edge || graph->nodes[i].awaited))
			graph->parties[i].cause = cause_of(graph, i);
	name_stopped(graph);
	for (enum trace_cause cause = 0; cause < TRACE_UNDELIVERED; cause++)
		for (size_t i = 0; i < graph->count; i++)
			if (graph->parties[i].cause == cause)
				claim_victims(graph, i);
	find_cycles(graph);
}

struct trace_party *trace_blame(const struct trace_job *job, size_t *count)
{
	size_t capacity = PER_PAGE * trace_count_pages(&job->traces) + 1;
	struct wait_graph graph = { .parties = calloc(capacity, sizeof(*graph.parties)),
				    .nodes = calloc(capacity, sizeof(*graph.nodes)),
				    .edges = calloc(capacity, sizeof(*graph.edges)),
				    .queue = calloc(capacity, sizeof(*graph.queue)),
				    .by_process = calloc(capacity, sizeof(*graph.by_process)),
				    .by_rank = calloc(capacity, sizeof(*graph.by_rank)) };
	bool good = graph.parties && graph.nodes && graph.edges && graph.queue &&
		    graph.by_process && graph.by_rank;

	if (good)
		judge(&graph, job);
	else
		free(graph.parties);
	free(graph.nodes);
	free(graph.edges);
	free(graph.queue);
	free(graph.by_process);
	free(graph.by_rank);
	*count = graph.count;
	return good ? graph.parties : NULL;
}
