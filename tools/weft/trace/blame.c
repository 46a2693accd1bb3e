/*
 * Who holds up whom. Each wait and each second-hand failure is an edge between two parties. A party
 * that is waited for, and is itself in trouble or waits for nobody, is a culprit. Every other is
 * put down to the first culprit that it reaches, and those that reach none are in a deadlock.
 */
#include <stdlib.h>
#include <string.h>

#include "tools/weft/trace/trace.h"

struct edge {
	size_t from, to;
	const struct weft_trace_conn *conn;
	size_t sibling; /* the next edge to the same party, counted from 1; or 0 */
};

struct node {
	size_t last_edge; /* to it, counted from 1 */
	size_t awaited;   /* one party that it has an edge to, counted from 1 */
	size_t cuts, cut_with;
};

/* No array moves: each has room for a party and two edges for every page. */
struct graph {
	struct trace_party *parties;
	struct node *nodes;
	struct edge *edges;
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

	if (party->comm || !party->trace)
		return party->comm && party->comm->entry.failed;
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

static size_t add_party(struct graph *graph, struct trace_party party)
{
	party.cause = TRACE_NO_CAUSE;
	graph->parties[graph->count] = party;
	return graph->count++;
}

/* Of processes that have had the same id, the last. */
static size_t find_process(struct graph *graph, const char *host, int pid)
{
	size_t best = graph->count;

	for (size_t i = 0; i < graph->count; i++)
		if (is_process(&graph->parties[i], host, pid) &&
		    (best == graph->count ||
		     (i < graph->traced &&
		      graph->parties[i].trace->pages->head.started_at >
			      graph->parties[best].trace->pages->head.started_at)))
			best = i;
	return best < graph->count
		       ? best
		       : add_party(graph,
				   (struct trace_party){ .host = host, .pid = pid, .rank = -1 });
}

static size_t find_rank(struct graph *graph, const struct weft_trace_comm *comm, int rank)
{
	for (size_t i = 0; i < graph->count; i++)
		if (graph->parties[i].id == comm->id && graph->parties[i].rank == rank)
			return i;
	return add_party(graph, (struct trace_party){ .host = comm->peer_host,
						      .pid = comm->peer_pid,
						      .rank = rank,
						      .id = comm->id });
}

static void add_edge(struct graph *graph, size_t from, size_t to,
		     const struct weft_trace_conn *conn)
{
	if (from == to)
		return;
	graph->edges[graph->edge_count++] =
		(struct edge){ from, to, conn, graph->nodes[to].last_edge };
	graph->nodes[to].last_edge = graph->edge_count;
	graph->nodes[from].awaited = to + 1;
}

static void add_parties(struct graph *graph, const struct traces *traces)
{
	const union weft_trace_page *page;
	const struct trace *trace;

	TRACE_EACH(trace, traces) {
		const struct weft_trace_header *head = &trace->pages->head;
		size_t before = graph->count;

		TRACE_EACH_PAGE(page, trace, WEFT_TRACE_COMM) {
			if (page->comm.id)
				add_party(graph, (struct trace_party){
							 trace, &page->comm, head->host, head->pid,
							 page->comm.rank, .id = page->comm.id });
		}
		if (graph->count == before)
			add_party(graph, (struct trace_party){ trace, NULL, head->host, head->pid,
							       .rank = head->rank });
	}
	graph->traced = graph->count;
}

static bool is_alike(const struct weft_trace_call *a, const struct weft_trace_call *b)
{
	return a->count == b->count && a->root == b->root && a->collective == b->collective &&
	       a->type == b->type && a->op == b->op;
}

static const struct weft_trace_call *call_of(const struct trace_party *party, uint32_t id,
					     uint64_t number)
{
	return party->id == id && party->comm ? trace_find_call(party->comm, number) : NULL;
}

/* If most ranks made one call as that collective, mark the others. Returns one of those, or NULL.
 */
static struct trace_party *mark_minority(struct graph *graph, uint32_t id, uint64_t number)
{
	const struct weft_trace_call *usual = NULL, *call;
	struct trace_party *party, *end = graph->parties + graph->traced, *odd = NULL;
	long lead = 0;

