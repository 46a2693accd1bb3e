/* The one cluster of GPUs that a test plans for: a kind of host, and a graph of such hosts. */
#ifndef WEFT_TESTS_UNIT_CLUSTER_H
#define WEFT_TESTS_UNIT_CLUSTER_H

#include <stdio.h>

#include "collectives/plans/plan.h"

extern const struct weft_graph_rules usual;
/* The host's GPUs. A test may reorder them or use fewer. */
extern char buses[WEFT_MAX_LOCAL_RANKS][16];
extern int local_ranks;
extern struct weft_rank_topo rank_topos[WEFT_MAX_LOCAL_RANKS];
extern struct weft_graph graph;

/* A suite's .fini. */
void free_cluster(void);
/* Take the host from a topology file, and close the file. */
void read_host(FILE *file);
/* The same for a file of tests/data/topo. */
void read_machine(const char *name);
/*
 * Each GPU has a PCIe switch of its own, with `nics` NICs. `links` gives the number of NVLinks
 * between two GPUs. If it is NULL, the GPUs go to an NVSwitch.
 */
void make_host(int gpus, int nics, int (*links)(int from, int to));
/* Set rank_topos for a host that has ranks on its first `count` GPUs. */
void describe_ranks(int count);
void compute_graph(int hosts, struct weft_graph_rules rules);
/* What the cost model chooses for a call whose count has so many bytes. */
enum weft_algorithm choice_for(enum weft_collective collective, size_t bytes);

/* Prove the plans, and return the loads of all hosts together. */
struct weft_loads check_rooted_plans(enum weft_collective collective, enum weft_algorithm algorithm,
				     int root, bool in_place);
/* The same with root 1, and in place unless it is an all-to-all. */
struct weft_loads check_plans(enum weft_collective collective, enum weft_algorithm algorithm);
/* Assert that every rail sends and receives the same amount, which is not zero. */
void check_even(struct weft_loads loads);

#endif
