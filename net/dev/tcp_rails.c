#include "net/dev/tcp_rails.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/fork.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_rail **rails;
static size_t rail_count;
/* What weft_net_configure_tcp() has asked for. It holds for rails that are made later too. */
static int max_threads = INT_MAX;
static bool caller_helps, caller_blocks;

WEFT_IN_FORKED_CHILD(reset_lock)
{
	pthread_mutex_init(&lock, NULL);
}

static void configure(struct weft_rail *rail)
{
	rail->caller_helps = caller_helps;
	rail->caller_blocks = caller_blocks;
	if (rail->config->tcp_threads == WEFT_AUTO)
		rail->threads = WEFT_MIN(rail->threads, max_threads);
}

void weft_net_configure_tcp(int threads, bool blocking)
{
	pthread_mutex_lock(&lock);
	max_threads = WEFT_MIN(max_threads, WEFT_MAX(threads, 0));
	caller_helps = true;
	caller_blocks |= blocking;
	for (size_t i = 0; i < rail_count; i++)
		configure(rails[i]);
	pthread_mutex_unlock(&lock);
}

static bool append(struct weft_rail *rail)
{
	struct weft_rail **grown = reallocarray(rails, rail_count + 1, sizeof(struct weft_rail *));

	if (!grown)
		return false;
	configure(rail);
	rails = grown;
	rails[rail_count++] = rail;
	return true;
}

bool weft_tcp_rails_add(struct weft_rail *rail)
{
	bool added;

	pthread_mutex_lock(&lock);
	added = append(rail);
	pthread_mutex_unlock(&lock);
	return added;
}

struct weft_rail *weft_tcp_rails_get(const struct weft_config *config, const char *name)
{
	struct weft_rail *rail = NULL;

	pthread_mutex_lock(&lock);
	for (size_t i = 0; i < rail_count && !rail; i++)
		if (!strcmp(rails[i]->name, name))
			rail = rails[i];
	if (!rail && (rail = weft_tcp_rail_create(config, name)) && !append(rail)) {
		free(rail->pci_path);
		free(rail);
		rail = NULL;
	}
	pthread_mutex_unlock(&lock);
	return rail;
}

void weft_tcp_rails_visit(void (*visit)(struct weft_rail *rail, void *arg), void *arg)
{
	pthread_mutex_lock(&lock);
	for (size_t i = 0; i < rail_count; i++)
		visit(rails[i], arg);
	pthread_mutex_unlock(&lock);
}
