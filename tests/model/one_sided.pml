/*
 * Puts, gets and signals through lane losses, for SPIN. tests/model/check runs it and its broken forms.
 *
 * Each connection has two lanes, with no order between them. A fragment is partly written, placed
 * and counted in separate steps, and may be placed after its origin has fenced the lane. What an
 * adapter has placed is not visible until a flush. There are FAULTS faults: a lane loses its
 * acknowledgements, or either end fences it. failover.pml checks how the fence's messages and the
 * credits travel, so here an origin learns the target's state in one step, at any later time.
 *
 * SCENARIO chooses what is sent. Each PUT is one fragment, to a buffer of its own. ASK is a GET record.
 *
 *   RING     One rank sends more signals than the ring holds.
 *   RANKS    Two ranks add to one word. The second has one lane.
 *   GET      A put, a get of the same bytes, and the answer on the connection that goes back.
 *   REGIONS  The one slot is bound to two regions in turn, and the target may deregister either.
 *            The second lane is a socket, which looks up the slot when the bytes arrive.
 *
 * A reader polls the word. It checks the buffers the moment that it sees their signal, and then
 * reuses them. The model checks that those bytes are whole and visible, that nothing is written to a
 * reused buffer, a wrong region or a deregistered one, that every signal is added once, and that
 * all of it ends.
 *
 *   -DNO_FENCE      The origin sends again what is unacknowledged, without asking.
 *   -DNO_TALLY      A record is applied without waiting for the fragments before it.
 *   -DNO_ORDER      A record is applied without waiting for the records before it.
 *   -DNO_FLUSH      A record is applied without a flush.
 *   -DNO_WINDOW     The origin does not wait for space in the ring.
 *   -DNO_REPORT     The target does not say how many records it has consumed.
 *   -DNO_ATOMIC     Two connections may read the word before either writes it.
 *   -DNO_BIND_WAIT  The origin uses a slot before the credit that answers its BIND.
 *   -DNO_REVOKE     Deregistering leaves the key and the slot as they were.
 *   -DNO_NOTICE     The origin is not told that a region is gone.
 */
#define RING 1
#define RANKS 2
#define GET 3
#define REGIONS 4
#ifndef SCENARIO
#define SCENARIO RING
#endif
#ifndef FAULTS
#define FAULTS 2
#endif
#define CONNS (SCENARIO == RANKS || SCENARIO == GET -> 2 : 1)
#define RECORDS 2 /* in a ring */
#define DEPTH 2   /* of a lane */
#define MOST 6    /* fragments of a connection */
#define WEIGHT(c) (1 + 3 * (c)) /* What a rank's signal adds, so that the word shows whose it was. */
#define SIGNALS_OF(c) (word / WEIGHT(c) % 4)

mtype = { PUT, SIGNAL, ASK, GET_DONE, BIND };
mtype = { UP, FENCED };
mtype = { OLD, PART, WRITTEN, VISIBLE, REUSED };

/* A fragment is named by c * MOST + its place in the order of posting. These do not change. */
hidden mtype kind[2 * MOST];
hidden byte number[2 * MOST]; /* Of the record that it is, or that comes next. */
hidden byte before[2 * MOST]; /* A record: the PUTs since the last record. */
hidden byte region[2 * MOST]; /* 1 or 2. A PUT's, or the one that a BIND names. */
hidden byte total[2], records[2], signals[2];
hidden byte i, n, f;

typedef Lane {
	mtype tx = UP, rx = UP;
	bool silent;
	byte frags[DEPTH];
	bool hollow[DEPTH];
	byte posted, placed, acked, landed /* acked <= placed <= posted, and landed <= placed */
};

typedef Conn {
	/* The origin. */
	byte sent, requeued; /* a count, and a set */
	byte reported;       /* records consumed */
	byte credit;         /* The region of the slot's credit. */
	bool revoked;        /* That credit says that its region is deregistered. */
	/* The target. */
	byte ring[RECORDS]; /* a fragment + 1 */
	bool arrived[RECORDS];
	byte tally[RECORDS];
	byte consumed, applied; /* a count, and a set */
	byte bound;
	bool adding;
	byte sum
};

Lane lane[4];
Conn conn[2];
mtype buffer[2 * MOST] = OLD;
byte word, faults, gone; /* gone: the region that is deregistered */
byte seen[2];            /* The signals that the reader has acted on. */
bool answering, got;

#define L lane[2 * c + l]
#define C conn[c]
#define NEXT (c * MOST + C.sent)
#define IS_SOCKET (SCENARIO == REGIONS && l == 1)
#define HEAD L.frags[L.placed]
#define CAN_PLACE (L.placed < L.posted && L.rx == UP)
#define CAN_POST (L.tx == UP && L.posted < DEPTH)

