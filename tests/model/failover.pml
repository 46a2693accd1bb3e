/*
 * Credits, fences and retransmission, for SPIN. tests/model/check runs it and three broken forms of it.
 *
 * One sender moves MESSAGES messages into one reused buffer, over two one-sided lanes. A fragment
 * lands, is acknowledged and is completed at the receiver in separate steps. It may land after its
 * sender has fenced the lane. The receiver closes when it has the last message.
 *
 * There are FAULTS faults, in any mix and at any moment. A lane may go silent, and lose its
 * acknowledgements and credits. An end may suspect a healthy lane. The control lane may break, and
 * lose the messages on it. A fragment may be corrupted, and then spoils its place in the buffer.
 * A living lane may be replaced, either at once or when it has delivered what it holds.
 *
 * The model checks that a fragment lands only in the open receive that it was cut for and is counted
 * once, that no send is done before its fragments have landed, that no receive is done with a spoilt
 * place, and that both ends finish.
 *
 *   -DNO_FENCE     The sender sends again what is unacknowledged, without asking.
 *   -DNO_CHECKSUM  The receiver counts a corrupt fragment.
 *   -DNO_TIMEWAIT  A closed receiver does not answer.
 */
#define MESSAGES 2
#define FRAGS 2 /* of each message */
#ifndef FAULTS
#define FAULTS 2
#endif
#define NONE 255

mtype = { FENCE, FENCE_ACK, EP_ADDR, CREDIT_LANE, REGRANT, CREDIT, CLOSE };
mtype = { IDLE, UP, FENCED };

/* The control lane, each way: kind, lane, number. */
chan out = [6] of { mtype, byte, byte };
chan back = [6] of { mtype, byte, byte };

typedef Lane {
	mtype tx = UP, rx = UP;
	byte epoch, rx_epoch;
	bool silent, dismissed;
	/* Fragments, counted through all epochs: retired <= acked <= placed <= posted, and landed <= placed. */
	byte posted, placed, acked, retired, landed;
	byte inflight[FRAGS]; /* by count; a frag is message * FRAGS + index */
	byte wire[FRAGS];   /* what has left, which outlives the sender's fence */
	byte left;           /* how far that goes */
	bool fence_owed, ack_owed;
	chan ctrl_msgs = [3] of { mtype, byte } /* to the sender, while this is the credit_lane */
};
Lane lane[2];

byte faults;
bool ctrl_up = true;

/* The sender. */
byte sent;             /* messages done */
byte credits;          /* received */
byte cut, undelivered = FRAGS;
bool requeued[FRAGS];
byte credit_lane, round;
bool switching, switch_owed, told_closed;

/* The receiver. */
byte received;
bool open, closed;
bool counted[FRAGS], spoilt[FRAGS];
byte rx_credit_lane, rx_round;

byte i, n, frag;
mtype kind;
byte a, b;

#define SENDER_DONE (sent == MESSAGES)
#define CAN_POST(l) (lane[l].tx == UP && !lane[l].dismissed && credit_lane != NONE && !switching && credits > sent)
#define CAN_PLACE(l) (lane[l].placed < lane[l].left && lane[l].rx == UP && lane[l].rx_epoch == lane[l].epoch && !lane[l].silent)

inline retire(l, count) {
	assert(count >= lane[l].retired && count <= lane[l].posted);
	undelivered = undelivered - (count - lane[l].retired);
	lane[l].retired = count
}

inline post_frag(l, index) {
	lane[l].inflight[lane[l].posted % FRAGS] = sent * FRAGS + index;
	lane[l].wire[lane[l].posted % FRAGS] = sent * FRAGS + index;
	lane[l].posted++;
	lane[l].left = lane[l].posted
}

inline requeue(l) {
	for (n : lane[l].retired .. lane[l].posted - 1) { requeued[lane[l].inflight[n % FRAGS] % FRAGS] = true }
	lane[l].posted = lane[l].retired;
	lane[l].tx = IDLE;
	lane[l].fence_owed = false;
	n = 0
}

inline sender_fences(l) {
	lane[l].tx = FENCED;
	lane[l].dismissed = false;
	lane[l].fence_owed = true;
	retire(l, lane[l].acked);
	if :: credit_lane == l -> credit_lane = NONE :: else fi
}

