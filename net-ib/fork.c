/*
 * A forked child lets go of its parent's adapters. The kernel destroys a process's queue pairs only
 * when nothing holds the device's file any more. Until then they go on acknowledging, and the peers
 * of a parent that has died take it for alive. Both a descriptor and a mapping hold that file.
 *
 * The parent has other threads, so the child calls nothing that allocates or takes a lock.
 */
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "net-ib/ib.h"

static struct weft_ib_adapter *_Atomic adapters;

/*
 * `line` is from /proc/self/maps, which does not tell Weft's mappings from another library's. None
 * is of use to a child, but that library may touch its own at exit, so empty pages replace them.
 */
static void replace_if_adapters(const char *line)
{
	char *rest;
	uintptr_t start, end;

	if (!strstr(line, " /dev/infiniband/uverbs"))
		return;
	start = strtoul(line, &rest, 16);
	end = strtoul(rest + 1, NULL, 16);
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel gave this address as text */
	(void)mmap((void *)start, end - start, PROT_READ | PROT_WRITE,
		   MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void replace_mappings(void)
{
	int fd = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
	char text[2 * PATH_MAX];
	size_t held = 0;
	ssize_t got;

	if (fd < 0)
		return;
	while ((got = read(fd, text + held, sizeof(text) - 1 - held)) > 0) {
		char *line = text;

		text[held + (size_t)got] = '\0';
		for (char *end; (end = strchr(line, '\n')); line = end + 1) {
			*end = '\0';
			replace_if_adapters(line);
		}
		held = strlen(line);
		memmove(text, line, held);
	}
	close(fd);
}

/* The list is emptied, so that a grandchild keeps what the child has opened since. */
static void release_in_child(void)
{
	struct weft_ib_adapter *adapter = atomic_exchange(&adapters, NULL);

	if (!adapter)
		return;
	for (; adapter; adapter = adapter->next_open)
		close(adapter->context->cmd_fd);
	replace_mappings();
}

static void register_handler(void)
{
	pthread_atfork(NULL, NULL, release_in_child);
}

void weft_ib_release_at_fork(struct weft_ib_adapter *adapter)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, register_handler);
	do
		adapter->next_open = adapters;
	while (!atomic_compare_exchange_weak(&adapters, &adapter->next_open, adapter));
}
