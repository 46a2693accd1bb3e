#include "net/sock/attempt.h"

#include <netinet/tcp.h>
#include <string.h>

#include "base/text.h"
#include "net/dev/device.h"
#include "net/sock/local.h"

/*
 * A peer whose accept queue is full, or a path that has just died, acknowledges nothing at all. A
 * small packet ahead of the full one tells those from a small MTU.
 */
#define HEAD_BYTES 32

/*
 * The segment sizes to try when full packets vanish: one that passes a tunnel over a 1500-byte
 * link, one for IPv6's smallest MTU, and one for IPv4's.
 */
static const int smaller_segments[] = { 1380, 1200, 536 };

static int bind_source(struct weft_attempt *attempt)
{
	const struct weft_path *path = &attempt->candidate.path;
	const int on = 1, ifindex = (int)path->ifindex;

	if (!path->source.any.sa_family)
		return 0;
	/* Taking the port at connect() lets sockets to different peers share it. */
	setsockopt(attempt->fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &on, sizeof(on));
	if (bind(attempt->fd, &path->source.any, weft_addr_len(&path->source)))
		return -errno;
	/* Before Linux 5.7 this needs privilege. The path that routing chooses is tried too. */
	if (attempt->egress.needs_binding &&
	    setsockopt(attempt->fd, SOL_SOCKET, SO_BINDTOIFINDEX, &ifindex, sizeof(ifindex)))
		return -ENOLINK;
	return 0;
}

int weft_attempt_connect(struct weft_attempt *attempt, uint64_t now)
{
	const struct weft_path *path = &attempt->candidate.path;
	int err = weft_socket_open(path->peer.any.sa_family, weft_net_config());

	if (err < 0)
		return err;
	attempt->fd = err;
	attempt->state = WEFT_ATTEMPT_CONNECTING;
	attempt->since = now;
	/* The SYN carries the segment size to the peer, so it holds in both directions. */
	if (path->mss)
		setsockopt(attempt->fd, IPPROTO_TCP, TCP_MAXSEG, &path->mss, sizeof(path->mss));
	err = bind_source(attempt);
	if (err)
		return err;
	if (!connect(attempt->fd, &path->peer.any, weft_addr_len(&path->peer)) ||
	    errno == EINPROGRESS)
		return 0;
	/* From connect(), EADDRNOTAVAIL means that the ephemeral ports have run out. */
	if (errno == EADDRNOTAVAIL &&
	    (path->source.any.sa_family || attempt->egress.source.any.sa_family ||
	     weft_host_addrs_find(weft_local_addrs(), &path->peer)))
		return -EADDRINUSE;
	return errno == EADDRNOTAVAIL ? -ENETUNREACH : -errno;
}

/*
 * A socket that dials a closed port of its own host may be given that very port, and then connects
 * to itself. It must leave no TIME_WAIT behind, since a root may be about to listen there.
 */
static bool undo_self_connect(int fd, const union weft_addr *peer)
{
	union weft_addr own = { 0 };

	if (getsockname(fd, &own.any, &(socklen_t){ sizeof(own) }) ||
	    weft_addr_port(&own) != weft_addr_port(peer) || !weft_addr_same_ip(&own, peer))
		return false;
	setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, sizeof(struct linger));
	return true;
}

/* While the socket connects, sending gives EAGAIN, and later the outcome. */
int weft_attempt_poll_connect(struct weft_attempt *attempt)
{
	int err = send(attempt->fd, "", 0, MSG_NOSIGNAL) ? -errno : 0;

	if (!err && undo_self_connect(attempt->fd, &attempt->candidate.path.peer))
		return -ECONNREFUSED;
	return err == -ECONNREFUSED && weft_socket_was_refused_by_icmp(attempt->fd) ? -EACCES : err;
}

static int segment_size(const struct weft_attempt *attempt)
{
	int mss = 0;

	getsockopt(attempt->fd, IPPROTO_TCP, TCP_MAXSEG, &mss, &(socklen_t){ sizeof(mss) });
	return mss;
}