inline place(l, corrupt) {
	assert(open && lane[l].wire[lane[l].placed % FRAGS] / FRAGS == received);
	spoilt[lane[l].wire[lane[l].placed % FRAGS] % FRAGS] = corrupt
}

inline land(l) {
	frag = lane[l].wire[lane[l].landed % FRAGS];
	assert(open && frag / FRAGS == received && !counted[frag % FRAGS]);
	counted[frag % FRAGS] = true;
	lane[l].landed++;
	frag = 0
}

/* Kill and drain. */
inline receiver_fences(l) {
	do :: lane[l].rx == UP && lane[l].landed < lane[l].placed -> land(l) :: else -> break od;
	lane[l].rx = IDLE;
	if :: rx_credit_lane == l -> rx_credit_lane = NONE :: else fi
}

inline take_close_info() {
	for (i : 0 .. 1) {
		if :: lane[i].tx == UP -> sender_fences(i) :: else fi;
		if :: lane[i].tx == FENCED -> retire(i, lane[i].landed); requeue(i) :: else fi
	}
	i = 0;
	told_closed = true
}

/* All that concerns one lane: its adapters, its cable, and each end's dealings with it. */
proctype drive_lane(byte l)
{
end:	do
	:: d_step { CAN_PLACE(l) -> place(l, false); lane[l].placed++ } /* a write, perhaps a late one */
#ifdef NO_CHECKSUM
	:: d_step { faults < FAULTS && CAN_PLACE(l) -> faults++; place(l, true); lane[l].placed++ }
#else
	:: d_step { faults < FAULTS && CAN_PLACE(l) -> faults++; place(l, true); receiver_fences(l); lane[l].ack_owed = true }
#endif
	:: d_step { lane[l].tx == UP && lane[l].acked < lane[l].placed && !lane[l].silent -> lane[l].acked = lane[l].placed }
	:: d_step { lane[l].rx == UP && lane[l].landed < lane[l].placed -> land(l) }
	:: d_step { lane[l].tx == UP && lane[l].retired < lane[l].acked -> retire(l, lane[l].acked) }

	:: d_step { CAN_POST(l) && (requeued[0] || requeued[1]) ->
		n = (requeued[0] -> 0 : 1); requeued[n] = false; post_frag(l, n); n = 0 }
	:: d_step { CAN_POST(l) && !requeued[0] && !requeued[1] && cut < FRAGS -> post_frag(l, cut); cut++ }
	:: d_step { lane[l].tx == UP && !lane[l].silent && nempty(lane[l].ctrl_msgs) ->
		lane[l].ctrl_msgs ? kind, a;
		if
		:: credit_lane == l && kind == REGRANT && a == round -> switching = false
		:: credit_lane == l && kind == CREDIT && !switching && a > credits -> assert(a == credits + 1); credits = a
		:: else
		fi;
		kind = 0; a = 0 }

	:: d_step { faults < FAULTS && lane[l].tx == UP && !lane[l].silent -> faults++; lane[l].silent = true }
	:: d_step { faults < FAULTS && lane[l].tx == UP -> faults++; sender_fences(l) }
	:: d_step { faults < FAULTS && lane[l].rx == UP -> faults++; receiver_fences(l); lane[l].ack_owed = true }
	:: d_step { faults < FAULTS && lane[l].tx == UP && !lane[l].dismissed -> faults++; lane[l].dismissed = true }
	:: d_step { lane[l].dismissed && lane[l].retired == lane[l].posted -> sender_fences(l) }
	/* A real stall is always found. */
	:: d_step { lane[l].tx == UP && lane[l].silent && !SENDER_DONE -> sender_fences(l) }

#ifdef NO_FENCE
	:: d_step { lane[l].tx == FENCED -> requeue(l) }
#else
	:: d_step { lane[l].fence_owed && ctrl_up && nfull(out) -> out ! FENCE, l, lane[l].epoch; lane[l].fence_owed = false }
	:: d_step { lane[l].ack_owed && ctrl_up && !closed && nfull(back) ->
		back ! FENCE_ACK, l, lane[l].rx_epoch * 16 + lane[l].landed; lane[l].ack_owed = false }
	/* A returning lane is new. Its EP_ADDR and the answer are one step here, since it has no frag yet. */
	:: d_step { lane[l].tx == IDLE && lane[l].rx == IDLE && ctrl_up && !closed ->
		lane[l].epoch++; lane[l].rx_epoch = lane[l].epoch;
		lane[l].tx = UP; lane[l].rx = UP;
		lane[l].silent = false; lane[l].ack_owed = false;
		lane[l].placed = lane[l].posted; lane[l].acked = lane[l].posted; lane[l].left = lane[l].posted;
		do :: nempty(lane[l].ctrl_msgs) -> lane[l].ctrl_msgs ? _, _ :: empty(lane[l].ctrl_msgs) -> break od; skip }
#endif
	:: d_step { credit_lane == NONE && lane[l].tx == UP -> credit_lane = l; round++; switching = true; switch_owed = true }
	od
}

