/*
 * Writing the application's calls to the recording, for `weft replay`. Calls that the library makes
 * of its own API are left out.
 */
#ifndef WEFT_COLLECTIVES_API_RECORDED_H
#define WEFT_COLLECTIVES_API_RECORDED_H

#include "collectives/api/api.h"
#include "collectives/record/write.h"

struct weft_job;

/* Evaluate `call`, between a record with the given kind and fields and a record of its return. */
#define WEFT_RECORDED(call, ...) WEFT_RECORDED_MAKING(call, (char *)NULL, __VA_ARGS__)
/* As WEFT_RECORDED, for a call that on success stores a new handle in *made. */
#define WEFT_RECORDED_MAKING(call, made, ...)                                                      \
	(weft_record_is_on()                                                                       \
		 ? (weft_api_record_entry(&(struct weft_record){ .kind = __VA_ARGS__ }),           \
		    weft_api_record_return(call, made, sizeof(*(made))))                           \
		 : (call))

/* The offset in the recording of the call that this thread is in. */
int64_t weft_api_record_offset(void);

/* Call the WEFT_COLD functions only while weft_record_is_on(). */
WEFT_COLD void weft_api_record_entry(struct weft_record *record);
/* Returns result. `made` is NULL, or on success has a handle of `size` bytes. */
WEFT_COLD ncclResult_t weft_api_record_return(ncclResult_t result, const void *made, size_t size);
/* Add the config to the record of the collective that this thread is in. */
WEFT_COLD void weft_api_record_coll_config(const ncclCollConfig_t *config);
WEFT_COLD void weft_api_record_comm_made(const struct weft_job *job);
WEFT_COLD void weft_api_record_async_error(ncclComm_t comm, ncclResult_t state);

#endif
