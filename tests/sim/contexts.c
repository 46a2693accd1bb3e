/* Listing, opening and querying devices, and their events. */
#include <endian.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/sim/private.h"

#undef ibv_query_port

struct context {
	struct ibv_context verbs;
	int alarm_fd; /* the other end of async_fd */
};

static struct ibv_device devices[SIM_DEVICES];
static struct context *contexts[SIM_DEVICES]; /* the latest of each */

struct sim_device *device_of_context(const struct ibv_context *context)
{
	return &sim_fabric()->devices[context->device - devices];
}

static void add_default_devices(void)
{
	for (int i = 0; i < 4; i++) {
		char name[] = { 's', 'i', 'm', (char)('0' + i), '\0' };

		sim_add_device(name, getenv("SIM_INFINIBAND"), 1)->scatter = getenv("SIM_SCATTER");
	}
}

struct ibv_device **ibv_get_device_list(int *num_devices)
{
	struct ibv_device **list = calloc(SIM_DEVICES + 1, sizeof(struct ibv_device *));

	sim_lock();
	if (!sim_fabric()->device_count)
		add_default_devices();
	*num_devices = sim_fabric()->device_count;
	for (int i = 0; list && i < *num_devices; i++) {
		const char *name = sim_fabric()->devices[i].name;

		list[i] = &devices[i];
		devices[i].node_type = IBV_NODE_CA;
		devices[i].transport_type = sim_fabric()->devices[i].transport;
		snprintf(devices[i].name, sizeof(devices[i].name), "%s", name);
		snprintf(devices[i].ibdev_path, sizeof(devices[i].ibdev_path),
			 "%.128s/sys/class/infiniband/%s", root_folder(), name);
	}
	sim_unlock();
	return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
	free(list);
}

const char *ibv_get_device_name(struct ibv_device *device)
{
	return device->name;
}

enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return sim_fabric()->fork_status;
}

int ibv_fork_init(void)
{
	sim_fabric()->fork_status = IBV_FORK_ENABLED;
	return 0;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct context *context = calloc(1, sizeof(*context));
	int fds[2];

	RULE(context && !pipe2(fds, O_CLOEXEC), "cannot open a device");
	context->verbs.device = device;
	context->verbs.ops.post_send = simulate_post_send;
	context->verbs.ops.post_recv = simulate_post_recv;
	context->verbs.ops.poll_cq = simulate_poll_cq;
	context->verbs.cmd_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
	context->verbs.async_fd = fds[0];
	context->alarm_fd = fds[1];
	contexts[device - devices] = context;
	if (device_of_context(&context->verbs)->scatter)
		start_scattering();
	return &context->verbs;
}

int ibv_close_device(struct ibv_context *context)
{
	close(context->cmd_fd);
	close(context->async_fd);
	close(((struct context *)context)->alarm_fd);
	free(context);
	return 0;
}

void sim_raise_event(const struct sim_device *device, enum ibv_event_type type)
{
	const struct ibv_async_event event = { .element.port_num = 1, .event_type = type };
	int fd = contexts[device - sim_fabric()->devices]->alarm_fd;

	RULE(write(fd, &event, sizeof(event)) == sizeof(event), "cannot raise an event");
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	return read(context->async_fd, event, sizeof(*event)) == sizeof(*event) ? 0 : -1;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
	(void)event;
}

const char *ibv_event_type_str(enum ibv_event_type event)
{
	return event == IBV_EVENT_GID_CHANGE ? "GID table change" : "other event";
}

const char *ibv_wc_status_str(enum ibv_wc_status status)
{
	return status == IBV_WC_RETRY_EXC_ERR    ? "transport retry counter exceeded"
	       : status == IBV_WC_REM_ACCESS_ERR ? "remote access error"
	       : status == IBV_WC_WR_FLUSH_ERR   ? "Work Request Flushed Error"
						 : "other error";
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
	const struct sim_device *device = device_of_context(context);

	*device_attr = (struct ibv_device_attr){ .sys_image_guid = htobe64(device->guid),
						 .max_qp = SIM_QPS,
						 .max_qp_wr = SIM_DEPTH,
						 .max_cqe = SIM_CQ_DEPTH,
						 .max_qp_rd_atom = SIM_READS,
						 .max_qp_init_rd_atom = SIM_READS,
						 .phys_port_cnt = (uint8_t)device->port_count };
	return 0;
}

/* The oldest form of the attributes ends with the flags: libibverbs/ibverbs.h. */
int ibv_query_port(struct ibv_context *context, uint8_t port_num,
		   struct _compat_ibv_port_attr *port_attr)
{
	const struct sim_device *device = device_of_context(context);

	RULE(port_num >= 1 && port_num <= device->port_count, "no such port");
	lock_for_control();
	memcpy(port_attr, &device->ports[port_num - 1].attr,
	       offsetof(struct ibv_port_attr, port_cap_flags2));
	sim_unlock();
	return 0;
}

/* NCCL 2.32 does not start without this. Each port has only the default partition's key. */
int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
	const struct sim_device *device = device_of_context(context);

	RULE(port_num >= 1 && port_num <= device->port_count, "no such port");
	*pkey = index ? 0 : 0xffff;
	return index >= 0 && index < device->ports[port_num - 1].attr.pkey_tbl_len ? 0 : -1;
}
