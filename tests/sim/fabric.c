/* The fabric's shared state, its devices, and the stand-in for sysfs. */
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/sim/private.h"

static struct sim_fabric *fabric;
static char root[128] = "/tmp/weft-sim-XXXXXX";
static pid_t root_creator; /* the process that removes the root when it exits */
struct sim_usage usage;

_Noreturn void rule_broken(const char *rule)
{
	fprintf(stderr, "simulated adapter: %s\n", rule);
	abort();
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
	(void)status;
	(void)kind;
	(void)walk;
	return remove(path);
}

__attribute__((destructor)) static void remove_root(void)
{
	if (root_creator == getpid())
		nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static void open_fabric(void)
{
	const char *inherited = getenv("SIM_ROOT");
	pthread_mutexattr_t shared;
	char path[PATH_MAX];
	bool fresh;
	int fd;

	if (inherited) {
		snprintf(root, sizeof(root), "%s", inherited);
	} else {
		RULE(mkdtemp(root) && !setenv("SIM_ROOT", root, 1), "cannot make SIM_ROOT");
		root_creator = getpid();
	}
	snprintf(path, sizeof(path), "%s/fabric", root);
	fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	RULE(fd >= 0 && !flock(fd, LOCK_EX), "cannot open the fabric under SIM_ROOT");
	fresh = !lseek(fd, 0, SEEK_END);
	RULE(!ftruncate(fd, sizeof(*fabric)), "cannot size the fabric");
	fabric = mmap(NULL, sizeof(*fabric), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	RULE(fabric != MAP_FAILED, "cannot map the fabric");
	if (fresh) {
		pthread_mutexattr_init(&shared);
		pthread_mutexattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
		pthread_mutexattr_setrobust(&shared, PTHREAD_MUTEX_ROBUST);
		pthread_mutex_init(&fabric->lock, &shared);
		fabric->fork_status = IBV_FORK_UNNEEDED;
	}
	flock(fd, LOCK_UN);
	close(fd);
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); /* Peers write this process's memory. */
}

struct sim_fabric *sim_fabric(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, open_fabric);
	return fabric;
}

const char *root_folder(void)
{
	sim_fabric();
	return root;
}

void sim_lock(void)
{
	if (pthread_mutex_lock(&sim_fabric()->lock) == EOWNERDEAD)
		pthread_mutex_consistent(&fabric->lock);
}

void sim_unlock(void)
{
	pthread_mutex_unlock(&fabric->lock);
}

void lock_for_control(void)
{
	sim_lock();
	usage.control_calls++;
}

struct sim_usage sim_usage(void)
{
	struct sim_usage now;

	sim_lock();
	now = usage;
	sim_unlock();
	return now;
}

uint32_t take_slot(struct sim_slots *slots, const void *table, size_t entry_bytes, uint32_t count)
{
	uint32_t index = slots->first_free;

	while (index < slots->end && *(const uint32_t *)((const char *)table + index * entry_bytes))
		index++;
	RULE(index < count, "there are too many queues or memory regions");
	slots->first_free = index + 1;
	slots->end = WEFT_MAX(slots->end, index + 1);
	return index;
}

void free_slot(struct sim_slots *slots, uint32_t index)
{
	slots->first_free = WEFT_MIN(slots->first_free, index);
}

static void make_folders(const char *path, char full[PATH_MAX])
{
	snprintf(full, PATH_MAX, "%s/%s", root_folder(), path);
	for (char *slash = full; (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		mkdir(full, 0700);
		*slash = '/';
	}
}

void sim_write(const char *path, const char *text)
{
	char full[PATH_MAX];
	FILE *file;

	make_folders(path, full);
	file = fopen(full, "we");
	RULE(file && fprintf(file, "%s\n", text) > 0 && !fclose(file),
	     "cannot write under SIM_ROOT");
}

void sim_link(const char *path, const char *target)
{
	char full[PATH_MAX], folder[256], resolved[PATH_MAX];

	snprintf(folder, sizeof(folder), "%s/", target);
	make_folders(folder, resolved);
	make_folders(path, full);
	RULE(!symlink(resolved, full), "cannot link under SIM_ROOT");
}

struct sim_device *sim_add_device(const char *name, bool infiniband, int ports)
{
	struct sim_device *device = &sim_fabric()->devices[sim_fabric()->device_count++];

	RULE(fabric->device_count <= SIM_DEVICES && ports <= 2, "a test added too many devices");
	snprintf(device->name, sizeof(device->name), "%s", name);
	device->driver = infiniband ? SIM_MLX5 : chosen_driver();
	device->guid = 0x1000 + (uint64_t)fabric->device_count;
	device->port_count = ports;
	device->max_inline = SIM_INLINE;
	for (struct sim_port *port = device->ports; port < device->ports + ports; port++) {
		uint16_t number = (uint16_t)++fabric->serial;

		port->attr = (struct ibv_port_attr){
			.state = IBV_PORT_ACTIVE,
			.max_mtu = IBV_MTU_4096,
			.active_mtu = IBV_MTU_4096,
			.gid_tbl_len = SIM_GIDS,
			.max_msg_sz = 1u << 30,
			.pkey_tbl_len = 4,
			.lid = infiniband ? number : 0,
			.active_width = 2,
			.active_speed = 32,
			.link_layer =
				infiniband ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET,
		};
		lay_out_gids(device, (int)(port - device->ports), number);
	}
	return device;
}
