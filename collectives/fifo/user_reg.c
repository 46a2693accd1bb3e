/* The list of an application's registered buffers. */
#include "collectives/fifo/user_reg.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/log.h"

/* Its address is the application's handle. */
struct user_reg {
	struct user_reg *next;
	struct weft_user_buffer buffer;
	unsigned references;
};

struct weft_user_regs {
	_Atomic bool has_removals;
	pthread_mutex_t lock;
	struct user_reg *list; /* under the lock */
};

struct weft_user_regs *weft_user_regs_create(void)
{
	struct weft_user_regs *regs = calloc(1, sizeof(*regs));

	if (regs)
		pthread_mutex_init(&regs->lock, NULL);
	return regs;
}

void weft_user_regs_destroy(struct weft_user_regs *regs)
{
	if (!regs)
		return;
	for (struct user_reg *reg = regs->list, *next; reg; reg = next) {
		next = reg->next;
		free(reg);
	}
	pthread_mutex_destroy(&regs->lock);
	free(regs);
}

int weft_user_reg_add(struct weft_user_regs *regs, const void *memory, size_t bytes, void **handle,
		      bool *is_new)
{
	static _Atomic uint64_t serial;
	struct user_reg *reg;

	pthread_mutex_lock(&regs->lock);
	reg = regs->list;
	while (reg && (reg->buffer.memory != memory || reg->buffer.bytes != bytes))
		reg = reg->next;
	*is_new = !reg;
	if (reg) {
		reg->references++;
	} else {
		reg = malloc(sizeof(*reg));
		if (reg) {
			*reg = (struct user_reg){ regs->list, { memory, bytes, ++serial }, 1 };
			regs->list = reg;
		}
	}
	pthread_mutex_unlock(&regs->lock);
	*handle = reg;
	return reg ? 0 : weft_fail(ENOMEM, "cannot record a registration");
}

int weft_user_reg_drop(struct weft_user_regs *regs, const void *handle,
		       struct weft_user_buffer *removed)
{
	struct user_reg **link = &regs->list, *reg;
	bool found;

	*removed = (struct weft_user_buffer){ 0 };
	pthread_mutex_lock(&regs->lock);
	while (*link && *link != handle)
		link = &(*link)->next;
	reg = *link;
	found = reg != NULL;
	if (found && reg->references > 1) {
		reg->references--;
	} else if (found) {
		*removed = reg->buffer;
		*link = reg->next;
		free(reg);
		atomic_store(&regs->has_removals, true);
	}
	pthread_mutex_unlock(&regs->lock);
	return found ? 0 : weft_refuse(EPERM, "%p is no registration of this communicator", handle);
}

/* This runs at the end of every call, so the usual case is only a load. */
bool weft_user_regs_take_removals(struct weft_user_regs *regs)
{
	return weft_unlikely(atomic_load(&regs->has_removals)) &&
	       atomic_exchange(&regs->has_removals, false);
}

struct weft_user_buffer weft_user_reg_find(struct weft_user_regs *regs, const void *memory,
					   size_t bytes)
{
	struct weft_user_buffer found = { 0 };

	pthread_mutex_lock(&regs->lock);
	for (const struct user_reg *reg = regs->list; reg && !found.serial; reg = reg->next)
		if (weft_covers(reg->buffer.memory, reg->buffer.bytes, memory, bytes))
			found = reg->buffer;
	pthread_mutex_unlock(&regs->lock);
	return found;
}

bool weft_user_reg_exists(struct weft_user_regs *regs, uint64_t serial)
{
	bool found = false;

	pthread_mutex_lock(&regs->lock);
	for (const struct user_reg *reg = regs->list; reg && !found; reg = reg->next)
		found = reg->buffer.serial == serial;
	pthread_mutex_unlock(&regs->lock);
	return found;
}