active proctype sender()
{
	run drive_lane(0); run drive_lane(1);
	do
	:: d_step { !undelivered ->
		assert(received > sent || (lane[0].placed + lane[1].placed >= (sent + 1) * FRAGS));
		sent++; cut = 0; undelivered = FRAGS }
	:: d_step { switch_owed && credit_lane != NONE && ctrl_up && nfull(out) ->
		out ! CREDIT_LANE, credit_lane, round * 16 + lane[credit_lane].epoch; switch_owed = false }
	:: d_step { ctrl_up && nempty(back) ->
		back ? kind, a, b;
		if
		:: kind == CLOSE -> take_close_info()
		:: kind == FENCE_ACK && lane[a].tx != IDLE && b / 16 == lane[a].epoch ->
			if :: lane[a].tx == UP -> sender_fences(a) :: else fi;
			retire(a, b % 16); requeue(a)
		:: else
		fi;
		kind = 0; a = 0; b = 0 }
	:: d_step { faults < FAULTS && ctrl_up ->
		faults++; ctrl_up = false;
		do :: nempty(out) -> out ? _, _, _ :: empty(out) -> break od;
		do :: nempty(back) -> back ? _, _, _ :: empty(back) -> break od; skip }
	:: d_step { !ctrl_up && !closed -> /* CONNECT and ACCEPT */
		ctrl_up = true;
		for (i : 0 .. 1) {
			lane[i].fence_owed = (lane[i].tx == FENCED);
			lane[i].ack_owed = (lane[i].rx == IDLE)
		}
		i = 0;
		switch_owed = switching }
#ifndef NO_TIMEWAIT
	:: d_step { !ctrl_up && closed && !told_closed -> take_close_info() } /* CONNECT and REJECT_CLOSED */
#endif
	:: SENDER_DONE -> break
	od
}

active proctype receiver()
{
	do
	:: d_step { !open && received < MESSAGES ->
		open = true;
		if :: rx_credit_lane != NONE -> lane[rx_credit_lane].ctrl_msgs ! CREDIT, received + 1 :: else fi }
	:: d_step { open && counted[0] && counted[1] ->
		assert(!spoilt[0] && !spoilt[1]);
		open = false; counted[0] = false; counted[1] = false; received++ }
	:: d_step { ctrl_up && nempty(out) ->
		out ? kind, a, b;
		if
		:: kind == FENCE && b >= lane[a].rx_epoch -> receiver_fences(a); lane[a].ack_owed = true
		:: kind == CREDIT_LANE && b / 16 > rx_round ->
			rx_round = b / 16;
			rx_credit_lane = (lane[a].rx == UP && lane[a].rx_epoch == b % 16 -> a : NONE);
			if :: rx_credit_lane != NONE -> lane[a].ctrl_msgs ! REGRANT, rx_round :: else fi;
			if :: rx_credit_lane != NONE && open -> lane[a].ctrl_msgs ! CREDIT, received + 1 :: else fi
		:: else
		fi;
		kind = 0; a = 0; b = 0 }
	:: d_step { received == MESSAGES && nfull(back) ->
		receiver_fences(0); receiver_fences(1);
		closed = true;
		if :: ctrl_up -> back ! CLOSE, 0, 0 :: else fi };
		break
	od
}
