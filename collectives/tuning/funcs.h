/* The collectives that can be tuned, as tuning tables and tuner plugins number them. */
#ifndef WEFT_COLLECTIVES_TUNING_FUNCS_H
#define WEFT_COLLECTIVES_TUNING_FUNCS_H

#include "collectives/plans/plan.h"
#include "plugin-api/tuner/table.h"

/* The collective must be one for which weft_collective_is_tunable() holds. */
static inline enum nccl_func weft_func_of(enum weft_collective collective)
{
	if (collective == WEFT_ALL_REDUCE)
		return NCCL_ALL_REDUCE;
	return (enum nccl_func)(collective - WEFT_BROADCAST);
}

#endif
