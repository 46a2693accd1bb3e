/*
 * A simulated RDMA adapter: a stand-in libibverbs for testing what Soft-RoCE lacks. It is stricter
 * than hardware: a call that breaks a rule of verbs prints the rule and aborts the process.
 *
 * All its state is in one shared file under SIM_ROOT, so processes that inherit that variable are
 * on one fabric. Tests set the fabric up and inspect it through the structs in this header. If a
 * test adds no device, there are four, sim0 to sim3. They are RoCE, or InfiniBand with
 * SIM_INFINIBAND=1. SIM_SCATTER=1 sets their `scatter` field.
 *
 * SIM_DRIVER chooses which driver the RoCE devices imitate: mlx5 (the default), bnxt_re or
 * ofed-pod. drivers.c has each driver's rules, and the source of each rule.
 */
#ifndef WEFT_TESTS_SIM_H
#define WEFT_TESTS_SIM_H

#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdbool.h>

#define SIM_DEVICES 48
#define SIM_GIDS 16
#define SIM_QPS 4096
#define SIM_MRS 32768
#define SIM_DEPTH 1024
#define SIM_CQ_DEPTH 2048
#define SIM_INLINE 128
#define SIM_SPINES 8
#define SIM_READS 16 /* RDMA reads that a queue pair may have outstanding */

enum sim_driver {
	SIM_MLX5,
	SIM_BNXT_RE,
	SIM_OFED_POD, /* mlx5 under MLNX_OFED, seen from a pod that shares it with the host */
};

struct sim_gid {
	union ibv_gid gid;
	enum ibv_gid_type type;
	enum {
		SIM_HOLE,
		SIM_PRESENT,
		SIM_FOREIGN /* an entry of another network namespace, under OFED */
	} state;
};

struct sim_port {
	struct ibv_port_attr attr;
	int network;         /* Two ports reach each other only if this is equal. */
	uint32_t switch_mtu; /* If not 0, larger packets to or from the port vanish. */
	/* Work that would cross the port's cable waits, as on an adapter that retries for ever. */
	bool black_hole;
	bool loses_acks; /* The port's writes land, but never complete. */
	struct sim_gid gids[SIM_GIDS];
	int address_index;         /* the GID index of its IPv4 address under RoCE v2 */
	uint32_t unreachable_gids; /* a bit for each entry that no peer has a route to */
};

struct sim_counts {
	uint64_t work_requests, doorbells, completions; /* of send and receive queues together */
	/* Bytes moved as the requester. Tests may read this without the lock. */
	_Atomic uint64_t bytes;
	/* Requests of the device: writes with no immediate, reads, and writes that overtook. */
	uint64_t plain_writes, reads, reordered;
};

struct sim_device {
	char name[32];
	enum sim_driver driver;
	enum ibv_transport_type transport;
	uint64_t guid;
	int port_count;
	struct sim_port ports[2];
	uint32_t ece_options; /* 0 if it has no ECE */
	uint32_t max_inline;  /* a limit on inline data, if it is below the driver's */
	bool dmabuf;
	bool refuses_dmabufs; /* ibv_reg_dmabuf_mr exists, but the exporter refuses to attach. */
	/*
	 * Relaxed-ordering writes to dma-bufs complete before they land, and land when a strictly
	 * ordered write does, as on AMD GPUs (ROCm/rccl pull request 1570). Both ends must be in
	 * one process.
	 */
	bool holds_relaxed_writes;
	/*
	 * Writes land in the background, a part at a time, back to front, and overtaking one
	 * another.
	 */
	bool scatter;
	/* sim_gpu_copy copies all the device's bytes, because the kernel's copy keeps no order. */
	bool in_order;
	bool works_when_polled; /* A work request waits until its CQ is polled. */
	/* What becomes of its reads and writes of dma-bufs. ACS or an IOMMU can cause either. */
	enum {
		SIM_GPU_REACHED,
		SIM_GPU_FAULTS,
		SIM_GPU_WRITES_VANISH
	} gpu_path;
	/*
	 * Its next work request is lost. As in the InfiniBand specification's 9.7.5.2, a later
	 * packet draws a NAK, which has it sent again. The timer that would do so too is not
	 * simulated.
	 */
	bool loses_next;
	int arp_timeouts;             /* how many transitions to RTR will time out */
	enum ibv_wc_status fail_next; /* the status with which the next work request ends */
	int post_result;              /* If not 0, the next ibv_post_send returns this. */
	struct sim_counts counts;
};

struct sim_mr {
	uint32_t key; /* 0 while free */
	pid_t pid;
	uintptr_t pd;
	unsigned access;
	uint64_t iova, len;
	char *memory; /* the region's address in its process */
	bool dmabuf;
};

struct sim_wr {
	uint64_t id, remote_addr, posted_at;
	uint64_t addend;        /* of a fetch-and-add */
	uint64_t retried_since; /* when it first met a closed queue pair, or 0 */
	struct ibv_sge sge;
	enum ibv_wr_opcode opcode;
	uint32_t rkey, imm, placed;
	bool signalled, is_inline, landed, lost;
	char bytes[SIM_INLINE];
};

