/* Reading the configs that the application gives to a communicator and to a collective. */
#ifndef WEFT_COLLECTIVES_API_CONFIG_H
#define WEFT_COLLECTIVES_API_CONFIG_H

#include "collectives/api/api.h"
#include "collectives/init/init.h"

/* Check the config as NCCL does, and log the fields that are set and have no effect. */
int weft_comm_config_parse(const ncclConfig_t *given, struct weft_comm_request *request);

/* Check the config, and set the limits and the event of a call that has its signature. */
int weft_coll_config_apply(const ncclCollConfig_t *given, struct weft_call *call);

/*
 * Set the call's limits on algorithms and protocols from an algSelection. If that cannot be obeyed,
 * this returns why and changes nothing. Otherwise it returns NULL.
 */
const char *weft_alg_selection_apply(const char *selection, struct weft_call *call);

#endif
