/* GID tables, as verbs and sysfs show them. */
#include <arpa/inet.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/sim/private.h"

/*
 * Linux, drivers/infiniband/core/sysfs.c, _show_port_gid_attr: reading the type of an empty entry
 * gives EINVAL. Under OFED, reading the type of another namespace's entry gives EINVAL too, and
 * NCCL relies on that (net_ib/connect.cc, ncclIbRoceGetVersionNum). A read of /proc/self/ns/net
 * fails with the same error, so a link to that file stands for such an entry.
 */
static void write_sysfs_type(const struct sim_device *device, int port, int index)
{
	const struct sim_gid *entry = &device->ports[port].gids[index];
	char path[128], full[PATH_MAX];

	snprintf(path, sizeof(path), "sys/class/infiniband/%s/ports/%d/gid_attrs/types/%d",
		 device->name, port + 1, index);
	snprintf(full, sizeof(full), "%s/%s", root_folder(), path);
	unlink(full);
	sim_write(path, entry->type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : "IB/RoCE v1");
	if (entry->state != SIM_PRESENT)
		RULE(!unlink(full) && !symlink("/proc/self/ns/net", full), "cannot hide a GID");
}

static void set_entry(struct sim_device *device, int port, int index, const char *address,
		      int roce_version)
{
	static const enum ibv_gid_type types[] = { IBV_GID_TYPE_IB, IBV_GID_TYPE_ROCE_V1,
						   IBV_GID_TYPE_ROCE_V2 };
	struct sim_gid *entry = &device->ports[port].gids[index];
	char text[64];

	*entry = (struct sim_gid){ .type = types[roce_version],
				   .state = address ? SIM_PRESENT : SIM_HOLE };
	if (address) {
		snprintf(text, sizeof(text), "%s%s",
			 strchr(address, ':') ? "" : "::ffff:", address);
		RULE(inet_pton(AF_INET6, text, entry->gid.raw) == 1, "a test gave a bad address");
	}
	write_sysfs_type(device, port, index);
}

static void hide_entry(struct sim_device *device, int port, int index)
{
	device->ports[port].gids[index].state = SIM_FOREIGN;
	write_sysfs_type(device, port, index);
}

/*
 * Linux, drivers/infiniband/core/roce_gid_mgmt.c, update_gid: each address of an interface gets an
 * entry for each RoCE version in turn, and the link-local address comes first.
 */
static void add_interface(struct sim_device *device, int port, int first, unsigned network,
			  unsigned number)
{
	char address[32];

	for (int i = 0; i < 4; i++) {
		if (i < 2)
			snprintf(address, sizeof(address), "fe80::%u:%u", network, number);
		else
			snprintf(address, sizeof(address), "10.%u.0.%u", network, number);
		set_entry(device, port, first + i, address, 1 + i % 2);
	}
	device->ports[port].address_index = first + 3;
}

/* In a pod, the host's interface has the first entries, and the pod's macvlan has the next ones. */
void lay_out_gids(struct sim_device *device, int port, unsigned number)
{
	char address[32];

	if (device->ports[port].attr.link_layer == IBV_LINK_LAYER_INFINIBAND) {
		snprintf(address, sizeof(address), "fe80::%u", number);
		set_entry(device, port, 0, address, 0);
	} else if (device->driver == SIM_OFED_POD) {
		add_interface(device, port, 0, 99, number);
		for (int i = 0; i < 4; i++)
			hide_entry(device, port, i);
		add_interface(device, port, 4, 0, number);
	} else {
		add_interface(device, port, 0, 0, number);
	}
}

void sim_set_gid(struct sim_device *device, int index, const char *address, int roce_version)
{
	sim_lock();
	set_entry(device, 0, index, address, roce_version);
	sim_unlock();
}

void sim_set_address(struct sim_device *device, const char *address)
{
	sim_set_gid(device, device->ports[0].address_index - 1, address, 1);
	sim_set_gid(device, device->ports[0].address_index, address, 2);
}

void sim_hide_gid(struct sim_device *device, int index)
{
	sim_lock();
	hide_entry(device, 0, index);
	sim_unlock();
}

void sim_clear_gids(struct sim_device *device)
{
	for (int i = 0; i < SIM_GIDS; i++)
		sim_set_gid(device, i, NULL, 0);
}

/* Linux, drivers/infiniband/core/uverbs_std_types_device.c: the query checks no namespace. */
static struct sim_gid query_gid(struct ibv_context *context, uint32_t port, uint32_t index)
{
	struct sim_gid entry;

	RULE(index < SIM_GIDS, "no such GID entry");
	lock_for_control();
	entry = device_of_context(context)->ports[port - 1].gids[index];
	sim_unlock();
	return entry;
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port_num, uint32_t gid_index,
		      struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
	struct sim_gid found = query_gid(context, port_num, gid_index);

	RULE(!flags && entry_size == sizeof(*entry), "no such query of a GID");
	*entry = (struct ibv_gid_entry){ found.gid, gid_index, port_num, found.type, 0 };
	return found.state == SIM_HOLE ? ENODATA : 0;
}

/* libibverbs/verbs.c, ibv_query_gid: an empty entry reads as zeros. */
int ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index, union ibv_gid *gid)
{
	*gid = query_gid(context, port_num, (uint32_t)index).gid;
	return 0;
}