struct sim_qp {
	uint32_t number; /* 0 while free */
	pid_t pid;
	uintptr_t pd;
	int device, send_cq, recv_cq;
	struct ibv_qp_cap cap;
	struct ibv_qp_attr attr; /* the state, and the attributes as they were last set */
	uint32_t ece_asked, ece_reported, ece_in_force;
	uint32_t pinned_bytes;
	/*
	 * Counts of send queue entries, with freed <= executed <= posted. An entry is freed when
	 * its own completion, or that of a later entry, is polled.
	 */
	uint32_t freed, executed, posted;
	uint32_t recvs_used, recvs_posted;
	uint32_t turn_bytes; /* what it has booked on its spine, until turn_ends */
	uint64_t turn_ends;
	struct sim_wr sends[SIM_DEPTH];
	uint64_t recvs[SIM_DEPTH];
};

#define SIM_NOBODY (-1)
#define SIM_SEVERAL (-2)

struct sim_cq {
	uint32_t size; /* 0 while free */
	uint32_t head, tail;
	uint32_t users, pinned_bytes;
	/* The index of the queue pair whose sends complete here, or SIM_NOBODY, or SIM_SEVERAL. */
	int sender;
	/* How many more polls find nothing, as if the entries were still crossing the bus. */
	uint32_t blind_polls;
	struct sim_cqe {
		struct ibv_wc wc;
		/* Polling it frees the send queue up to this count; 0 for a receive. */
		uint32_t frees;
	} entries[SIM_CQ_DEPTH];
};

/* The part of a table that is in use. */
struct sim_slots {
	uint32_t first_free; /* No earlier slot is free. */
	uint32_t end;        /* No slot from this one on has ever been used. */
};

struct sim_spine {
	uint32_t mbps; /* 0 if it drops everything */
	uint64_t free_at, bytes;
};

struct sim_fabric {
	pthread_mutex_t lock;
	_Atomic int busy_qps; /* queue pairs that have work not yet executed */
	int device_count;
	uint32_t serial;
	enum ibv_fork_status fork_status;
	int large_reg_failures; /* how many registrations of 1 MiB or more will fail */
	/* If there are spines, each queue pair's packets take one, by a hash of their UDP port. */
	int spine_count;
	struct sim_spine spines[SIM_SPINES];
	uint64_t delay_ns; /* from a post to its completion, at the least */
	_Atomic uint64_t paused_until;
	struct sim_slots mr_slots, qp_slots, cq_slots;
	struct sim_device devices[SIM_DEVICES];
	struct sim_mr mrs[SIM_MRS];
	struct sim_qp qps[SIM_QPS];
	struct sim_cq cqs[SIM_QPS];
};

/*
 * If this is set, any pointer can be registered, and the function copies the memory that the CPU
 * cannot reach. It works only within one process.
 */
extern void (*sim_gpu_copy)(void *to, const void *from, size_t len);
/*
 * If this is set, it is called before each registration by address, at the point where a real
 * adapter would be slow.
 */
extern void (*sim_before_registration)(void);

/* If this is set, ibv_destroy_qp calls it first. Soft-RoCE may wait there for seconds. */
extern void (*sim_before_destroy)(void);

/* Return the spine that the queue pair's packets take, or NULL. */
struct sim_spine *sim_spine_of(const struct sim_qp *qp);

/* Return the fabric, which is created on first use. */
struct sim_fabric *sim_fabric(void);
void sim_lock(void);
void sim_unlock(void);

/*
 * The resources that the calling process holds, and how many of its calls would have entered the
 * kernel.
 */
struct sim_usage {
	size_t pinned_bytes, queue_pairs, completion_queues, regions, control_calls;
};

struct sim_usage sim_usage(void);

/*
 * Add a device whose ports are active at 100 Gbit/s. On RoCE, the fabric's n-th port has the
 * address 10.0.0.n.
 */
struct sim_device *sim_add_device(const char *name, bool infiniband, int ports);

/*
 * Set an entry of port 1's GID table, or empty the entry if `address` is NULL. A RoCE version of 0
 * means InfiniBand.
 */
void sim_set_gid(struct sim_device *device, int index, const char *address, int roce_version);
/* Replace port 1's IPv4 address, or remove it if `address` is NULL. */
void sim_set_address(struct sim_device *device, const char *address);
/* Give an entry of port 1's GID table to another network namespace. */
void sim_hide_gid(struct sim_device *device, int index);
/* Empty port 1's GID table. */
void sim_clear_gids(struct sim_device *device);

/* Send an asynchronous event about port 1 to this process's context of the device. */
void sim_raise_event(const struct sim_device *device, enum ibv_event_type type);

/* Write a file in the tree that stands for /, and create the folders above it. */
void sim_write(const char *path, const char *text);
/* Create a link to a folder in that tree, and the folders that the link and its target need. */
void sim_link(const char *path, const char *target);

#endif
