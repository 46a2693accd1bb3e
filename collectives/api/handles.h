/*
 * Handles and references. An ncclComm_t is a number, not a pointer, so a wrong or a stale one is
 * refused without being followed. A thread takes a reference for as long as it uses a communicator.
 * Once the handle is closed, whoever puts the last reference destroys the communicator.
 */
#ifndef WEFT_COLLECTIVES_API_HANDLES_H
#define WEFT_COLLECTIVES_API_HANDLES_H

#include "collectives/api/api.h"

/* Give a new communicator its handle and its api part. The caller gets the first reference. */
int weft_handle_open(struct weft_comm *comm, ncclComm_t *handle);
/*
 * Make the handle invalid, and wait at most timeout_ns until the caller's reference is the only
 * one. Returns false if the handle was closed already.
 */
bool weft_handle_close(struct weft_comm *comm, uint64_t timeout_ns);

/* Take a reference. Returns false, and logs nothing, if the handle is not valid. */
bool weft_comm_try_get(const void *handle, struct weft_comm **out);
/* Take a reference, or log that the handle is not valid. */
int weft_comm_get(ncclComm_t handle, struct weft_comm **out);
/* Take a reference to a communicator that is not busy. Its set-up has then ended. */
int weft_comm_get_idle(ncclComm_t handle, struct weft_comm **out);
/* Returns an error if a communicator that is not busy has stopped or been finalized. */
int weft_comm_check_ready(const struct weft_comm *comm);
/* Take a reference to one that can take a call: it is ready, and neither busy nor suspended. */
int weft_comm_get_ready(ncclComm_t handle, struct weft_comm **out);
/* Take a further reference, for another thread. */
void weft_comm_get_again(struct weft_comm *comm);
void weft_comm_put(struct weft_comm *comm);

#endif