	for (party = graph->parties; party < end; party++) {
		if ((call = call_of(party, id, number))) {
			usual = lead ? usual : call;
			lead += is_alike(usual, call) ? 1 : -1;
		}
	}
	for (party = graph->parties, lead = 0; usual && party < end; party++)
		if ((call = call_of(party, id, number)))
			lead += is_alike(usual, call) ? 1 : -1;
	for (party = graph->parties; lead > 0 && party < end; party++) {
		if ((call = call_of(party, id, number)) && !is_alike(usual, call)) {
			odd = party;
			odd->cause = TRACE_DISAGREES;
			odd->own_call = call;
			odd->usual_call = usual;
		}
	}
	return odd;
}

/* Whoever finds a disagreement may well be in the right. */
static void blame_minority(struct graph *graph, size_t finder)
{
	const struct weft_trace_comm *comm = graph->parties[finder].comm;
	struct trace_party *odd = NULL;

	for (uint64_t back = WEFT_MIN(comm->collectives, WEFT_TRACE_CALLS); back && !odd; back--)
		odd = mark_minority(graph, comm->id, comm->collectives - back + 1);
	if (odd)
		add_edge(graph, finder, (size_t)(odd - graph->parties), NULL);
	else
		graph->parties[finder].cause = TRACE_FAILED;
}

static void link_rank(struct graph *graph, size_t from)
{
	const struct weft_trace_comm *comm = graph->parties[from].comm;
	int other = comm->entry.failed ? comm->blamed : comm->awaited;

	if (other >= 0)
		add_edge(graph, from, find_rank(graph, comm, other), NULL);
	else if (comm->entry.failed && graph->parties[from].cause == TRACE_NO_CAUSE)
		blame_minority(graph, from);
}

static void link_process(struct graph *graph, size_t from)
{
	const union weft_trace_page *page;

	TRACE_EACH_PAGE(page, graph->parties[from].trace, WEFT_TRACE_CONN) {
		const struct weft_trace_conn *conn = &page->conn;
		const struct weft_trace_open *oldest = trace_oldest(conn);

		if (conn->peer_pid &&
		    (conn->entry.failed || (oldest && oldest->waited_ms >= TRACE_LONG_MS)))
			add_edge(graph, from, find_process(graph, conn->peer_host, conn->peer_pid),
				 conn);
	}
}

/* A rank that is waited for may be held up in another communicator. */
static void link_elsewhere(struct graph *graph, size_t from)
{
	const struct trace_party *party = &graph->parties[from];

	for (size_t to = 0; to < graph->traced && !graph->nodes[from].awaited; to++) {
		const struct trace_party *other = &graph->parties[to];

		if (other->trace == party->trace && other->id != party->id && other->comm &&
		    other->comm->awaited >= 0 && !other->comm->entry.closed)
			add_edge(graph, from, to, NULL);
	}
}

static void count_cut(struct graph *graph, size_t at, size_t with,
		      const struct weft_trace_conn *conn)
{
	struct node *node = &graph->nodes[at];

	node->cuts++;
	node->cut_with = with;
	graph->parties[at].cut = conn;
}

/* Of a lost path's two ends, that which has lost more is the one that is cut off. */
static void find_cuts(struct graph *graph, const struct traces *traces)
{
	const union weft_trace_page *page;
	const struct trace *trace;

	TRACE_EACH(trace, traces) {
		TRACE_EACH_PAGE(page, trace, WEFT_TRACE_CONN) {
			size_t here, there;

			if (page->conn.route != WEFT_NO_PATH ||
			    (page->conn.closed_by_owner && !page->entry.failed))
				continue;
			here = find_process(graph, trace->pages->head.host, trace->pages->head.pid);
			there = find_process(graph, page->conn.peer_host, page->conn.peer_pid);
			if (is_dead(&graph->parties[there]) &&
			    !has_failed(&graph->parties[there]) && !graph->nodes[there].awaited)
				continue;
			count_cut(graph, there, here, &page->conn);
			count_cut(graph, here, there, &page->conn);
		}
	}
}

static bool is_cut_off(struct graph *graph, struct trace_party *party)
{
	size_t process = find_process(graph, party->host, party->pid);
	const struct node *node = &graph->nodes[process], *other = &graph->nodes[node->cut_with];

	party->cut = graph->parties[process].cut;
	return node->cuts &&
	       (node->cuts > other->cuts || (node->cuts == other->cuts && node > other));
}

/* After a hang the whole job may be killed. A death is a cause only if someone has outlived it. */
static enum trace_cause cause_of(struct graph *graph, size_t at)
{
	struct trace_party *party = &graph->parties[at];
	bool outlived = false, called = party->comm;

