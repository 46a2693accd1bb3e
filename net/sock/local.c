#include "net/sock/local.h"

#include <linux/rtnetlink.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/assert.h"
#include "base/clock.h"
#include "base/fork.h"
#include "base/hash.h"
#include "base/text.h"
#include "net/dev/device.h"
#include "net/dev/tcp_rails.h"

#define MAX_SUBSCRIBERS 4
/* Routes raise no event here, and follow their address closely. So each change is read twice. */
#define REREAD_NS WEFT_SEC

/* The lock guards all of this. Once it is open only the service thread writes, and reads freely. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct local_state {
	uint64_t id;
	uint16_t port, generation;
	struct weft_host_addrs *addrs;
	struct weft_task task;
	int netlink;
	uint64_t next_read_at;
	struct weft_task *subscribers[MAX_SUBSCRIBERS];
} local;

WEFT_IN_FORKED_CHILD(forget_parent)
{
	pthread_mutex_init(&lock, NULL);
	if (local.addrs && local.netlink >= 0)
		close(local.netlink);
	local = (struct local_state){ 0 };
}

/*
 * A hash of the set of addresses that peers care for. The link-local addresses of containers' veths
 * come and go all day, as do a Kubernetes node's thousands of service addresses. Those are not
 * worth a call to every peer.
 */
static uint64_t digest_of(const struct weft_host_addrs *addrs)
{
	uint64_t digest = 0;
	uint8_t ip[16];

	WEFT_FOR_EACH_HOST_ADDR(addr, addrs) {
		weft_addr_pack(&addr->subnet.addr, ip);
		if (addr->permitted && addr->class != WEFT_IFACE_VETH &&
		    (addr->routed || !addr->place ||
		     (!addr->down && addr->place < WEFT_MAX_LISTEN_ADDRS)))
			digest += weft_hash(0, ip, sizeof(ip));
	}
	return digest;
}

static void read_link(struct weft_rail *rail, void *changed)
{
	struct ifreq request = { 0 };
	bool down;

	weft_text_copy(request.ifr_name, sizeof(request.ifr_name), rail->name);
	if (ioctl(local.netlink, SIOCGIFFLAGS, &request))
		down = errno == ENODEV;
	else
		down = !(request.ifr_flags & IFF_RUNNING);
	if (down == rail->down)
		return;
	*(bool *)changed = true;
	if (down)
		rail->outages++;
	rail->down = down;
}

static bool read_addrs(bool *changed)
{
	uint64_t start = weft_now();
	struct weft_host_addrs *addrs = weft_host_addrs_read(weft_net_config(), weft_net_root());
	struct weft_host_addrs *old = local.addrs;

	/* However often a large host's addresses change, reading takes only a tenth of the time. */
	local.next_read_at = start + WEFT_MIN(10 * (weft_now() - start), REREAD_NS);
	if (!addrs)
		return false;
	*changed |= addrs->count != old->count ||
		    memcmp(addrs->at, old->at, (size_t)old->count * sizeof(old->at[0])) != 0;
	pthread_mutex_lock(&lock);
	if (digest_of(addrs) != digest_of(old))
		local.generation++;
	local.addrs = addrs;
	pthread_mutex_unlock(&lock);
	free(old);
	return true;
}

/* An event is only a prompt to read everything, because events can be lost. */
static void follow_events(struct weft_task *task)
{
	bool prompted = false, changed = false, timer_fired = task->events && !task->due;
	char unread;

	while (recv(local.netlink, &unread, 1, 0) >= 0 || errno == ENOBUFS)
		prompted = true;
	weft_task_watch(task, local.netlink, EPOLLIN);
	if (!prompted && !timer_fired)
		return;
	weft_tcp_rails_visit(read_link, &changed);
	if (weft_now() < local.next_read_at)
		weft_task_wake_at(task, local.next_read_at);
	else if (!read_addrs(&changed) || prompted)
		weft_task_wake_at(task, weft_now() + REREAD_NS);
	pthread_mutex_lock(&lock);
	for (int i = 0; changed && i < MAX_SUBSCRIBERS && local.subscribers[i]; i++)
		weft_task_kick(local.subscribers[i]);
	pthread_mutex_unlock(&lock);
}

static int open_netlink(void)
{
	const struct sockaddr_nl groups = {
		.nl_family = AF_NETLINK,
		.nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR,
	};
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE);

	if (fd < 0 || !bind(fd, (const struct sockaddr *)&groups, sizeof(groups)))
		return fd;
	close(fd);
	return -1;
}

static int open_locked(struct weft_loop *service)
{
	int err;

	if (getrandom(&local.id, sizeof(local.id), 0) < 0)
		return weft_fail(errno, "cannot draw an id for this process");
	local.id |= UINT64_C(1) << 63;
	local.netlink = open_netlink();
	local.addrs = weft_host_addrs_read(weft_net_config(), weft_net_root());
	if (!local.addrs) {
		err = errno;
		if (local.netlink >= 0)
			close(local.netlink);
		return weft_fail(err, "cannot read this host's addresses%s", weft_socket_hint(err));
	}
	weft_task_init(&local.task, service, follow_events);
	if (local.netlink >= 0)
		weft_task_kick(&local.task);
	return 0;
}

int weft_local_open(struct weft_loop *service)
{
	int err;

	pthread_mutex_lock(&lock);
	err = local.addrs ? 0 : open_locked(service);
	pthread_mutex_unlock(&lock);
	return err;
}

