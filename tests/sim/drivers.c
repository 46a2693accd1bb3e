/*
 * What differs between drivers. Each rule names its source, which is a path in rdma-core unless the
 * comment says Linux. ofed-pod answers as mlx5 does, apart from its GID table, which gids.c lays
 * out.
 */
#include <stdlib.h>
#include <string.h>

#include "tests/sim/private.h"

#define MELLANOX 0x15b3

enum sim_driver chosen_driver(void)
{
	const char *name = getenv("SIM_DRIVER");

	if (!name || !strcmp(name, "mlx5"))
		return SIM_MLX5;
	if (!strcmp(name, "bnxt_re"))
		return SIM_BNXT_RE;
	RULE(!strcmp(name, "ofed-pod"), "SIM_DRIVER is not mlx5, bnxt_re or ofed-pod");
	return SIM_OFED_POD;
}

static uint32_t round_up_pow2(uint32_t least)
{
	uint32_t power = 1;

	while (power < least)
		power *= 2;
	return power;
}

/*
 * providers/mlx5/verbs.c, mlx5_calc_sq_size and mlx5_calc_rq_size. An RC queue's WQE has 192 bytes
 * of segments before its data, and any space that the rounding leaves is reported as inline
 * capacity.
 */
static bool size_mlx5_qp(const struct sim_device *device, struct ibv_qp_cap *cap, uint32_t *bytes)
{
	uint32_t data =
		WEFT_MAX(16 * cap->max_send_sge, WEFT_ROUND_UP(4 + cap->max_inline_data, 16u));
	uint32_t entry = WEFT_ROUND_UP(192 + data, 64u);

	if (cap->max_inline_data > device->max_inline) {
		errno = EINVAL;
		return false;
	}
	cap->max_inline_data = WEFT_MIN(entry - 192 - 4, device->max_inline);
	*bytes = WEFT_ROUND_UP(round_up_pow2(cap->max_send_wr * entry) +
				       round_up_pow2(cap->max_recv_wr) * 16,
			       (uint32_t)PAGE);
	return true;
}

/*
 * providers/bnxt_re/verbs.c, bnxt_re_get_sqmem_size and bnxt_re_get_rqmem_size, with WQEs of a
 * fixed size. A WQE holds 96 inline bytes (BNXT_RE_MAX_INLINE_SIZE). A request for more fails
 * without setting errno.
 */
static bool size_bnxt_re_qp(const struct sim_device *device, const struct ibv_qp_cap *cap,
			    uint32_t *bytes)
{
	*bytes = WEFT_ROUND_UP(round_up_pow2(cap->max_send_wr + 129) * 128, (uint32_t)PAGE) +
		 WEFT_ROUND_UP(round_up_pow2(cap->max_recv_wr + 1) * 128, (uint32_t)PAGE);
	return cap->max_inline_data <= WEFT_MIN(device->max_inline, 96);
}

bool driver_size_qp(const struct sim_device *device, struct ibv_qp_cap *cap, uint32_t *bytes)
{
	return device->driver == SIM_BNXT_RE ? size_bnxt_re_qp(device, cap, bytes)
					     : size_mlx5_qp(device, cap, bytes);
}

/* providers/mlx5/verbs.c, create_cq; and providers/bnxt_re/verbs.c, bnxt_re_create_cq. */
uint32_t driver_size_cq(const struct sim_device *device, uint32_t entries)
{
	if (device->driver == SIM_BNXT_RE)
		return WEFT_ROUND_UP(round_up_pow2(2 * entries + 1) * 32, (uint32_t)PAGE);
	return WEFT_ROUND_UP(round_up_pow2(entries + 1) * 64, (uint32_t)PAGE);
}

/*
 * providers/mlx5/verbs.c, mlx5_query_ece: it always succeeds and names the vendor, with options of
 * 0 if the firmware or the kernel has no ECE. bnxt_re has neither call, so libibverbs/dummy_ops.c
 * answers.
 */
int ibv_query_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
	if (device_of_context(qp->context)->driver == SIM_BNXT_RE)
		return EOPNOTSUPP;
	*ece = (struct ibv_ece){ .vendor_id = MELLANOX, .options = shared_qp(qp)->ece_reported };
	return 0;
}

/* providers/mlx5/verbs.c, mlx5_set_ece: a query gives 0 from now until the next change of state. */
int ibv_set_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
	const struct sim_device *device = device_of_context(qp->context);
	struct sim_qp *shared = shared_qp(qp);

	if (device->driver == SIM_BNXT_RE)
		return EOPNOTSUPP;
	if (ece->comp_mask || ece->vendor_id != MELLANOX)
		return EINVAL;
	if (!device->ece_options)
		return EOPNOTSUPP;
	RULE(shared->attr.qp_state == IBV_QPS_INIT, "ECE is set before RTR");
	shared->ece_asked = ece->options;
	shared->ece_reported = 0;
	return 0;
}

/* providers/mlx5/verbs.c, mlx5_modify_qp: the firmware answers with the options that it took. */
void driver_apply_ece(const struct sim_device *device, struct sim_qp *qp)
{
	if (qp->ece_asked)
		qp->ece_reported = qp->ece_in_force = qp->ece_asked & device->ece_options;
	qp->ece_asked = 0;
}

/*
 * Linux, drivers/infiniband/core/verbs.c: rdma_check_ah_attr demands a GRH on RoCE and on a port
 * that requires one, and rdma_fill_sgid_attr demands a GID entry that exists. Under OFED,
 * ib_resolve_eth_dmac also refuses an entry of another namespace. The rule for OFED comes from the
 * reports of NCCL's users (github.com/NVIDIA/nccl/issues/1573), and not from OFED's source.
 */
int kernel_check_route(const struct sim_port *port, const struct ibv_ah_attr *ah_attr)
{
	const struct sim_gid *source = &port->gids[ah_attr->grh.sgid_index % SIM_GIDS];
	bool needs_grh = port->attr.link_layer == IBV_LINK_LAYER_ETHERNET ||
			 port->attr.flags & IBV_QPF_GRH_REQUIRED;

	if (!ah_attr->is_global)
		return needs_grh ? EINVAL : 0;
	if (ah_attr->grh.sgid_index >= SIM_GIDS)
		return EINVAL;
	if (source->state == SIM_FOREIGN)
		return ENODEV;
	return source->state == SIM_HOLE ? ENODATA : 0;
}