void weft_attempt_begin_exchange(struct weft_attempt *attempt, struct weft_exchange *exchange,
				 uint64_t now)
{
	size_t size = weft_handshake_size(&exchange->request);
	size_t packet =
		weft_local_has(&attempt->candidate.path.peer) ? 0 : (size_t)segment_size(attempt);

	exchange->head = packet ? HEAD_BYTES : 0;
	exchange->request.padding =
		(uint32_t)(WEFT_MAX(WEFT_MIN(exchange->head + packet, sizeof(exchange->padded)),
				    size) -
			   size);
	attempt->candidate.rtt = weft_socket_acks(attempt->fd).rtt_ns;
	exchange->request.mss = (uint16_t)attempt->candidate.path.mss;
	weft_handshake_seal(&exchange->request);
	exchange->sent = exchange->received = 0;
	attempt->state = WEFT_ATTEMPT_SENDING;
	attempt->since = now;
	attempt->refused_at = attempt->refused_ns = 0;
}

static int read_answer(struct weft_attempt *attempt, struct weft_exchange *exchange)
{
	const struct weft_handshake *answer = &exchange->answer;
	int err = weft_handshake_read(attempt->fd, &exchange->answer, &exchange->received);

	if (err && err != -EPROTONOSUPPORT)
		return err;
	if (memcmp(&answer->secret, &exchange->request.secret, sizeof(answer->secret)) != 0)
		return -EPROTO;
	attempt->version = answer->preamble.version;
	if (err)
		return err;
	if (answer->kind < WEFT_HS_ACCEPT || answer->kind == WEFT_HS_REJECT_PROCESS)
		return -EPROTO;
	return answer->kind == WEFT_HS_REJECT_STALE ? -ESTALE : 0;
}

static void send_up_to(int fd, struct weft_exchange *exchange, size_t end)
{
	ssize_t sent;

	if (exchange->sent >= end)
		return;
	sent = send(fd, exchange->padded + exchange->sent, end - exchange->sent,
		    MSG_NOSIGNAL | MSG_EOR);
	exchange->sent += (size_t)WEFT_MAX(sent, 0);
}

int weft_attempt_exchange(struct weft_attempt *attempt, struct weft_exchange *exchange,
			  uint64_t send_timeout, uint64_t now)
{
	size_t size = weft_handshake_size(&exchange->request) + exchange->request.padding;
	int err;

	send_up_to(attempt->fd, exchange, exchange->head);
	send_up_to(attempt->fd, exchange, size);
	err = read_answer(attempt, exchange);
	if (err != -EAGAIN)
		return err;
	if (attempt->state == WEFT_ATTEMPT_SENDING && now >= attempt->since + send_timeout) {
		struct weft_acks acks = weft_socket_acks(attempt->fd);

		if (acks.owed)
			return exchange->head && acks.bytes >= exchange->head ? -EMSGSIZE : -ETIME;
		/*
		 * Only the kernel can now tell a suspended peer from a path that has just failed.
		 */
		weft_socket_keep_alive(attempt->fd, true);
		attempt->state = WEFT_ATTEMPT_AWAITING_ANSWER;
	}
	weft_task_watch(&attempt->task, attempt->fd,
			EPOLLIN | (exchange->sent < size ? EPOLLOUT : 0));
	return -EAGAIN;
}

bool weft_attempt_shrink_segments(struct weft_attempt *attempt)
{
	int mss = segment_size(attempt);

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(smaller_segments); i++) {
		if (smaller_segments[i] < mss) {
			attempt->candidate.path.mss = smaller_segments[i];
			return true;
		}
	}
	return false;
}

void weft_attempt_close(struct weft_attempt *attempt)
{
	weft_task_end(&attempt->task);
	weft_socket_close(attempt->fd);
	attempt->fd = -1;
}

