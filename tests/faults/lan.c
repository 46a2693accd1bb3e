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

static int namespaces[3];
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

void lan_open(void)
{
	for (int place = SWITCH; place >= NEAR; place--) {
		if (unshare(CLONE_NEWNET))
			cr_skip_test("making network namespaces needs root");
		if (namespaces[place])
			close(namespaces[place]);
		namespaces[place] = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
		here = place;
		lan_set_link(place, "lo", true);
	}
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

uint64_t lan_bytes(int number)
{
	FILE *table = fopen("/proc/thread-self/net/dev", "re");
	char line[256], name[16], *at = NULL;
	uint64_t field = 0;

	MUST(table);
	snprintf(name, sizeof(name), "eth%d:", number);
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
