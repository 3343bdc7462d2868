# The part that every PyTorch shares. launch.py adds what depends on the wheel.
null_device_lib = shared_library(
  'null-device',
  'control.cc',
  'cudnn.cc',
  'driver.cc',
  'kernels.cc',
  'libraries.cc',
  link_whole: sim_rules_lib,
  include_directories: [sim_inc, sim_rules_inc],
  dependencies: cuda_headers_dep,
  override_options: {'b_lundef': false},
)
alias_target('null-device', null_device_lib)