static const char *explain(int err)
{
	switch (-err) {
	case ECONNREFUSED:
		return "refused (the peer has exited, or a firewall rejects the port)";
	case EACCES:
	case EPERM:
		return "is rejected by a firewall (WEFT_PORT_RANGE fixes the ports to open)";
	case ESTALE:
		return "does not know the handle (it was used before, or its listen was closed)";
	case EPROTO:
		return "is not the peer (another program holds that port)";
	case 0:
	case ETIME:
	case ETIMEDOUT:
	case EMSGSIZE:
	case EBUSY:
		return "did not answer (check firewalls, and NCCL_SOCKET_IFNAME on both hosts)";
	case EBADMSG:
		return "is reached by a path that corrupts bytes (check its NICs and switches)";
	case ENETDOWN:
		return "is behind a link that is down (check its cable and switch port)";
	case ENETUNREACH:
	case EHOSTUNREACH:
		return "has no route (set NCCL_SOCKET_IFNAME to an interface both hosts share)";
	default:
		return strerror(-err);
	}
}

/* A line has no space for addresses that were never likely, unless there are no others. */
static bool is_worth_naming(const struct weft_attempt *attempts, const struct weft_attempt *attempt,
			    const struct weft_attempt *first)
{
	const union weft_addr *addr = &attempt->candidate.path.peer;

	if (attempt->state == WEFT_ATTEMPT_SKIPPED)
		return false;
	for (const struct weft_attempt *earlier = attempts; earlier < attempt; earlier++)
		if (earlier->state != WEFT_ATTEMPT_SKIPPED &&
		    weft_addr_same_ip(&earlier->candidate.path.peer, addr))
			return false;
	return !first || !(attempt->candidate.leads_here ||
			   (weft_addr_is_link_local(addr) &&
			    !weft_addr_is_link_local(&first->candidate.path.peer)));
}

static void append_outcome(const struct weft_attempt *attempt, char why[WEFT_WHY_BYTES])
{
	if (attempt->err == -EPROTONOSUPPORT)
		weft_text_append(why, WEFT_WHY_BYTES, " " WEFT_OTHER_VERSION, attempt->version,
				 WEFT_WIRE_VERSION);
	else if (attempt->egress.needs_binding && (!attempt->err || attempt->err == -ETIMEDOUT))
		weft_text_append(why, WEFT_WHY_BYTES,
				 " did not answer (interfaces that share a subnet need "
				 "arp_ignore=1 and arp_announce=2; see `weft doctor`)");
	else if (attempt->candidate.leads_here)
		weft_text_append(why, WEFT_WHY_BYTES, " is an address of this host too");
	else
		weft_text_append(why, WEFT_WHY_BYTES, " %s%s", explain(attempt->err),
				 weft_socket_hint(-attempt->err));
}

void weft_attempts_explain(const struct weft_attempt *attempts, unsigned count,
			   char why[WEFT_WHY_BYTES])
{
	const struct weft_attempt *first = NULL, *last = NULL;

	for (const struct weft_attempt *attempt = attempts; attempt < attempts + count; attempt++) {
		bool like_last = last && !strcmp(explain(last->err), explain(attempt->err));

		if (!is_worth_naming(attempts, attempt, first))
			continue;
		if (last && !like_last)
			append_outcome(last, why);
		if (last)
			weft_text_append(why, WEFT_WHY_BYTES, like_last ? ", " : "; ");
		/* The outcome says more than a long list would. */
		if (last && strlen(why) > WEFT_WHY_BYTES * 2 / 3) {
			weft_text_append(why, WEFT_WHY_BYTES, "and more");
			last = like_last ? last : NULL;
			break;
		}
		weft_text_append(why, WEFT_WHY_BYTES, "%s",
				 weft_addr_format(&attempt->candidate.path.peer).text);
		first = first ? first : attempt;
		last = attempt;
	}
	if (last)
		append_outcome(last, why);
	if (!first)
		weft_text_append(why, WEFT_WHY_BYTES,
				 "it has no address that this host could reach");
}
