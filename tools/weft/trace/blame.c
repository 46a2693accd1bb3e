/*
 * Finding who holds up whom. Each wait, and each failure that another party caused, is an edge
 * between two parties. A party is a culprit if some party waits for it, and it is itself in trouble
 * or waits for nobody. Every other party is a victim of the first culprit that it can reach along
 * the edges. Parties that reach no culprit are in a deadlock.
 */
#include <stdlib.h>
#include <string.h>

#include "tools/weft/trace/trace.h"

struct wait_edge {
	size_t from, to;
	const struct weft_trace_conn *conn;
	size_t sibling; /* the next edge to the same party, counted from 1; or 0 */
};

struct wait_node {
	size_t last_edge;  /* the latest edge to this party, counted from 1; or 0 */
	size_t awaited;    /* one party that this party has an edge to, counted from 1; or 0 */
	size_t lost_paths; /* connections of this party, or to it, that have no path */
	size_t lost_with;  /* the party at the other end of the latest such connection */
};

/* No array is ever reallocated. Each has space for two elements for every page of the traces. */
struct wait_graph {
	struct trace_party *parties;
	struct wait_node *nodes;
	struct wait_edge *edges;
	size_t *queue;
	size_t count, traced, edge_count;
};

static bool is_dead(const struct trace_party *party)
{
	return party->trace && party->trace->condition == WEFT_DEAD;
}

static bool has_failed(const struct trace_party *party)
{
	const union weft_trace_page *page;

	if (party->comm)
		return party->comm->entry.failed;
	if (!party->trace)
		return false;
	TRACE_EACH_PAGE(page, party->trace, WEFT_TRACE_CONN)
		if (page->entry.failed)
			return true;
	return false;
}

/* The library keeps only the first 31 bytes of a host's name. */
static bool is_process(const struct trace_party *party, const char *host, int pid)
{
	return party->pid == pid && !strncmp(party->host, host, 31);
}

static size_t add_party(struct wait_graph *graph, struct trace_party party)
{
	party.cause = TRACE_NO_CAUSE;
	graph->parties[graph->count] = party;
	return graph->count++;
}

static int64_t started_at(const struct wait_graph *graph, size_t party)
{
	return graph->parties[party].trace->pages->header.started_at;
}

/*
 * Find a process's party, or add one. If several processes have had the pid, the latest is found.
 */
static size_t find_process(struct wait_graph *graph, const char *host, int pid)
{
	size_t best = graph->count;

	for (size_t i = 0; i < graph->count; i++) {
		if (!is_process(&graph->parties[i], host, pid))
			continue;
		if (best == graph->count ||
		    (i < graph->traced && started_at(graph, i) > started_at(graph, best)))
			best = i;
	}
	if (best < graph->count)
		return best;
	return add_party(graph, (struct trace_party){ .host = host, .pid = pid, .rank = -1 });
}

static size_t find_rank(struct wait_graph *graph, const struct weft_trace_comm *comm, int rank)
{
	for (size_t i = 0; i < graph->count; i++)
		if (graph->parties[i].id == comm->id && graph->parties[i].rank == rank)
			return i;
	return add_party(graph, (struct trace_party){ .host = comm->peer_host,
						      .pid = comm->peer_pid,
						      .rank = rank,
						      .id = comm->id });
}

static void add_edge(struct wait_graph *graph, size_t from, size_t to,
		     const struct weft_trace_conn *conn)
{
	if (from == to)
		return;
	graph->edges[graph->edge_count++] =
		(struct wait_edge){ from, to, conn, graph->nodes[to].last_edge };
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
			if (page->comm.id)
				add_party(graph,
					  (struct trace_party){ trace, &page->comm, header->host,
								header->pid, page->comm.rank,
								.id = page->comm.id });
		}
		if (graph->count == before)
			add_party(graph, (struct trace_party){ trace, NULL, header->host,
							       header->pid, .rank = header->rank });
	}
	graph->traced = graph->count;
}

static bool is_same_call(const struct weft_trace_call *a, const struct weft_trace_call *b)
{
	return a->count == b->count && a->root == b->root && a->collective == b->collective &&
	       a->type == b->type && a->op == b->op;
}

static const struct weft_trace_call *call_of(const struct trace_party *party, uint32_t id,
					     uint64_t number)
{
	return party->id == id && party->comm ? trace_find_call(party->comm, number) : NULL;
}

/*
 * If most ranks made the same call as collective `number`, mark the other ranks as disagreeing.
 * Returns one marked rank, or NULL.
 */
static struct trace_party *mark_minority(struct wait_graph *graph, uint32_t id, uint64_t number)
{
	const struct weft_trace_call *usual = NULL, *call;
	struct trace_party *party, *end = graph->parties + graph->traced, *odd = NULL;
	long margin = 0;

	/* This is the Boyer-Moore vote: one pass finds a candidate, and a second confirms it. */
	for (party = graph->parties; party < end; party++) {
		call = call_of(party, id, number);
		if (!call)
			continue;
		if (!margin)
			usual = call;
		margin += is_same_call(usual, call) ? 1 : -1;
	}
	margin = 0;
	for (party = graph->parties; usual && party < end; party++) {
		call = call_of(party, id, number);
		if (call)
			margin += is_same_call(usual, call) ? 1 : -1;
	}
	for (party = graph->parties; margin > 0 && party < end; party++) {
		call = call_of(party, id, number);
		if (call && !is_same_call(usual, call)) {
			odd = party;
			odd->cause = TRACE_DISAGREES;
			odd->own_call = call;
			odd->usual_call = usual;
		}
	}
	return odd;
}

