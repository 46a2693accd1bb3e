/*
 * The buffers that the application has registered with a communicator. This is only a list: a
 * buffer is registered with the network later, on each connection that carries it (fifo/user_mr.h).
 *
 * The list is private to user_reg.c, and has a lock of its own. Any thread may use it, and none
 * waits for a running call, which may be stuck.
 */
#ifndef WEFT_COLLECTIVES_FIFO_USER_REG_H
#define WEFT_COLLECTIVES_FIFO_USER_REG_H

#include "base/util.h"

struct weft_user_regs;

struct weft_user_buffer {
	const void *memory;
	size_t bytes;
	uint64_t serial; /* It is unique in the process. 0 stands for no buffer. */
};

/* Returns NULL if there is no memory. */
struct weft_user_regs *weft_user_regs_create(void);
/* regs may be NULL. */
void weft_user_regs_destroy(struct weft_user_regs *regs);

/* Add a reference to a range, and give its handle. *is_new tells whether it is the first. */
int weft_user_reg_add(struct weft_user_regs *regs, const void *memory, size_t bytes, void **handle,
		      bool *is_new);
/* Drop a reference. If it is the last, *removed describes the buffer; otherwise it is all zeros. */
int weft_user_reg_drop(struct weft_user_regs *regs, const void *handle,
		       struct weft_user_buffer *removed);
/* Whether a buffer has been removed since the last call of this function. */
bool weft_user_regs_take_removals(struct weft_user_regs *regs);

/* A registered buffer that covers the bytes; all zeros if there is none. */
struct weft_user_buffer weft_user_reg_find(struct weft_user_regs *regs, const void *memory,
					   size_t bytes);
bool weft_user_reg_exists(struct weft_user_regs *regs, uint64_t serial);

#endif
