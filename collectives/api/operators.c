/* Reduction operators: NCCL's built-in ones, and the PreMulSums that the application makes. */
#include <stdlib.h>

#include "collectives/api/handles.h"
#include "collectives/api/recorded.h"
#include "collectives/comm/mutex.h"

struct weft_operator {
	struct weft_operator *next;
	ncclRedOp_t op; /* It is unique in the process, so another communicator's is refused. */
	struct weft_reduction reduction;
	const void *scalar; /* unless NULL, where each call is to read the scalar */
};

/* Returns the link that points to the operator, or else the NULL link that ends the list. */
static struct weft_operator **find_operator(struct weft_comm_api *api, ncclRedOp_t op)
{
	struct weft_operator **link = &api->operators;

	WEFT_ASSERT(weft_mutex_is_held(&api->lock));
	while (*link && (*link)->op != op)
		link = &(*link)->next;
	return link;
}

static int resolve_premulsum(struct weft_call *call, ncclRedOp_t op)
{
	struct weft_comm_api *api = call->comm->api;
	enum weft_type type = call->signature.type;
	const struct weft_operator *premulsum;
	bool found;

	pthread_mutex_lock(&api->lock);
	premulsum = *find_operator(api, op);
	found = premulsum && premulsum->reduction.type == type;
	if (found) {
		call->reduction = premulsum->reduction;
		if (call->comm->gpu)
			call->scalar = premulsum->scalar;
		else if (premulsum->scalar)
			memcpy(&call->reduction.scalar, premulsum->scalar, weft_type_size(type));
	}
	pthread_mutex_unlock(&api->lock);
	if (!found)
		return weft_refuse(EINVAL, "%d is no operator of this communicator for %s", (int)op,
				   weft_type_names[type]);
	return 0;
}

int weft_operator_resolve(struct weft_call *call, ncclRedOp_t op)
{
	struct weft_reduction *reduction = &call->reduction;
	enum weft_type type = call->signature.type;
	int err = 0;

	call->signature.op = (uint8_t)WEFT_MIN((unsigned)op, ncclNumOps);
	call->scalar = NULL;
	if ((unsigned)op < ncclAvg)
		*reduction = (struct weft_reduction){ .type = type, .op = (enum weft_op)op };
	else if (op == ncclAvg)
		*reduction = weft_reduction_average(type, call->comm->graph.ranks);
	else
		err = resolve_premulsum(call, op);
	if (!err && call->comm->options.config.clip)
		reduction->clips = reduction->op == WEFT_SUM && (reduction->type == WEFT_FLOAT16 ||
								 reduction->type == WEFT_BFLOAT16);
	return err;
}

void weft_operators_free(struct weft_comm_api *api)
{
	for (struct weft_operator *premulsum = api->operators, *next; premulsum; premulsum = next) {
		next = premulsum->next;
		free(premulsum);
	}
}

static int add_premulsum(struct weft_comm_api *api, ncclRedOp_t *op, const void *scalar,
			 ncclDataType_t type, ncclScalarResidence_t residence)
{
	static _Atomic unsigned serial;
	struct weft_operator *premulsum;

	if (!op || !scalar || (unsigned)type >= ncclNumTypes ||
	    (unsigned)residence > ncclScalarHostImmediate)
		return weft_refuse(EINVAL, "ncclRedOpCreatePreMulSum needs a place for the "
					   "operator, a scalar, a type and a residence");
	premulsum = calloc(1, sizeof(*premulsum));
	if (!premulsum)
		return weft_fail(ENOMEM, "cannot allocate an operator");
	premulsum->op = (ncclRedOp_t)(ncclNumOps + serial++ % (ncclMaxRedOp - ncclNumOps));
	premulsum->reduction =
		(struct weft_reduction){ .type = (enum weft_type)type, .scales = true };
	if (residence == ncclScalarDevice)
		premulsum->scalar = scalar;
	else
		memcpy(&premulsum->reduction.scalar, scalar,
		       weft_type_size(premulsum->reduction.type));
	*op = premulsum->op;
	pthread_mutex_lock(&api->lock);
	premulsum->next = api->operators;
	api->operators = premulsum;
	pthread_mutex_unlock(&api->lock);
	return 0;
}

static ncclResult_t create_operator(ncclRedOp_t *op, const void *scalar, ncclDataType_t type,
				    ncclScalarResidence_t residence, ncclComm_t handle)
{
	struct weft_comm *comm;
	int err = weft_comm_get(handle, &comm);

	if (err)
		return weft_api_result(err);
	err = add_premulsum(comm->api, op, scalar, type, residence);
	weft_comm_put(comm);
	return weft_api_result(err);
}

ncclResult_t pncclRedOpCreatePreMulSum(ncclRedOp_t *op, void *scalar, ncclDataType_t type,
				       ncclScalarResidence_t residence, ncclComm_t comm)
{
	return WEFT_RECORDED_MAKING(create_operator(op, scalar, type, residence, comm), op,
				    WEFT_RECORD_OP_CREATE, .comm = comm, .type = type,
				    .residence = residence);
}
WEFT_ALIAS(ncclRedOpCreatePreMulSum);

static ncclResult_t destroy_operator(ncclRedOp_t op, ncclComm_t handle)
{
	struct weft_operator **link, *premulsum;
	struct weft_comm *comm;
	int err = weft_comm_get(handle, &comm);

	if (err)
		return weft_api_result(err);
	pthread_mutex_lock(&comm->api->lock);
	link = find_operator(comm->api, op);
	premulsum = *link;
	if (premulsum)
		*link = premulsum->next;
	pthread_mutex_unlock(&comm->api->lock);
	if (!premulsum)
		err = weft_refuse(EINVAL, "%d is no operator that was made for this communicator",
				  (int)op);
	free(premulsum);
	weft_comm_put(comm);
	return weft_api_result(err);
}

ncclResult_t pncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm)
{
	return WEFT_RECORDED(destroy_operator(op, comm), WEFT_RECORD_OP_DESTROY, .comm = comm,
			     .op = op);
}
WEFT_ALIAS(ncclRedOpDestroy);
