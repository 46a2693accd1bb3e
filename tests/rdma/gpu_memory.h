/*
 * Four adapters, a to d, and a GPU. The GPU's memory is a memfd. Tests see it through one mapping,
 * while the plugin is given addresses that the CPU cannot touch.
 */
#ifndef WEFT_TESTS_GPU_MEMORY_H
#define WEFT_TESTS_GPU_MEMORY_H

#include "tests/rdma/simulated.h"

#define GPU_BYTES (16 * MIB)

extern struct gpu_memory {
	int fd;
	char *pointer; /* the address that the plugin is given */
	char *view;    /* the mapping that tests read and write */
} gpu;

extern struct sim_device *devices[4];

void add_devices(bool dmabuf);
/* Load the stand-in for a GPU's runtime that has this file name. */
void *load_runtime(const char *name);
/* Add the devices, and connect a to b with the receiver's buffer in the GPU. */
void open_in_gpu(struct pair *pair, bool sending_too);

/* Replace the end's buffer by GPU memory. The dma-buf is closed once registered, as NCCL does. */
int reg_dmabuf(struct end *end, size_t offset, size_t len, uint64_t file_offset);
/* Replace the end's buffer by GPU memory that is registered by its address alone. */
int reg_pointer(struct end *end, size_t offset, size_t len);
/* Where the test sees the end's buffer. */
char *view_of(const struct end *end);

/* Wait until the newest connection's data takes the backup lane. */
void await_backup_lane(void);

/* Move the first len bytes of the sender's buffer, without filling or checking them. */
void send_as_it_is(struct pair *pair, size_t len);
/* Move and check one message. */
void gpu_transfer(struct pair *pair, size_t len);
/* Start to flush the last receive. Returns NULL if there is nothing to wait for. */
void *start_flush(struct pair *pair, int len);
/* Flush the last receive. Returns whether there was anything to wait for. */
bool flush(struct pair *pair, int len);

#endif