void weft_local_set_port(uint16_t port)
{
	pthread_mutex_lock(&lock);
	local.port = port;
	local.generation++;
	pthread_mutex_unlock(&lock);
}

void weft_local_subscribe(struct weft_task *task)
{
	int at = 0;

	pthread_mutex_lock(&lock);
	while (local.subscribers[at])
		at++;
	WEFT_ASSERT(at < MAX_SUBSCRIBERS - 1);
	local.subscribers[at] = task;
	pthread_mutex_unlock(&lock);
}

static uint8_t tcp_rail_of(const struct weft_device *device, const struct weft_host_addr *addr)
{
	for (int i = 0; device && i < device->tcp_rail_count; i++)
		if (!strcmp(device->tcp_rails[i]->name, addr->name))
			return (uint8_t)i;
	return WEFT_NOT_OWN;
}

/* Each list is made of these parts in turn, so that what is cut off matters least. */
enum list_part {
	OWN_BEST,
	BEST_CLASS,
	ROUTED,
	OWN_OTHERS,
	THE_REST
};

static enum list_part part_of(const struct weft_host_addr *addr, bool own, unsigned listed)
{
	if (own && !addr->place)
		return OWN_BEST;
	if (!addr->down && !addr->place && addr->class == local.addrs->at[0].class &&
	    listed < WEFT_MAX_RAILS)
		return BEST_CLASS;
	if (addr->routed)
		return ROUTED;
	return own && listed < WEFT_MAX_LISTEN_ADDRS / 2 ? OWN_OTHERS : THE_REST;
}

static void append(struct weft_listen_addrs *list, const struct weft_host_addr *addr,
		   uint8_t tcp_rail)
{
	struct weft_listen_addr *entry = &list->at[list->count];

	if (weft_listen_addrs_find(list, &addr->subnet.addr))
		return;
	if (list->count == WEFT_MAX_LISTEN_ADDRS) {
		list->partial |= !weft_addr_is_loopback(&addr->subnet.addr);
		return;
	}
	*entry = (struct weft_listen_addr){
		.iface = (uint16_t)addr->ifindex,
		.tcp_rail = tcp_rail,
		.essential =
			!list->count || addr->routed || (tcp_rail != WEFT_NOT_OWN && !addr->place),
	};
	weft_addr_pack(&addr->subnet.addr, entry->ip);
	list->count++;
}

void weft_local_list(const struct weft_device *device, struct weft_listen_addrs *list)
{
	memset(list, 0, sizeof(*list));
	pthread_mutex_lock(&lock);
	list->process = local.id;
	list->port = local.port;
	list->generation = local.generation;
	for (enum list_part part = OWN_BEST; local.port && part <= THE_REST; part++) {
		WEFT_FOR_EACH_HOST_ADDR(addr, local.addrs) {
			uint8_t tcp_rail = tcp_rail_of(device, addr);

			if (addr->permitted &&
			    part_of(addr, tcp_rail != WEFT_NOT_OWN, list->count) <= part)
				append(list, addr, tcp_rail);
		}
	}
	pthread_mutex_unlock(&lock);
}

struct weft_host_addrs *weft_local_copy_addrs(void)
{
	struct weft_host_addrs *copy;
	size_t bytes;

	pthread_mutex_lock(&lock);
	bytes = sizeof(*copy) + (size_t)local.addrs->count * sizeof(copy->at[0]);
	copy = malloc(bytes);
	if (copy)
		memcpy(copy, local.addrs, bytes);
	pthread_mutex_unlock(&lock);
	return copy;
}

uint64_t weft_local_id(void)
{
	return local.id;
}

const struct weft_host_addrs *weft_local_addrs(void)
{
	return local.addrs;
}

bool weft_local_reaches_other_hosts(void)
{
	WEFT_FOR_EACH_HOST_ADDR(own, local.addrs)
		if (own->permitted && !weft_addr_is_loopback(&own->subnet.addr))
			return true;
	return false;
}

/* Linux takes all of 127.0.0.0/8 for this host's, and lists only the first. */
bool weft_local_has(const union weft_addr *addr)
{
	return weft_addr_is_loopback(addr) || weft_host_addrs_find(local.addrs, addr);
}

bool weft_local_is_on_link(const struct weft_rail *rail, const union weft_addr *addr)
{
	WEFT_FOR_EACH_HOST_ADDR(own, local.addrs)
		if (own->permitted && weft_subnet_holds(&own->subnet, addr) &&
		    !strcmp(own->name, rail->name))
			return true;
	return false;
}

/* A label such as eth0:1 is a rail of its own, so the address decides where it can. */
struct weft_rail *weft_local_rail(unsigned ifindex, const union weft_addr *addr)
{
	char name[IF_NAMESIZE] = "lo";

	WEFT_FOR_EACH_HOST_ADDR(own, local.addrs) {
		bool other_link =
			weft_addr_is_link_local(addr) && addr->v6.sin6_scope_id != own->ifindex;

		if (weft_addr_same_ip(&own->subnet.addr, addr) && !other_link &&
		    (!ifindex || own->ifindex == ifindex))
			return weft_tcp_rails_get(weft_net_config(), own->name);
	}
	if (ifindex)
		if_indextoname(ifindex, name);
	return weft_tcp_rails_get(weft_net_config(), name);
}
