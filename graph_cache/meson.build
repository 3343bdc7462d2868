graph_cache_inc = include_directories('include')
subdir('core')

graph_cache_lib = library(
  'stepgraph-graph-cache',
  'capture/audit.cc',
  'capture/buffer_watch.cc',
  'capture/capturer.cc',
  'capture/findings.cc',
  'capture/graph_nodes.cc',
  'capture/host_sources.cc',
  'capture/rank_agreement.cc',
  'capture/recorder.cc',
  'capture/replayable.cc',
  'capture/value_text.cc',
  'check/difference.cc',
  'check/replay_check.cc',
  'check/snapshot.cc',
  'graph_cache.cc',
  'io/body_call.cc',
  'io/input_stager.cc',
  'io/result.cc',
  'io/result_ring.cc',
  'io/staging.cc',
  'io/step_context.cc',
  'run/region_timer.cc',
  'run/runner.cc',
  'step.cc',
  link_whole: core_lib,
  cpp_pch: precompiled,
  dependencies: [engine_dep, core_internal_dep],
  install: install_cpp,
)
graph_cache_dep = declare_dependency(
  link_with: graph_cache_lib,
  include_directories: graph_cache_inc,
  dependencies: engine_dep,
)