#ifdef NO_WINDOW
#define IN_WINDOW true
#else
#define IN_WINDOW (number[NEXT] < C.reported + RECORDS)
#endif
#ifdef NO_BIND_WAIT
#define HAS_CREDIT true
#else
#define HAS_CREDIT (kind[NEXT] != PUT || C.credit == region[NEXT])
#endif
#ifdef NO_REVOKE
#define IS_REVOKED(r) false
#else
#define IS_REVOKED(r) (gone && gone == (r))
#endif
#ifdef NO_TALLY
#define IS_TALLIED(e) true
#else
#define IS_TALLIED(e) (C.tally[e] == before[C.ring[e] - 1])
#endif
#ifdef NO_ORDER
#define IS_NEXT(e) true
#else
#define IS_NEXT(e) (C.consumed % RECORDS == e)
#endif
#ifdef NO_ATOMIC
#define WORD_IS_FREE true
#else
#define WORD_IS_FREE (!conn[1 - c].adding)
#endif
#define IS_DUE(e) (C.arrived[e] && IS_NEXT(e) && IS_TALLIED(e) && !C.adding)

inline add(c, what, where) {
	f = c * MOST + total[c];
	kind[f] = what; region[f] = where; number[f] = records[c];
	total[c]++;
	if :: what == PUT -> n++ :: else -> before[f] = n; n = 0; records[c]++ fi;
	signals[c] = signals[c] + (what == SIGNAL)
}

/* Forget the fragments that both ends are done with. */
inline trim() {
	do
	:: L.acked && L.landed ->
		for (i : 1 .. DEPTH - 1) { L.frags[i - 1] = L.frags[i]; L.hollow[i - 1] = L.hollow[i] }
		L.frags[DEPTH - 1] = 0; L.hollow[DEPTH - 1] = false;
		L.posted--; L.placed--; L.acked--; L.landed--
	:: else -> break
	od; skip
}

/* A put to a region that is gone goes on in empty fragments, so that its record's count is reached. */
inline post(frag) {
	L.frags[L.posted] = frag;
	L.hollow[L.posted] = C.revoked && kind[frag] == PUT;
	L.posted++
}

inline write(state) {
	assert(buffer[HEAD] != REUSED && gone != region[HEAD]);
	assert(!IS_SOCKET || C.bound == region[HEAD]);
	buffer[HEAD] = state
}

inline place() {
	assert(!L.hollow[L.placed] || gone == region[HEAD]);
	L.placed++;
	L.acked = (L.tx == UP && !L.silent -> L.placed : L.acked)
}

inline land() {
	f = L.frags[L.landed];
	if
	:: kind[f] == PUT -> C.tally[number[f] % RECORDS]++
	:: else -> C.arrived[number[f] % RECORDS] = true
	fi;
	L.landed++
}

/* Kill and drain. */
inline target_fences() {
	do :: L.rx == UP && L.landed < L.placed -> land() :: else -> break od;
	L.rx = FENCED;
	trim()
}

inline requeue_from(first) {
	for (i : first .. L.posted - 1) { C.requeued = C.requeued | 1 << L.frags[i] % MOST }
}

/* A returning lane is new. */
inline renew() {
	for (i : 0 .. DEPTH - 1) { L.frags[i] = 0; L.hollow[i] = false }
	L.posted = 0; L.placed = 0; L.acked = 0; L.landed = 0;
	L.tx = UP; L.rx = UP; L.silent = false
}

inline flush() {
#ifndef NO_FLUSH
	for (i : c * MOST .. c * MOST + MOST - 1) { buffer[i] = (buffer[i] == WRITTEN -> VISIBLE : buffer[i]) }
#endif
	skip
}

inline apply(e) {
	f = C.ring[e] - 1;
	assert(!(C.applied >> number[f] & 1));
	C.applied = C.applied | 1 << number[f];
	flush();
	if
	:: kind[f] == SIGNAL -> C.adding = true; C.sum = word + WEIGHT(c)
	:: kind[f] == BIND -> C.bound = region[f]
	:: kind[f] == ASK -> assert(buffer[0] == VISIBLE); answering = true
	:: kind[f] == GET_DONE -> assert(buffer[MOST] == VISIBLE); buffer[MOST] = REUSED; got = true
	fi;
	C.ring[e] = 0; C.arrived[e] = false; C.tally[e] = 0;
	C.consumed++
}