	for (size_t i = graph->nodes[at].last_edge; i; i = graph->edges[i - 1].sibling) {
		const struct trace_party *waiter = &graph->parties[graph->edges[i - 1].from];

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
	return !party->trace ? TRACE_UNSEEN : called ? TRACE_LATE : TRACE_ABSENT;
}

/* Put all who reach the culprit, and no other yet, down to it. */
static void claim_victims(struct graph *graph, size_t at)
{
	struct trace_party *culprit = &graph->parties[at];
	size_t head = 0, tail = 0;

	culprit->culprit = culprit;
	for (graph->queue[head++] = at; tail < head; tail++) {
		struct trace_party *next = &graph->parties[graph->queue[tail]];

		culprit->current |= next->trace && !is_dead(next);
		for (size_t i = graph->nodes[graph->queue[tail]].last_edge; i;
		     i = graph->edges[i - 1].sibling) {
			const struct edge *edge = &graph->edges[i - 1];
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
			culprit->victims += party->trace != next->trace || party->id == next->id;
			graph->queue[head++] = edge->from;
		}
	}
}

/* Whoever is left waits only for others who are, so as many steps as there are parties end in a
 * circle. */
static void find_circles(struct graph *graph)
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

static void judge(struct graph *graph, const struct traces *traces)
{
	add_parties(graph, traces);
	for (size_t i = 0; i < graph->traced; i++)
		(graph->parties[i].comm ? link_rank : link_process)(graph, i);
	for (size_t i = 0; i < graph->traced; i++)
		if (graph->parties[i].comm && graph->nodes[i].last_edge &&
		    graph->parties[i].cause == TRACE_NO_CAUSE)
			link_elsewhere(graph, i);
	find_cuts(graph, traces);
	for (size_t i = 0; i < graph->count; i++)
		if (graph->parties[i].cause == TRACE_NO_CAUSE &&
		    (graph->nodes[i].last_edge || graph->nodes[i].awaited))
			graph->parties[i].cause = cause_of(graph, i);
	for (enum trace_cause cause = 0; cause < TRACE_DEADLOCK; cause++)
		for (size_t i = 0; i < graph->count; i++)
			if (graph->parties[i].cause == cause)
				claim_victims(graph, i);
	find_circles(graph);
}

struct trace_party *trace_blame(const struct traces *traces, size_t *count)
{
	struct graph graph = { 0 };
	size_t room = 1;
	bool good;

	for (size_t i = 0; i < traces->count; i++)
		room += 2 * traces->items[i].count;
	graph.parties = calloc(room, sizeof(*graph.parties));
	graph.nodes = calloc(room, sizeof(*graph.nodes));
	graph.edges = calloc(room, sizeof(*graph.edges));
	graph.queue = calloc(room, sizeof(*graph.queue));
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
