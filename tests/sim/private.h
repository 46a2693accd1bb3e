/* Declarations that the files of the simulated libibverbs share. */
#ifndef WEFT_TESTS_SIM_PRIVATE_H
#define WEFT_TESTS_SIM_PRIVATE_H

#include "base/util.h"
#include "tests/sim/sim.h"

#define PAGE 4096

/* Print the rule and abort the process unless the condition holds. */
#define RULE(condition, rule)                                                                      \
	do {                                                                                       \
		if (!(condition))                                                                  \
			rule_broken(rule);                                                         \
	} while (0)

_Noreturn void rule_broken(const char *rule);
const char *root_folder(void);

static inline struct sim_qp *shared_qp(const struct ibv_qp *qp)
{
	return &sim_fabric()->qps[qp->handle];
}

/* contexts.c */
struct sim_device *device_of_context(const struct ibv_context *context);

/* fabric.c */
/* The fabric's lock guards this. */
extern struct sim_usage usage;
/*
 * Take a table's first free entry, which is one whose first word is 0, and return its index. The
 * caller holds the fabric's lock, as it does for free_slot().
 */
uint32_t take_slot(struct sim_slots *slots, const void *table, size_t entry_bytes, uint32_t count);
void free_slot(struct sim_slots *slots, uint32_t index);
/* Take the fabric's lock, and count a call that would enter the kernel. */
void lock_for_control(void);

/* gids.c */
void lay_out_gids(struct sim_device *device, int port, unsigned number);

/* drivers.c */
enum sim_driver chosen_driver(void);
/*
 * Size a queue pair as the driver does, which may raise the capacities. If the driver refuses, this
 * returns false and leaves errno as the driver would.
 */
bool driver_size_qp(const struct sim_device *device, struct ibv_qp_cap *cap, uint32_t *bytes);
/* Return the bytes that the driver pins for a completion queue. */
uint32_t driver_size_cq(const struct sim_device *device, uint32_t entries);
/* Put the ECE options that were set into force, as a change of state does. */
void driver_apply_ece(const struct sim_device *device, struct sim_qp *qp);
/* Return 0 if the kernel accepts the address vector on the port, or else an errno. */
int kernel_check_route(const struct sim_port *port, const struct ibv_ah_attr *ah_attr);

/* switches.c */
/* Whether the work request can move now. If so, *len is lowered to the bytes that can. */
bool switches_pass(struct sim_qp *qp, const struct sim_qp *peer, const struct sim_wr *wr,
		   uint32_t *len);

/* datapath.c */
int simulate_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);
int simulate_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
int simulate_poll_cq(struct ibv_cq *cq, int limit, struct ibv_wc *wcs);
/* Move the queue pair to the error state and flush its work. The caller holds the lock. */
void flush_queues(struct sim_qp *qp);
/* Land what `holds_relaxed_writes` has held back. The caller holds the lock. */
void land_held_writes(void);
/* Start the thread that executes the work of devices with `scatter`, unless it is running. */
void start_scattering(void);

#endif