proctype drive_lane(byte c, l)
{
end:	do
	:: d_step { CAN_POST && C.requeued ->
		n = 0; do :: C.requeued >> n & 1 -> break :: else -> n++ od;
		C.requeued = C.requeued & ~(1 << n);
		post(c * MOST + n) }
	:: d_step { CAN_POST && !C.requeued && C.sent < total[c] && IN_WINDOW && HAS_CREDIT &&
		    (SCENARIO != GET || !c || answering) ->
		post(NEXT); C.sent++ }

	:: d_step { CAN_PLACE && kind[HEAD] == PUT && !IS_REVOKED(region[HEAD]) && buffer[HEAD] != PART -> write(PART) }
	:: d_step { CAN_PLACE && kind[HEAD] == PUT && !IS_REVOKED(region[HEAD]) && buffer[HEAD] == PART ->
		write((IS_SOCKET -> VISIBLE : WRITTEN)); place() }
	/* A socket drops the bytes. An adapter refuses the key, which ends the lane. */
	:: d_step { CAN_PLACE && kind[HEAD] == PUT && IS_REVOKED(region[HEAD]) ->
		if :: IS_SOCKET || L.hollow[L.placed] -> place() :: else -> target_fences() fi }
	:: d_step { CAN_PLACE && kind[HEAD] != PUT ->
		assert(!C.ring[number[HEAD] % RECORDS] || C.ring[number[HEAD] % RECORDS] == HEAD + 1);
		C.ring[number[HEAD] % RECORDS] = HEAD + 1; place() }
	:: d_step { L.rx == UP && L.landed < L.placed -> land(); trim() }

	:: d_step { faults < FAULTS && L.tx == UP && L.placed < L.posted && !L.silent -> faults++; L.silent = true }
	:: d_step { faults < FAULTS && L.tx == UP && L.posted -> faults++; L.tx = FENCED }
	:: d_step { faults < FAULTS && L.rx == UP && L.posted -> faults++; target_fences() }
	:: d_step { L.tx == UP && L.silent -> L.tx = FENCED } /* A real stall is always found. */
	:: d_step { L.tx == FENCED && L.rx == UP -> target_fences() } /* FENCE */
#ifdef NO_FENCE
	:: d_step { L.tx == FENCED && L.acked < L.posted && !C.requeued -> requeue_from(L.acked); skip }
#endif
	:: d_step { L.rx == FENCED -> requeue_from(L.landed); renew() } /* FENCE_ACK */
	od
}

/* The target's progress with one origin, and the credits that go back to it. */
proctype drive_conn(byte c)
{
	do
	:: d_step { IS_DUE(0) && WORD_IS_FREE -> apply(0) }
	:: d_step { IS_DUE(1) && WORD_IS_FREE -> apply(1) }
	:: d_step { C.adding -> word = C.sum; C.sum = 0; C.adding = false }
#ifndef NO_REPORT
	:: d_step { C.reported < C.consumed && C.sent < total[c] -> C.reported = C.consumed }
#endif
#ifdef NO_NOTICE
	:: d_step { C.credit != C.bound && !IS_REVOKED(C.bound) -> C.credit = C.bound }
#else
	:: d_step { C.credit != C.bound || C.revoked != IS_REVOKED(C.bound) ->
		C.credit = C.bound; C.revoked = IS_REVOKED(C.bound) }
#endif
	:: C.consumed == records[c] && !C.adding -> break
	od
}

/* Check and reuse the buffers of all that the rank put before its signals. */
inline read(c) {
	seen[c] = SIGNALS_OF(c);
	assert(seen[c] <= signals[c]);
	n = 0;
	for (i : c * MOST .. c * MOST + total[c] - 1) {
		n = n + (kind[i] == SIGNAL);
		if
		:: kind[i] == PUT && n < seen[c] && gone != region[i] ->
			assert(buffer[i] == VISIBLE || buffer[i] == REUSED); buffer[i] = REUSED
		:: else
		fi
	}
	skip
}

init
{
	d_step {
#if SCENARIO == RING
		add(0, PUT, 1); add(0, PUT, 1); add(0, SIGNAL, 0); add(0, SIGNAL, 0); add(0, PUT, 1); add(0, SIGNAL, 0);
#elif SCENARIO == RANKS
		add(0, PUT, 1); add(0, SIGNAL, 0); add(0, SIGNAL, 0); add(1, PUT, 1); add(1, SIGNAL, 0);
#elif SCENARIO == GET
		add(0, PUT, 1); add(0, ASK, 0); add(1, PUT, 1); add(1, GET_DONE, 0);
#else
		add(0, BIND, 1); add(0, PUT, 1); add(0, BIND, 2); add(0, PUT, 2); add(0, SIGNAL, 0);
#endif
		for (i : 0 .. 1) { conn[i].credit = (SCENARIO != REGIONS); conn[i].bound = conn[i].credit }
		skip
	}
	atomic {
		run drive_conn(0); run drive_lane(0, 0); run drive_lane(0, 1);
		if :: CONNS == 2 -> run drive_conn(1); run drive_lane(1, 0) :: else fi;
		if :: SCENARIO == GET -> run drive_lane(1, 1) :: else fi
	}
	do
	:: d_step { SIGNALS_OF(0) != seen[0] -> read(0) }
	:: d_step { SIGNALS_OF(1) != seen[1] -> read(1) }
	:: d_step { SCENARIO == REGIONS && !gone -> gone = 1 }
	:: d_step { SCENARIO == REGIONS && !gone -> gone = 2 }
	:: timeout -> break
	od;
	assert(seen[0] == signals[0] && seen[1] == signals[1] && got == (SCENARIO == GET))
}
