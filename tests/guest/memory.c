/* The limit on locked memory, forking, dma-bufs and the flush, against the real kernel. */
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include <drm.h>
#include <drm_mode.h>
#include <linux/magic.h>

#include "base/module.h"
#include "gdr/gdr.h"
#include "tests/guest/guest.h"

Test(lock_limit, the_soft_one_is_raised_and_the_hard_one_explained)
{
	char *memory =
		mmap(NULL, 16 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct rlimit limit;
	struct pair pair;
	void *mhandle;

	pair_open(&pair, newest_net(), 4096);
	/* Root may lock any amount. */
	MUST(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ MIB, 8 * MIB }) && !seteuid(65534));
	MUST(net_reg(newest_net(), pair.rx.comm, memory, 4 * MIB, HOST_MEMORY, &mhandle) == OK);
	MUST(!getrlimit(RLIMIT_MEMLOCK, &limit) && limit.rlim_cur == 8 * MIB && !warning_count());
	MUST(net_reg(newest_net(), pair.rx.comm, memory, 16 * MIB, HOST_MEMORY, &mhandle) ==
	     SYSTEM_ERROR);
	MUST(!seteuid(0));
	MUST(LAST_WARNING_HAS("8192 KiB", "16384 KiB", "on top of 42", "--ulimit memlock=-1",
			      "LimitMEMLOCK", "Slurm"));
}

Test(fork, during_a_transfer_harms_neither_process)
{
	const size_t len = 8 * MIB;
	void *recv, *send;
	struct pair pair;
	int status, release[2];
	pid_t child;

	MUST(!pipe(release));
	pair_open(&pair, newest_net(), len);
	recv = start_recv(&pair.rx, 0, len, 0);
	send = start_send(&pair.tx, 0, len, 0, 1);
	child = fork();
	if (!child) {
		bool intact = pattern_holds(pair.tx.memory, len, 1);

		memset(pair.tx.memory, 0x44, len);
		memset(pair.rx.memory, 0x44, len);
		close(release[1]);
		/*
		 * The child lives until the parent's transfers are over, and must see none of them.
		 */
		intact = intact && read(release[0], &status, 1) == 0 &&
			 all_bytes_are(pair.rx.memory, len, 0x44);
		_exit(intact ? EXIT_SUCCESS : EXIT_FAILURE);
	}
	/*
	 * If the child shared pinned pages, a write here would copy them and leave the adapter the
	 * old ones.
	 */
	MUST(finish(&pair, send, recv, NULL) == (int)len && pattern_holds(pair.rx.memory, len, 1));
	memset(pair.rx.memory, 0, len);
	transfer(&pair, MIB, 2);
	close(release[1]);
	MUST(waitpid(child, &status, 0) == child && !status);
	transfer(&pair, MIB, 3);
	pair_close(&pair);
}

Test(dmabuf, a_prime_buffer_is_exported_and_its_refusal_handled)
{
	struct drm_mode_create_dumb dumb = { .height = 256, .width = 256, .bpp = 32 };
	char why[256] = "";
	const struct weft_prime_ops *prime = weft_module_open("gdr-drm", why, sizeof(why));
	struct weft_dmabuf dmabuf;
	struct statfs kind;
	struct props props;
	struct pair pair;
	void *mhandle, *view;
	int card;

	cr_assert(prime, "%s", why);
	MUST(!system("modprobe vgem"));
	card = open("/dev/dri/card0", O_RDWR);
	MUST(card >= 0 && !ioctl(card, DRM_IOCTL_MODE_CREATE_DUMB, &dumb));
	cr_assert_lt(prime->export_handle(card, dumb.handle + 1, &dmabuf), 0);
	cr_assert_eq(prime->export_handle(card, dumb.handle, &dmabuf), 0);
	cr_assert(!fstatfs(dmabuf.fd, &kind) && kind.f_type == DMA_BUF_MAGIC);
	view = mmap(NULL, dumb.size, PROT_READ | PROT_WRITE, MAP_SHARED, dmabuf.fd, 0);
	pair_open(&pair, newest_net(), MIB);
	cr_assert(net_properties(newest_net(), 0, &props) == OK &&
		  props.ptr_support == HOST_MEMORY);
	cr_assert_eq(NET_CALL(newest_net(), REG_MR_DMABUF, void *, void *, size_t, int, uint64_t,
			      int, void **)(pair.rx.comm, view, dumb.size, GPU_MEMORY, 0, dmabuf.fd,
					    &mhandle),
		     SYSTEM_ERROR);
	cr_assert_eq(WARNINGS_WITH("dma-buf", "NCCL_DMABUF_ENABLE=0"), 1);
	cr_assert(!mhandle && !close(dmabuf.fd));
	transfer(&pair, MIB, 1);
	pair_close(&pair);
}

/*
 * The test fakes a peer-memory client and registers host memory as a GPU's. The RDMA read is real.
 */
Test(flush, reads_through_a_queue_pair_connected_to_itself)
{
	void *data, *request;
	struct pair pair;
	int len = 5000;

	MUST(!unshare(CLONE_NEWNS) && !mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	MUST(!system("mount -t tmpfs none /sys/module && mkdir /sys/module/nvidia_peermem && "
		     "touch /sys/module/nvidia_peermem/version"));
	pair_open(&pair, newest_net(), MIB);
	data = pair.rx.memory;
	MUST(net_dereg(newest_net(), pair.rx.comm, pair.rx.mhandle) == OK);
	MUST(net_reg(newest_net(), pair.rx.comm, data, MIB, GPU_MEMORY, &pair.rx.mhandle) == OK);
	transfer(&pair, (size_t)len, 1);
	MUST(NET_CALL(newest_net(), IFLUSH, void *, int, void **, int *, void **,
		      void **)(pair.rx.comm, 1, &data, &len, &pair.rx.mhandle, &request) == OK &&
	     request);
	await_done(&pair.rx, request, NULL);
	pair_close(&pair);
}