/* The rank that finds a mismatch may well have made the right call, so the minority is blamed. */
static void blame_minority(struct wait_graph *graph, size_t finder)
{
	const struct weft_trace_comm *comm = graph->parties[finder].comm;
	struct trace_party *odd = NULL;

	for (uint64_t age = WEFT_MIN(comm->collectives, WEFT_TRACE_CALLS); age && !odd; age--)
		odd = mark_minority(graph, comm->id, comm->collectives - age + 1);
	if (odd)
		add_edge(graph, finder, (size_t)(odd - graph->parties), NULL);
	else
		graph->parties[finder].cause = TRACE_FAILED;
}

static void link_rank(struct wait_graph *graph, size_t from)
{
	const struct weft_trace_comm *comm = graph->parties[from].comm;
	int other = comm->entry.failed ? comm->blamed : comm->awaited;

	if (other >= 0)
		add_edge(graph, from, find_rank(graph, comm, other), NULL);
	else if (comm->entry.failed && graph->parties[from].cause == TRACE_NO_CAUSE)
		blame_minority(graph, from);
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
			add_edge(graph, from, to, conn);
	}
}

/* A rank that is waited for may be held up in another communicator. */
static void link_other_comms(struct wait_graph *graph, size_t from)
{
	const struct trace_party *party = &graph->parties[from];

	for (size_t to = 0; to < graph->traced && !graph->nodes[from].awaited; to++) {
		const struct trace_party *other = &graph->parties[to];

		if (other->trace == party->trace && other->id != party->id && other->comm &&
		    other->comm->awaited >= 0 && !other->comm->entry.closed)
			add_edge(graph, from, to, NULL);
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
	bool outlived = false, called = party->comm;

	for (size_t i = graph->nodes[at].last_edge; i; i = graph->edges[i - 1].sibling) {
		const struct trace_party *waiter = &graph->parties[graph->edges[i - 1].from];
		const struct weft_trace_conn *conn = graph->edges[i - 1].conn;

		if (conn && !conn->entry.failed && !party->region)
			party->region = trace_awaited_region(conn, conn->open);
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
		return TRACE_UNSEEN;
	if (party->region)
		return TRACE_UNREGISTERED;
	return called ? TRACE_LATE : TRACE_ABSENT;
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

		culprit->current |= next->trace && !is_dead(next);
		for (size_t i = graph->nodes[graph->queue[tail]].last_edge; i;
		     i = graph->edges[i - 1].sibling) {
			const struct wait_edge *edge = &graph->edges[i - 1];
			struct trace_party *party = &graph->parties[edge->from];

			if (party == culprit && party->cause == TRACE_DEADLOCK && !party->next) {
				party->next = next;
				party->conn = edge->conn;
			}
			if (party->culprit || party->cause != TRACE_NO_CAUSE)
				continue;
			party->culprit = culprit;
			party->next = next;
			party->conn = edge->conn;
			party->distance = next->distance + 1;
			/* A process's ranks in two communicators are one victim. */
			if (party->trace != next->trace || party->id == next->id)
				culprit->victims++;
			graph->queue[head++] = edge->from;
		}
	}
}

/*
 * A waiting party that has no culprit yet waits only for other such parties. So following its edges
 * for as many steps as there are parties ends inside a cycle.
 */
static void find_cycles(struct wait_graph *graph)
{
	for (size_t i = 0; i < graph->count; i++) {
		size_t at = i;

		if (graph->parties[i].culprit || !graph->nodes[i].awaited)
			continue;
		for (size_t steps = 0; steps < graph->count; steps++)
			at = graph->nodes[at].awaited - 1;
		graph->parties[at].cause =
			has_failed(&graph->parties[at]) ? TRACE_FAILED : TRACE_DEADLOCK;
		claim_victims(graph, at);
	}
}

static void judge(struct wait_graph *graph, const struct traces *traces)
{
	add_parties(graph, traces);
	for (size_t i = 0; i < graph->traced; i++) {
		if (graph->parties[i].comm)
			link_rank(graph, i);
		if (!i || graph->parties[i].trace != graph->parties[i - 1].trace)
			link_conns(graph, i);
	}
	for (size_t i = 0; i < graph->traced; i++)
		if (graph->parties[i].comm && graph->nodes[i].last_edge &&
		    graph->parties[i].cause == TRACE_NO_CAUSE)
			link_other_comms(graph, i);
	find_lost_paths(graph, traces);
	for (size_t i = 0; i < graph->count; i++)
		if (graph->parties[i].cause == TRACE_NO_CAUSE &&
		    (graph->nodes[i].last_edge || graph->nodes[i].awaited))
			graph->parties[i].cause = cause_of(graph, i);
	for (enum trace_cause cause = 0; cause < TRACE_DEADLOCK; cause++)
		for (size_t i = 0; i < graph->count; i++)
			if (graph->parties[i].cause == cause)
				claim_victims(graph, i);
	find_cycles(graph);
}

struct trace_party *trace_blame(const struct traces *traces, size_t *count)
{
	struct wait_graph graph = { 0 };
	size_t capacity = 1;
	bool good;

	for (size_t i = 0; i < traces->count; i++)
		capacity += 2 * traces->items[i].count;
	graph.parties = calloc(capacity, sizeof(*graph.parties));
	graph.nodes = calloc(capacity, sizeof(*graph.nodes));
	graph.edges = calloc(capacity, sizeof(*graph.edges));
	graph.queue = calloc(capacity, sizeof(*graph.queue));
	good = graph.parties && graph.nodes && graph.edges && graph.queue;
	if (good)
		judge(&graph, traces);
	else
		free(graph.parties);
	free(graph.nodes);
	free(graph.edges);
	free(graph.queue);
	*count = graph.count;
	return good ? graph.parties : NULL;
}
