/* What the simulator's files share. */
#ifndef WEFT_TESTS_SIM_PRIVATE_H
#define WEFT_TESTS_SIM_PRIVATE_H

#include "base/util.h"
#include "tests/sim/sim.h"

#define PAGE 4096

#define RULE(condition, rule)                                                                      \
	do {                                                                                       \
		if (!(condition))                                                                  \
			broken(rule);                                                              \
	} while (0)

_Noreturn void broken(const char *rule);
const char *root_folder(void);

static inline struct sim_qp *shared_qp(const struct ibv_qp *qp)
{
	return &sim_fabric()->qps[qp->handle];
}

/* contexts.c */
struct sim_device *device_of_context(const struct ibv_context *context);

/* fabric.c. These need the lock. */
extern struct sim_usage usage;
/* Take the first entry of a table whose first word is 0, and return its index. */
uint32_t take_slot(struct sim_slots *slots, const void *table, size_t entry_bytes, uint32_t count);
void free_slot(struct sim_slots *slots, uint32_t index);
/* Take the lock for a call that would enter the kernel. */
void lock_for_control(void);

/* gids.c */
void lay_out_gids(struct sim_device *device, int port, unsigned number);

/* drivers.c */
enum sim_driver chosen_driver(void);
/* Returns false, with errno as the driver leaves it, if it refuses. It may raise the capacities. */
bool driver_size_qp(const struct sim_device *device, struct ibv_qp_cap *cap, uint32_t *bytes);
uint32_t driver_size_cq(const struct sim_device *device, uint32_t entries);
/* A change of state puts the ECE options that were set into force. */
void driver_apply_ece(const struct sim_device *device, struct sim_qp *qp);
/* Whether the kernel takes that route from the port: 0 or an errno. */
int kernel_check_route(const struct sim_port *port, const struct ibv_ah_attr *route);

/* queues.c. The first three are a context's operations; the next two need the lock. */
int simulate_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);
int simulate_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
int simulate_poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *wcs);
void flush_queues(struct sim_qp *qp);
void land_held_writes(void);
void start_scattering(void);

#endif
