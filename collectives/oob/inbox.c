/* The post office's listening sockets and mailboxes. */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/socket.h"
#include "collectives/oob/office.h"
#include "net/net.h"

#define CALLER_NS (10 * WEFT_SEC)
#define MAX_CALLERS 256 /* more wait in the kernel's queue */
#define REMEMBERED 4096 /* serials */

struct door {
	struct weft_task task;
	union weft_addr addr;
	int fd;
	SLIST_ENTRY(door) link;
};

struct caller {
	struct weft_task task;
	int fd;
	uint64_t deadline;
	size_t got;
	struct weft_letterhead head;
	struct weft_letter *letter;
	bool answered;
};

struct weft_office weft_office = { .lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP };

static LIST_HEAD(, weft_mailbox) boxes;
static SLIST_HEAD(, door) doors;
static int callers;

void weft_mailbox_open(struct weft_mailbox *box)
{
	TAILQ_INIT(&box->letters);
	pthread_mutex_lock(&weft_office.lock);
	LIST_INSERT_HEAD(&boxes, box, link);
	pthread_mutex_unlock(&weft_office.lock);
}

void weft_mailbox_close(struct weft_mailbox *box)
{
	struct weft_letter *next;

	pthread_mutex_lock(&weft_office.lock);
	LIST_REMOVE(box, link);
	weft_outbox_disown(box);
	pthread_mutex_unlock(&weft_office.lock);
	for (struct weft_letter *letter = TAILQ_FIRST(&box->letters); letter; letter = next) {
		next = TAILQ_NEXT(letter, link);
		free(letter);
	}
}

struct weft_letter *weft_mailbox_take(struct weft_mailbox *box, int from, uint64_t tag)
{
	struct weft_letter *letter;

	if (!atomic_load(&box->kept) || pthread_mutex_trylock(&weft_office.lock))
		return NULL;
	TAILQ_FOREACH(letter, &box->letters, link)
		if (letter->from == from && letter->tag == tag)
			break;
	if (letter) {
		TAILQ_REMOVE(&box->letters, letter, link);
		box->kept--;
	}
	pthread_mutex_unlock(&weft_office.lock);
	return letter;
}

static struct weft_mailbox *find(const struct weft_name *name)
{
	struct weft_mailbox *box;

	LIST_FOREACH(box, &boxes, link)
		if (!memcmp(&box->name, name, sizeof(*name)))
			break;
	return box;
}

static char deliver(struct caller *caller)
{
	static uint64_t serials[REMEMBERED];
	uint64_t *seen = &serials[caller->head.serial % REMEMBERED];
	struct weft_mailbox *box;

	pthread_mutex_lock(&weft_office.lock);
	box = caller->letter ? find(&caller->head.name) : NULL;
	if (box && *seen != caller->head.serial && box->hear(box, caller->letter)) {
		TAILQ_INSERT_TAIL(&box->letters, caller->letter, link);
		box->kept++;
		caller->letter = NULL;
	}
	pthread_mutex_unlock(&weft_office.lock);
	if (box)
		*seen = caller->head.serial;
	return box ? WEFT_DELIVERED : WEFT_NO_MAILBOX;
}

/* Nothing is allocated for a caller who cannot name a mailbox. */
static bool take_head(struct caller *caller)
{
	const struct weft_letterhead *head = &caller->head;
	bool known;

	if (head->magic != WEFT_LETTER_MAGIC || head->version != WEFT_LETTER_VERSION ||
	    head->len > WEFT_LETTER_MAX)
		return false;
	pthread_mutex_lock(&weft_office.lock);
	known = find(&head->name);
	pthread_mutex_unlock(&weft_office.lock);
	if (!known)
		return true;
	caller->letter = malloc(sizeof(*caller->letter) + head->len);
	if (caller->letter)
		*caller->letter = (struct weft_letter){ .tag = head->tag,
							.from = head->from,
							.len = head->len };
	return caller->letter;
}

/* Returns whether to wait for more. */
static bool read_on(struct caller *caller)
{
	for (;;) {
		size_t body = caller->got - WEFT_MIN(caller->got, sizeof(caller->head));
		char unwanted[4096];
		ssize_t got;

		if (caller->got < sizeof(caller->head))
			got = recv(caller->fd, (char *)&caller->head + caller->got,
				   sizeof(caller->head) - caller->got, 0);
		else if (caller->letter && !caller->answered)
			got = recv(caller->fd, caller->letter->bytes + body,
				   caller->head.len - body, 0);
		else
			got = recv(caller->fd, unwanted, sizeof(unwanted), 0);
		if (got <= 0)
			return got && errno == EAGAIN;
		caller->got += (size_t)got;
		if (caller->got == sizeof(caller->head) && !take_head(caller))
			return false;
		if (!caller->answered && caller->got >= sizeof(caller->head) + caller->head.len) {
			caller->answered = true;
			send(caller->fd, &(char){ deliver(caller) }, 1, MSG_NOSIGNAL);
		}
	}
}

