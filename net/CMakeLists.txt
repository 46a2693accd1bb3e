# The logic is all of net/ but what reaches the kernel, which tests/schedules replaces with fakes.
set(logic
  rma/accept.c rma/calls.c rma/group.c rma/order.c rma/origin.c rma/post.c rma/progress.c rma/region.c
  rma/request.c rma/server.c rma/signal.c
  api/holder.c api/mr.c api/query.c api/scope.c
  cm/cm.c cm/conn_list.c cm/ctrl_lane.c cm/deadline.c cm/endpoint.c cm/linger.c cm/long_path.c cm/handshake.c
  cm/multipath.c cm/one_sided_lane.c cm/pairing.c cm/report.c cm/round.c cm/select.c cm/service.c cm/timewait.c
  cm/faults.c cm/worker_lanes.c
  proto/close.c proto/credit_lane.c proto/dispatch.c proto/ep_addr.c proto/fence.c proto/rtu.c
  data/buffer.c data/credit.c data/flush.c data/meter.c data/progress.c data/recv.c data/retransmit.c data/send.c
  data/put.c data/stage.c data/target.c data/stall.c data/straggler.c data/stripe.c data/trace.c
  data/waits.c
  conn/backoff.c conn/cache.c conn/conn.c conn/corruption.c conn/end.c conn/extra.c conn/flusher.c
  conn/lane.c conn/link.c conn/wakeup.c conn/warn.c
  mem/adapter_copy.c mem/gpu_copy.c mem/loopback.c mem/mr.c mem/region_cache.c mem/region_rails.c
  mem/spare.c mem/trial.c mem/unpack.c
  wire/handle.c wire/handshake.c)
add_library(weft-net STATIC ${logic} api/unpack.c cm/events.c
  oob/api.c oob/channel.c oob/link.c
  sock/announce.c sock/attempt.c sock/dial.c sock/incoming.c sock/listener.c sock/local.c sock/locate.c
  sock/paths.c sock/remote.c sock/slow_path.c sock/thread.c
  dev/device.c dev/discover.c dev/dmabuf_trial.c dev/tcp_rails.c mem/bounce.c)
target_link_libraries(weft-net PUBLIC weft-net-socket weft-gdr weft-base)
list(TRANSFORM logic PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set(WEFT_NET_LOGIC ${logic} PARENT_SCOPE)
