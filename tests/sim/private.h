/* What the simulator's files share. */
#ifndef WEFT_TESTS_SIM_PRIVATE_H
#define WEFT_TESTS_SIM_PRIVATE_H

#include "base/util.h"
#include "tests/sim/sim.h"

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

/* queues.c. The first three are a context's operations; flush_queues() needs the lock. */
int simulate_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);
int simulate_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
int simulate_poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *wcs);
void flush_queues(struct sim_qp *qp);
void start_scattering(void);

#endif
