/* Devices, and the three ways in which they are fused: by WEFT_FUSE, by card, and by NCCL. */
#include "net/dev/device.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "gdr/gdr.h"

struct list {
	const struct weft_device *at[WEFT_MAX_DEVICES];
	int count;
};

/* Devices are never freed, since a closed connection may still be delivering over one. */
struct interned_device {
	struct weft_device device;
	struct interned_device *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list views[2];
static struct interned_device *all_devices;
static struct weft_rail *const *host_rails;
static int host_rail_count;
static int real_count; /* The count of WEFT_PORTS without the devices that NCCL has fused. */

void weft_devices_set_rails(struct weft_rail *const *rails, int count)
{
	host_rails = rails;
	host_rail_count = count;
}

static bool is_among(const struct weft_rail *rail, struct weft_rail *const *rails, int count)
{
	for (int i = 0; i < count; i++)
		if (rails[i] == rail)
			return true;
	return false;
}

static struct weft_rail *nearest_other(const struct weft_device *device)
{
	const struct weft_rail *own = device->rails[0];
	struct weft_rail *best = NULL;

	for (int i = 0; i < host_rail_count; i++) {
		struct weft_rail *rail = host_rails[i];

		if (rail->transport == own->transport &&
		    !is_among(rail, device->rails, device->usable_rails) &&
		    (!best || weft_pci_common_depth(own->pci_path, rail->pci_path) >
				      weft_pci_common_depth(own->pci_path, best->pci_path)))
			best = rail;
	}
	return best;
}

/* Add the host's other one-sided rails, to which connections can fail over, and the TCP rails. */
static void add_fallback_rails(struct weft_device *device)
{
	bool one_sided = device->rails[0]->transport->one_sided;
	struct weft_rail *other;

	device->usable_rails = device->rail_count;
	while (one_sided && device->usable_rails < WEFT_MAX_USABLE_RAILS &&
	       (other = nearest_other(device)))
		device->rails[device->usable_rails++] = other;
	for (int i = 0; !one_sided && i < device->rail_count; i++)
		device->tcp_rails[device->tcp_rail_count++] = device->rails[i];
	if (one_sided)
		device->tcp_rails[device->tcp_rail_count++] = host_rails[0];
}

static int plane_of(const struct weft_rail *rail)
{
	return rail->transport->bit == WEFT_IB ? rail->plane_id : WEFT_NO_ID;
}

/*
 * Each of the host's planes has a bit, in the order of their first ports. Bit 0 stands for no
 * plane. A plane whose bit would reach WEFT_FUSED_PLANE gets none.
 */
static int plane_bit(int plane)
{
	int seen[WEFT_MAX_DEVICES + 1] = { WEFT_NO_ID }, count = 1;

	for (int i = 0; i < host_rail_count && seen[count - 1] != plane; i++) {
		int known = 0;

		while (known < count && seen[known] != plane_of(host_rails[i]))
			known++;
		if (known == count)
			seen[count++] = plane_of(host_rails[i]);
	}
	return count <= __builtin_ctz(WEFT_FUSED_PLANE) ? 1 << (count - 1) : 0;
}

/* As in NCCL, a fused device has a rail id only if its ports share it. Its plane lists theirs. */
static void assign_ids(struct weft_device *device)
{
	const struct weft_rail *first = device->rails[0];
	int planes = 0;

	device->rail_id = first->transport->bit == WEFT_IB ? first->rail_id : WEFT_NO_ID;
	for (int i = 0; i < device->rail_count; i++) {
		if (device->rails[i]->rail_id != device->rail_id)
			device->rail_id = WEFT_NO_ID;
		planes |= plane_bit(plane_of(device->rails[i]));
	}
	device->plane_id = device->rail_count == 1 || planes == plane_bit(WEFT_NO_ID)
				   ? plane_of(first)
				   : WEFT_FUSED_PLANE | planes;
}

/* Find or make a device's lasting copy. NCCL fuses the same ports whenever it loads the plugin. */
static const struct weft_device *intern(const struct weft_device *device)
{
	struct interned_device *entry;

	for (entry = all_devices; entry; entry = entry->next)
		if (!strcmp(entry->device.name, device->name) &&
		    entry->device.member_count == device->member_count)
			return &entry->device;
	entry = malloc(sizeof(*entry));
	if (!entry)
		return NULL;
	*entry = (struct interned_device){ *device, all_devices };
	add_fallback_rails(&entry->device);
	assign_ids(&entry->device);
	all_devices = entry;
	return &entry->device;
}

/* Whether GPU memory can be exported. All ports get one answer, so that a host's ranks agree. */
static bool can_export(void)
{
	static bool known, answer;

	if (!known)
		answer = weft_gdr_cuda_can_export() ||
			 (weft_gdr_amd_may_export() &&
			  weft_amd_dmabufs_work(host_rails, host_rail_count));
	known = true;
	return answer;
}

static const struct weft_device *device_of(struct weft_rail *rail)
{
	struct weft_device device = { .rails = { rail }, .rail_count = 1 };

	weft_text_copy(device.name, sizeof(device.name), rail->name);
	device.mbps = rail->mbps;
	device.takes_dmabufs = rail->dmabuf;
	device.takes_gpu_pointers = rail->peer_memory || (rail->dmabuf && can_export());
	return intern(&device);
}

const struct weft_device *weft_device_for_tcp(void)
{
	const struct weft_device *device;

	pthread_mutex_lock(&lock);
	device = device_of(host_rails[0]);
	pthread_mutex_unlock(&lock);
	return device;
}

void weft_devices_add(struct weft_rail *rail)
{
	struct list *ports = &views[WEFT_PORTS];

	ports->at[ports->count] = device_of(rail);
	if (ports->at[ports->count])
		ports->count++;
}

/* Add part to a device that starts zeroed. Returns why that cannot be, or NULL. */
static const char *join(struct weft_device *fused, const struct weft_device *part)
{
	bool first = !fused->rail_count;

	if (fused->rail_count + part->rail_count > WEFT_MAX_RAILS)
		return "a device has at most 8 ports";
	if (!first && strcmp(fused->rails[0]->medium, part->rails[0]->medium) != 0)
		return "InfiniBand and RoCE ports cannot be mixed";
	for (int i = 0; i < fused->rail_count; i++)
		for (int j = 0; j < part->rail_count; j++)
			if (fused->rails[i] == part->rails[j])
				return "a port is named twice";
	for (int i = 0; i < part->rail_count; i++)
		fused->rails[fused->rail_count++] = part->rails[i];
	weft_text_append(fused->name, sizeof(fused->name), "%s%s", first ? "" : "+", part->name);
	fused->mbps += part->mbps;
	fused->takes_dmabufs = part->takes_dmabufs && (first || fused->takes_dmabufs);
	fused->takes_gpu_pointers =
		part->takes_gpu_pointers && (first || fused->takes_gpu_pointers);
	return NULL;
}

/* Put fused in the place of its first part, and take the other parts out. */
static void replace_parts(struct list *list, const bool *is_part, const struct weft_device *fused)
{
	const struct weft_device *interned = intern(fused);
	int count = 0;

	if (!interned)
		return;
	for (int i = 0; i < list->count; i++) {
		if (!is_part[i]) {
			list->at[count++] = list->at[i];
		} else if (interned) {
			list->at[count++] = interned;
			interned = NULL;
		}
	}
	while (list->count > count)
		list->at[--list->count] = NULL;
}

static void fuse_named(struct list *list, char *names)
{
	bool is_part[WEFT_MAX_DEVICES] = { 0 };
	struct weft_device fused = { 0 };
	char group[128], others[512] = "";
	const char *why = NULL, *name = "";

	weft_text_copy(group, sizeof(group), weft_text_trim(names));
	while (names && !why) {
		int at = 0;

		name = weft_text_trim(strsep(&names, ",+"));
		if (!*name)
			continue;
		while (at < list->count && strcasecmp(list->at[at]->name, name) != 0)
			at++;
		why = at < list->count ? join(&fused, list->at[at]) : "there is no such device";
		if (!why)
			is_part[at] = true;
	}
	if (!why) {
		if (fused.rail_count)
			replace_parts(list, is_part, &fused);
		return;
	}
	for (int i = 0; i < list->count; i++)
		weft_text_append(others, sizeof(others), " %s", list->at[i]->name);
	weft_warn("WEFT_FUSE: \"%s\" is left unfused, because of %s: %s. Write groups like a,b;c,d "
		  "from:%s",
		  group, name, why, others);
}

static bool on_one_card(const struct weft_device *a, const struct weft_device *b)
{
	const struct weft_rail *x = a->rails[0], *y = b->rails[0];

	return a->rail_count == 1 && b->rail_count == 1 && x->transport->one_sided && x->pci_path &&
	       y->pci_path && !strcmp(x->pci_path, y->pci_path) && x->guid == y->guid;
}

static void fuse_cards(struct list *list)
{
	for (int first = 0; first < list->count; first++) {
		bool is_part[WEFT_MAX_DEVICES] = { 0 };
		struct weft_device fused = { 0 };

		for (int i = first; i < list->count; i++)
			is_part[i] = on_one_card(list->at[first], list->at[i]) &&
				     !join(&fused, list->at[i]);
		if (fused.rail_count > 1)
			replace_parts(list, is_part, &fused);
	}
}

void weft_devices_arrange(const struct weft_config *config)
{
	struct list *ports = &views[WEFT_PORTS];
	char text[WEFT_VALUE_BYTES];

	weft_text_copy(text, sizeof(text), config->fuse);
	for (char *groups = text; groups;)
		fuse_named(ports, strsep(&groups, ";"));
	real_count = ports->count;
	views[WEFT_CARDS] = *ports;
	if (config->ib_merge_nics)
		fuse_cards(&views[WEFT_CARDS]);
	for (int i = 0; i < ports->count; i++) {
		for (int j = 0; j < ports->at[i]->rail_count; j++) {
			const struct weft_rail *rail = ports->at[i]->rails[j];

			weft_info(WEFT_LOG_INIT | WEFT_LOG_NET, "device %d: %s %s, %d Mbit/s, %s",
				  i, rail->transport->name, rail->name, rail->mbps, rail->detail);
		}
	}
}

static int append_fused(const int *members, int count, int *index)
{
	struct list *ports = &views[WEFT_PORTS];
	struct weft_device fused = { .member_count = count };
	const char *why = NULL;

	for (int i = 0; i < count && !why; i++) {
		if (members[i] < 0 || members[i] >= real_count)
			return weft_refuse(EINVAL, "cannot fuse device %d: this host has %d",
					   members[i], real_count);
		fused.members[i] = members[i];
		why = join(&fused, ports->at[members[i]]);
	}
	if (!why && count > 1 && !fused.rails[0]->config->ib_merge_nics)
		why = "NCCL_IB_MERGE_NICS is 0";
	if (!why && ports->count == WEFT_MAX_DEVICES)
		why = "NCCL takes at most 128 devices";
	/* This is no warning, since NCCL often only tries, and warns itself when it insists. */
	if (why) {
		weft_info(WEFT_LOG_INIT | WEFT_LOG_NET, "not fusing %s and others: %s", fused.name,
			  why);
		return -EOPNOTSUPP;
	}
	/* NCCL treats devices of one name as one, so a fusion of one member needs a new name. */
	weft_text_append(fused.name, sizeof(fused.name), "%s", count == 1 ? "+" : "");
	ports->at[ports->count] = intern(&fused);
	if (!ports->at[ports->count])
		return weft_fail(ENOMEM, "cannot allocate the device %s", fused.name);
	*index = ports->count++;
	weft_info(WEFT_LOG_INIT | WEFT_LOG_NET, "device %d: %s, %d Mbit/s", *index, fused.name,
		  fused.mbps);
	return 0;
}

int weft_device_fuse(const int *members, int count, int *index)
{
	int err;

	pthread_mutex_lock(&lock);
	err = append_fused(members, count, index);
	pthread_mutex_unlock(&lock);
	return err;
}

void weft_devices_unfuse(void)
{
	pthread_mutex_lock(&lock);
	views[WEFT_PORTS].count = real_count;
	pthread_mutex_unlock(&lock);
}

int weft_device_count_physical(void)
{
	return real_count;
}

int weft_device_count(enum weft_view view)
{
	int count;

	pthread_mutex_lock(&lock);
	count = views[view].count;
	pthread_mutex_unlock(&lock);
	return count;
}

const struct weft_device *weft_device_get(enum weft_view view, int index)
{
	const struct weft_device *device = NULL;

	pthread_mutex_lock(&lock);
	if (index >= 0 && index < WEFT_MAX_DEVICES)
		device = views[view].at[index];
	pthread_mutex_unlock(&lock);
	if (!device)
		weft_warn("there is no device %d: this host has %d", index,
			  weft_device_count(view));
	return device;
}