static void hear_caller(struct weft_task *task)
{
	struct caller *caller = WEFT_CONTAINER_OF(task, struct caller, task);

	if (read_on(caller) && weft_now() < caller->deadline) {
		weft_task_wake_at(task, caller->deadline);
		weft_task_watch(task, caller->fd, EPOLLIN);
		return;
	}
	weft_task_end(task);
	weft_socket_close(caller->fd);
	free(caller->letter);
	free(caller);
	callers--;
}

static void answer_door(struct weft_task *task)
{
	struct door *door = WEFT_CONTAINER_OF(task, struct door, task);
	struct caller *caller = callers < MAX_CALLERS ? calloc(1, sizeof(*caller)) : NULL;
	union weft_addr from;
	int fd = caller ? weft_socket_accept(door->fd, &from) : -ENOMEM;
	bool swamped = fd < 0 && fd != -EAGAIN && fd != -ECONNABORTED;

	weft_task_watch(task, door->fd, swamped ? 0 : EPOLLIN);
	if (swamped)
		weft_task_wake_at(task, weft_now() + 10 * WEFT_MSEC);
	if (fd < 0) {
		free(caller);
		return;
	}
	callers++;
	caller->fd = fd;
	caller->deadline = weft_now() + CALLER_NS;
	weft_task_init(&caller->task, task->loop, hear_caller);
	weft_task_kick(&caller->task);
}

/* With the lock. A port of 0 is filled in. */
static int open_door(union weft_addr *addr)
{
	int fd = weft_socket_listen(addr, weft_office.config);
	struct door *door = fd < 0 ? NULL : malloc(sizeof(*door));

	if (!door) {
		weft_socket_close(fd);
		return fd < 0 ? fd : -ENOMEM;
	}
	*door = (struct door){ .addr = *addr, .fd = fd };
	SLIST_INSERT_HEAD(&doors, door, link);
	weft_task_init(&door->task, weft_office.loop, answer_door);
	weft_task_kick(&door->task);
	return 0;
}

void weft_address_add(struct weft_address *address, const union weft_addr *addr)
{
	for (int i = 0; i < WEFT_POST_DOORS; i++) {
		if (address->doors[i].port)
			continue;
		weft_addr_pack(addr, address->doors[i].ip);
		address->doors[i].port = weft_addr_port(addr);
		return;
	}
}

/* The interfaces are those that the network's own connections are set up over. */
static int open_office(struct weft_address *own)
{
	const struct weft_device *device =
		weft_device_count(WEFT_PORTS) ? weft_device_get(WEFT_PORTS, 0) : NULL;
	int err;

	if (!device)
		return weft_refuse(
			ENODEV,
			"there is no interface to find the other ranks over; run `weft info`");
	weft_office.config = device->tcp_rails[0]->config;
	err = weft_office.loop ? 0 : weft_loop_start("weft-post", 0, &weft_office.loop);
	for (int i = 0; weft_office.loop && i < WEFT_MIN(device->tcp_rail_count, WEFT_POST_DOORS);
	     i++) {
		union weft_addr addr = device->tcp_rails[i]->subnets[0].addr;

		if (weft_addr_is_link_local(&addr) && !weft_office.link_scope)
			weft_office.link_scope = addr.v6.sin6_scope_id;
		err = open_door(&addr);
		if (!err)
			weft_address_add(own, &addr);
	}
	return own->doors[0].port ? 0
				  : weft_socket_cannot_listen(device->tcp_rails[0]->name,
							      weft_office.config, err);
}

int weft_post_open(struct weft_address *own)
{
	static struct weft_address address;
	int err;

	pthread_mutex_lock(&weft_office.lock);
	err = address.doors[0].port ? 0 : open_office(&address);
	*own = address;
	pthread_mutex_unlock(&weft_office.lock);
	return err;
}

int weft_post_listen(const union weft_addr *addr)
{
	union weft_addr wanted = *addr;
	struct door *door;
	int err;

	pthread_mutex_lock(&weft_office.lock);
	SLIST_FOREACH(door, &doors, link)
		if (!memcmp(&door->addr, addr, weft_addr_len(addr)))
			break;
	err = door ? 0 : open_door(&wanted);
	pthread_mutex_unlock(&weft_office.lock);
	return err;
}
