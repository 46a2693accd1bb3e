#include "tests/faults/lan.h"

#include <fcntl.h>
#include <net/if.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/text.h"

static int namespaces[4];
static _Thread_local enum place here = NEAR;

void lan_enter(enum place place)
{
	MUST(!setns(namespaces[place], CLONE_NEWNET));
	here = place;
}

void lan_shell(struct job *job, enum place place, const char *fmt, ...)
{
	enum place before = here;
	char command[32768];
	va_list args;
	pid_t shell;

	va_start(args, fmt);
	vsnprintf(command, sizeof(command), fmt, args);
	va_end(args);
	lan_enter(place);
	shell = shell_start(command);
	lan_enter(before);
	job_await_shell(job, shell, command);
}

static void make_place(enum place place)
{
	enter_new_namespace();
	if (namespaces[place])
		close(namespaces[place]);
	namespaces[place] = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
	here = place;
}

void lan_open(void)
{
	for (int place = SWITCH; place >= NEAR; place--)
		make_place(place);
	setenv("NCCL_SOCKET_IFNAME", "eth", 1);
}

/* A socket stays in the namespace where it was made, and its ioctls act there. */
static int open_socket_in(enum place place)
{
	enum place before = here;
	int fd;

	lan_enter(place);
	fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	lan_enter(before);
	MUST(fd >= 0);
	return fd;
}

void lan_set_link(enum place place, const char *name, bool up)
{
	enum place before = here;

	lan_enter(place);
	set_link(name, up);
	lan_enter(before);
}

void lan_await_carrier(enum place place, const char *name)
{
	struct ifreq request = { 0 };
	int fd = open_socket_in(place);

	weft_text_copy(request.ifr_name, sizeof(request.ifr_name), name);
	UNTIL(!ioctl(fd, SIOCGIFFLAGS, &request) && request.ifr_flags & IFF_RUNNING)
		usleep(1000);
	close(fd);
}

/*
 * The kernel reports a veth's carrier at once only if the two ends' indices differ. ARP's retry
 * time is shortened, because its default of one second would set the pace of a run of flaps.
 */
void lan_add(int number, int mtu)
{
	char name[16];

	snprintf(name, sizeof(name), "eth%d", number);
	lan_shell(NULL, SWITCH, "ip link add br%d up type bridge", number);
	for (int place = NEAR; place <= FAR; place++) {
		char side = place == NEAR ? 'n' : 'f';

		lan_shell(NULL, SWITCH,
			  "ip link add %c%d index %d mtu %d master br%d up type veth "
			  "peer %s index %d mtu %d netns /proc/%d/fd/%d",
			  side, number, 100 + 2 * number + place, mtu, number, name, 10 + number,
			  mtu, getpid(), namespaces[place]);
		lan_shell(NULL, place,
			  "ip link set %s addrgen none; ip address add 10.9.%d.%d/24 dev %s; "
			  "ip link set %s up; echo 20 >/proc/sys/net/ipv4/neigh/%s/retrans_time_ms",
			  name, number, 1 + place, name, name, name);
		lan_await_carrier(place, name);
	}
}

void lan_open_spines(int mbps)
{
	make_place(FAR_SWITCH);
	lan_open();
	lan_shell(NULL, SWITCH,
		  "for i in 0 1 2 3; do ip link add s$i type veth peer s$i netns /proc/%d/fd/%d; "
		  "tc qdisc add dev s$i root tbf rate %dmbit burst 32k latency 20ms; done",
		  getpid(), namespaces[FAR_SWITCH], mbps);
	for (int end = NEAR; end <= FAR; end++) {
		lan_shell(NULL, SWITCH + end,
			  "ip link add host index 20 up type veth peer eth0 index 10 netns "
			  "/proc/%d/fd/%d; "
			  "ip address add 10.9.%d.254/24 dev host; cd /proc/sys/net/ipv4; "
			  "for f in ip_forward fib_multipath_hash_policy; do echo 1 >$f; done; "
			  "for f in conf/*/rp_filter; do echo 0 >$f; done; for i in 0 1 2 3; do "
			  "ip address add 10.10.$i.%d/24 dev s$i; ip link set s$i up; "
			  "hops=\"$hops nexthop via 10.10.$i.%d\"; done; ip route add 10.9.%d.0/24 "
			  "$hops",
			  getpid(), namespaces[end], end, 1 + end, 2 - end, 1 - end);
		lan_shell(NULL, end,
			  "ip link set eth0 addrgen none gso_max_segs 4; ip link set eth0 up; "
			  "ip address add 10.9.%d.1/24 dev eth0; ip route add default via "
			  "10.9.%d.254",
			  end, end);
		lan_await_carrier(end, "eth0");
	}
	for (int i = 0; i < 2 * LAN_SPINES; i++)
		lan_await_carrier(SWITCH + i % 2, (char[]){ 's', (char)('0' + i / 2), '\0' });
}

void lan_silence_spine(struct job *job, int number)
{
	lan_shell(
		job, SWITCH,
		"echo 'flush ruleset; table ip t { chain c { type filter hook forward priority 0; "
		"oifname \"s%d\" drop; iifname \"s%d\" drop; }; }' | nft -f -",
		number, number);
}

int lan_namespace(enum place place)
{
	return namespaces[place];
}

void lan_open_with(int count)
{
	lan_open();
	for (int i = 0; i < count; i++)
		lan_add(i, 1500);
}

void lan_start(struct job *job, const char *settings)
{
	lan_enter(FAR);
	job_spawn(job, settings);
	lan_enter(NEAR);
	job_connect(job);
}

static uint64_t bytes_sent(const char *prefix, int number)
{
	FILE *table = fopen("/proc/thread-self/net/dev", "re");
	char line[256], name[16], *at = NULL;
	uint64_t field = 0;

	MUST(table);
	snprintf(name, sizeof(name), " %s%d:", prefix, number);
	while (!at && fgets(line, sizeof(line), table))
		at = strstr(line, name);
	fclose(table);
	MUST(at);
	at += strlen(name);
	/* Eight columns about receiving come before the bytes sent. */
	for (int i = 0; i < 9; i++)
		field = strtoull(at, &at, 10);
	return field;
}

uint64_t lan_bytes(int number)
{
	return bytes_sent("eth", number);
}

uint64_t lan_spine_bytes(int number)
{
	uint64_t bytes;

	lan_enter(SWITCH);
	bytes = bytes_sent("s", number);
	lan_enter(NEAR);
	return bytes;
}

void lan_check_interface(struct job *job, int number)
{
	int other = 1 - number;
	uint64_t before, other_before;

	job_move(job, STREAM_BYTES);
	before = lan_bytes(number);
	other_before = lan_bytes(other);
	job_move(job, 8 * MIB);
	MUST(lan_bytes(number) - before > 5 * MIB && lan_bytes(other) - other_before < 64 * KIB);
}
