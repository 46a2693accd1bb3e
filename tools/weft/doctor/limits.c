/* What the process is allowed: locked memory, descriptors and shared memory. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tools/weft/doctor/doctor.h"

/* NCCL registers about 10 MiB for each connection, and a rank has some dozens to hundreds. */
#define LEAST_LOCKED (64 * WEFT_MIB)
#define AMPLE_LOCKED (1024 * WEFT_MIB)
#define USUAL_DESCRIPTORS 1024
#define AMPLE_DESCRIPTORS 8192
#define AMPLE_SHM (512 * WEFT_MIB)

/* Only trying tells, since the limit does not bind a process that has CAP_IPC_LOCK. */
static int try_to_register(struct weft_rail *rail, size_t len, char why[WEFT_WHY_BYTES])
{
	struct weft_range pages = { .len = len, .dmabuf_fd = -1 };
	struct weft_rail_mr mr;
	int err;

	pages.data = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (pages.data == MAP_FAILED) {
		snprintf(why, WEFT_WHY_BYTES, "cannot allocate %zu MiB. Raise `ulimit -v`",
			 len / WEFT_MIB);
		return -ENOMEM;
	}
	err = rail->transport->rail_ops->reg_mr(rail, &pages, &mr, why);
	if (!err)
		rail->transport->rail_ops->dereg_mr(&mr);
	munmap(pages.data, len);
	return err;
}

static const char *why_enough_locked(rlim_t limit)
{
	if (limit == RLIM_INFINITY)
		return "locked memory is not limited";
	if (limit >= AMPLE_LOCKED)
		return "1 GiB or more of memory may be locked";
	return "the limit on locked memory does not bind this process";
}

/* Only the hard limit matters, since the plugin raises the soft limit by itself. */
static void check_locked_memory(struct doctor *doctor)
{
	size_t page = (size_t)getpagesize();
	char why[WEFT_WHY_BYTES];
	struct doctor_finding *finding;
	struct rlimit limit;

	getrlimit(RLIMIT_MEMLOCK, &limit);
	if (limit.rlim_max >= AMPLE_LOCKED ||
	    !try_to_register(doctor_rail(0), (limit.rlim_max / page + 1) * page, why)) {
		doctor_add_finding(doctor, DOCTOR_OK, "memlock", "%s",
				   why_enough_locked(limit.rlim_max));
		return;
	}
	finding = doctor_add_finding(
		doctor, limit.rlim_max < LEAST_LOCKED ? DOCTOR_FAILURE : DOCTOR_WARNING, "memlock",
		"locked memory is limited to %zu KiB, and NCCL registers about 10 MiB "
		"for each connection",
		(size_t)limit.rlim_max / WEFT_KIB);
	doctor_cure(finding, "%s",
		    strstr(why, "Lift the limit") ? strstr(why, "Lift the limit") : why);
}

static void check_descriptors(struct doctor *doctor)
{
	bool tcp = doctor->own.nic_count && !doctor_rdma_ports(doctor);
	size_t each = 1 + (size_t)(tcp ? doctor_rail(0)->threads : 0);
	struct doctor_finding *finding;
	struct rlimit limit;

	getrlimit(RLIMIT_NOFILE, &limit);
	finding = doctor_add_finding(
		doctor,
		limit.rlim_cur < USUAL_DESCRIPTORS   ? DOCTOR_WARNING
		: limit.rlim_cur < AMPLE_DESCRIPTORS ? DOCTOR_NOTE
						     : DOCTOR_OK,
		"descriptors",
		"a process may have %zu descriptors, enough for at most %zu connections",
		(size_t)limit.rlim_cur, (size_t)limit.rlim_cur / each);
	if (finding->level != DOCTOR_OK)
		doctor_cure(finding, "For more, `ulimit -n 65536`; Docker, --ulimit nofile=65536; "
				     "systemd, LimitNOFILE=65536");
}

void doctor_check_limits(struct doctor *doctor)
{
	if (doctor_rdma_ports(doctor))
		check_locked_memory(doctor);
	check_descriptors(doctor);
}

/* If /proc is another namespace's, the path leads to some other file, which is left unopened. */
static int open_as_peer(const char *path, int fd)
{
	struct stat own, seen;

	if (fstat(fd, &own) || stat(path, &seen))
		return errno;
	if (own.st_dev != seen.st_dev || own.st_ino != seen.st_ino)
		return ESRCH;
	return open(path, O_RDWR | O_CLOEXEC) < 0 ? errno : 0;
}

/* As the library's ranks do. Returns a positive errno, or 0. */
static int share_with_child(void)
{
	int fd = memfd_create("weft-doctor", MFD_CLOEXEC), status = 0, err;
	char path[64];
	pid_t child;

	if (fd < 0)
		return errno;
	snprintf(path, sizeof(path), "/proc/%d/fd/%d", getpid(), fd);
	child = fork();
	if (!child)
		_exit(open_as_peer(path, fd));
	err = child < 0 || waitpid(child, &status, 0) < 0 ? errno : WEXITSTATUS(status);
	close(fd);
	return err;
}

static void check_memfd(struct doctor *doctor)
{
	int err = share_with_child();

	if (!err)
		doctor_add_finding(doctor, DOCTOR_OK, "shm",
				   "the library's ranks can share memory through /proc/PID/fd");
	else /* a job that names a plugin most likely runs NCCL itself */
		doctor_cure(doctor_add_finding(doctor,
					       *doctor->config.net_plugin ? DOCTOR_WARNING
									  : DOCTOR_FAILURE,
					       "shm",
					       "the library's ranks cannot share memory through "
					       "/proc/PID/fd: %s",
					       strerror(err)),
			    "Mount the /proc of the ranks' own PID namespace, and let a user's "
			    "processes inspect each other. NCCL_SHM_DISABLE=1 does without");
}

static void check_dev_shm(struct doctor *doctor)
{
	struct doctor_finding *finding;
	struct statvfs shm;
	size_t room;

	if (access("/dev/shm", W_OK) || statvfs("/dev/shm", &shm)) {
		finding = doctor_add_finding(
			doctor, *doctor->config.net_plugin ? DOCTOR_FAILURE : DOCTOR_NOTE, "shm",
			"NCCL cannot write to /dev/shm: %s", strerror(errno));
	} else if (!shm.f_blocks) { /* a tmpfs of no limit */
		finding = doctor_add_finding(doctor, DOCTOR_OK, "shm", "/dev/shm is not limited");
	} else {
		room = shm.f_bavail * shm.f_frsize;
		finding = doctor_add_finding(doctor,
					     room >= AMPLE_SHM            ? DOCTOR_OK
					     : *doctor->config.net_plugin ? DOCTOR_WARNING
									  : DOCTOR_NOTE,
					     "shm", "/dev/shm has %zu MiB free for NCCL",
					     room / WEFT_MIB);
	}
	if (finding->level != DOCTOR_OK)
		doctor_cure(finding,
			    "Mount a tmpfs of 1 GiB or more there: Docker, --shm-size=1g; "
			    "Kubernetes, an emptyDir of medium Memory. Weft's library does "
			    "not need it");
}

void doctor_check_shared_memory(struct doctor *doctor)
{
	if (doctor->config.shm_disable) {
		doctor_cure(doctor_add_finding(
				    doctor, DOCTOR_NOTE, "shm",
				    "NCCL_SHM_DISABLE is set, so ranks share no host memory"),
			    "Unset it, unless shared memory has failed here");
		return;
	}
	check_memfd(doctor);
	check_dev_shm(doctor);
}
