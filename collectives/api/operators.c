/* Reduction operators: the built-in ones, and those that a communicator's owner makes. */
#include <stdlib.h>
#include <string.h>

#include "collectives/api/api.h"

struct weft_operator {
	struct weft_operator *next;
	ncclRedOp_t op; /* unique in the process, so that another communicator's is refused */
	struct weft_reduction reduction;
	const void *scalar; /* if it is to be read at each call */
};

static struct weft_operator **find(struct weft_comm *comm, ncclRedOp_t op)
{
	struct weft_operator **at = &comm->operators;

	while (*at && (*at)->op != op)
		at = &(*at)->next;
	return at;
}

static int resolve(struct weft_call *call, ncclRedOp_t op)
{
	struct weft_comm *comm = call->comm;
	enum weft_type type = call->signature.type;
	const struct weft_operator *made;
	bool fits;

	call->signature.op = (uint8_t)WEFT_MIN((unsigned)op, ncclNumOps);
	call->scalar = NULL;
	if ((unsigned)op <= ncclAvg) {
		call->reduction = op == ncclAvg ? weft_reduction_average(type, comm->graph.ranks)
						: (struct weft_reduction){ .type = type,
									   .op = (enum weft_op)op };
		return 0;
	}
	pthread_mutex_lock(&comm->lock);
	made = *find(comm, op);
	fits = made && made->reduction.type == type;
	if (fits)
		call->reduction = made->reduction;
	if (fits && comm->gpu)
		call->scalar = made->scalar;
	else if (fits && made->scalar)
		memcpy(&call->reduction.scalar, made->scalar, weft_type_size(type));
	pthread_mutex_unlock(&comm->lock);
	return fits ? 0
		    : weft_refuse(EINVAL, "%d is no operator of this communicator for %s", (int)op,
				  weft_type_names[type]);
}

int weft_operator_resolve(struct weft_call *call, ncclRedOp_t op)
{
	int err = resolve(call, op);

	if (!err && call->comm->config.clip)
		call->reduction.clips =
			call->reduction.op == WEFT_SUM && (call->reduction.type == WEFT_FLOAT16 ||
							   call->reduction.type == WEFT_BFLOAT16);
	return err;
}

void weft_operators_free(struct weft_comm *comm)
{
	for (struct weft_operator *made = comm->operators, *next; made; made = next) {
		next = made->next;
		free(made);
	}
}

static int create(struct weft_comm *comm, ncclRedOp_t *op, const void *scalar, ncclDataType_t type,
		  ncclScalarResidence_t residence)
{
	static _Atomic unsigned serials;
	struct weft_operator *made;

	if (!op || !scalar || (unsigned)type >= ncclNumTypes ||
	    (unsigned)residence > ncclScalarHostImmediate)
		return weft_refuse(EINVAL, "ncclRedOpCreatePreMulSum needs a place for the "
					   "operator, a scalar, a type and a residence");
	made = calloc(1, sizeof(*made));
	if (!made)
		return weft_fail(ENOMEM, "cannot allocate an operator");
	*op = made->op = (ncclRedOp_t)(ncclNumOps + serials++ % (ncclMaxRedOp - ncclNumOps));
	made->reduction = (struct weft_reduction){ .type = (enum weft_type)type, .scales = true };
	if (residence == ncclScalarDevice)
		made->scalar = scalar;
	else
		memcpy(&made->reduction.scalar, scalar, weft_type_size(made->reduction.type));
	pthread_mutex_lock(&comm->lock);
	made->next = comm->operators;
	comm->operators = made;
	pthread_mutex_unlock(&comm->lock);
	return 0;
}

static ncclResult_t hold_and_create(ncclRedOp_t *op, const void *scalar, ncclDataType_t type,
				    ncclScalarResidence_t residence, ncclComm_t comm)
{
	struct weft_comm *held;
	int err = weft_comm_hold(comm, &held);

	if (err)
		return weft_api_result(err);
	err = create(held, op, scalar, type, residence);
	weft_comm_let_go(held);
	return weft_api_result(err);
}

ncclResult_t pncclRedOpCreatePreMulSum(ncclRedOp_t *op, void *scalar, ncclDataType_t type,
				       ncclScalarResidence_t residence, ncclComm_t comm)
{
	return WEFT_RECORDED_MAKING(hold_and_create(op, scalar, type, residence, comm), op,
				    WEFT_RECORD_OP_CREATE, .comm = comm, .type = type,
				    .residence = residence);
}
WEFT_ALIAS(ncclRedOpCreatePreMulSum);

static ncclResult_t destroy(ncclRedOp_t op, ncclComm_t comm)
{
	struct weft_operator **at, *made;
	struct weft_comm *held;
	int err = weft_comm_hold(comm, &held);

	if (err)
		return weft_api_result(err);
	pthread_mutex_lock(&held->lock);
	at = find(held, op);
	made = *at;
	if (made)
		*at = made->next;
	else
		err = weft_refuse(EINVAL, "%d is no operator that was made for this communicator",
				  (int)op);
	pthread_mutex_unlock(&held->lock);
	free(made);
	weft_comm_let_go(held);
	return weft_api_result(err);
}

ncclResult_t pncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm)
{
	return WEFT_RECORDED(destroy(op, comm), WEFT_RECORD_OP_DESTROY, .comm = comm, .op = op);
}
WEFT_ALIAS(ncclRedOpDestroy);
