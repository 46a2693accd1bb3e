/* Making a GPU current for a while. device/runtime.h describes these functions. */
#ifndef WEFT_DEVICE_CONTEXT_H
#define WEFT_DEVICE_CONTEXT_H

#include "device/runtime.h"

int weft_context_current(char *why, size_t size);
int weft_context_enter(int device, struct weft_gpu_guard *guard);
void weft_context_leave(struct weft_gpu_guard *guard);

#endif
