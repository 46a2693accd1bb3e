/* The only way in which comm/ and fifo/ call up into a communicator's executor. */
#ifndef WEFT_COLLECTIVES_COMM_EXECUTOR_OPS_H
#define WEFT_COLLECTIVES_COMM_EXECUTOR_OPS_H

#include <stdbool.h>

struct weft_comm;
struct weft_fifo;
struct weft_fifo_ops;
struct weft_oob_msg;

struct weft_executor_ops {
	/* Choose the kind of a new FIFO. The running thread calls this. */
	const struct weft_fifo_ops *(*choose_fifo_ops)(const struct weft_fifo *fifo);
	/*
	 * Handle a message about IPC registrations or links, on the service thread. Returns
	 * whether to queue the message. The CPU executor has no such operation.
	 */
	bool (*on_msg)(struct weft_comm *comm, const struct weft_oob_msg *msg);
	/*
	 * The communicator has stopped, so make its kernels give up waiting. Any thread may call
	 * this, more than once. The CPU executor has no such operation, since it polls the error
	 * itself.
	 */
	void (*stop_kernels)(struct weft_comm *comm);
};

#endif
