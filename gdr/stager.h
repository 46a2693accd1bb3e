/* The stager, as the files of gdr/ share it. */
#ifndef WEFT_GDR_STAGER_H
#define WEFT_GDR_STAGER_H

#include "base/pool.h"
#include "gdr/gdr.h"

#define WEFT_STREAM_NON_BLOCKING 1
#define WEFT_PINNED_BYTES ((size_t)1 << 20)

/* A two-dimensional copy: `width` bytes from each of `count` rows that are `pitch` bytes apart. */
struct weft_copy_2d {
	char *to;
	const char *from;
	size_t pitch, width, count;
};

/* This has the layout of CUDA_MEMCPY2D. */
struct weft_cuda_memcpy_2d {
	struct {
		size_t x, y;
		int kind;
		const void *host, *unified, *array;
		size_t pitch;
	} from, to;
	size_t width, count;
};

struct weft_runtime_calls {
	int (*attribute)(void *value, int attribute, const void *pointer);
	int (*exchange_mode)(int *mode);
	int (*create_stream)(void **stream, unsigned flags, int priority);
	int (*synchronize)(void *stream);
	int (*alloc_pinned)(void **host, size_t len, unsigned flags);
	union {
		struct {
			int (*device)(int *device, int ordinal);
			int (*retain)(void **context, int device);
			int (*push)(void *context);
			int (*pop)(void **context);
			int (*copy)(const struct weft_cuda_memcpy_2d *rows, void *stream);
		} cuda;
		struct {
			int (*current)(int *ordinal);
			int (*set)(int ordinal);
			int (*copy)(void *to, size_t to_pitch, const void *from, size_t from_pitch,
				    size_t width, size_t count, int kind, void *stream);
		} hip;
	};
};

/* A CUDA context that the program does not use; see own_context.c. */
struct weft_own_context {
	void *context; /* It is NULL if there is none. */
	void *kernel;  /* It is NULL if the driver could not compile it. */
	int (*launch)(void *kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z,
		      unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
		      void *stream, void **params, void **extra);
	/* It is NULL before CUDA 11.7. */
	int (*write_word)(void *stream, void *gpu, uint64_t value, unsigned flags);
};

struct weft_stager {
	const char *library;
	bool is_hip;
	struct weft_runtime_calls calls;
	int ordinal;
	struct weft_pool thread;
	void *_Atomic primary; /* CUDA: the program's context. It is retained on first use. */

	pthread_mutex_t lock; /* A copy holds it. It guards the fields below. */
	bool isolated;
	struct weft_own_context own;
	void *stream;
	char *pinned; /* WEFT_PINNED_BYTES through which an isolated stager copies, or NULL. */
	void *trial_page;
};

/* stager.c */
/* Call `step` in a CUDA context, or in the program's if that is NULL. HIP has only the GPU. */
int weft_stager_call(struct weft_stager *stager, void *context, int (*step)(void *arg), void *arg);
/* Get the CUDA context that allocated the memory. Memory from cuMemCreate() has none. */
void *weft_stager_owner_of(const struct weft_stager *stager, const void *gpu);

/* own_context.c */
/* Try to give the stager a context of its own. */
void weft_own_context_create(struct weft_stager *stager);
/* Queue the copy as a kernel. The host's side must be pinned. Returns the driver's status. */
int weft_own_context_launch(const struct weft_stager *stager, const struct weft_copy_2d *rows);

#endif
