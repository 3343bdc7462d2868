# The part that every PyTorch shares. launch.py adds what depends on the wheel.
null_device_lib = shared_library(
  'null-device',
  'control.cc',
  'cudnn.cc',
  'driver.cc',
  'kernels.cc',
  'libraries.cc',
  link_whole: rules_lib,
  dependencies: rules_dep,
  override_options: {'b_lundef': false},
)
alias_target('null-device', null_device_lib)
null_device_launcher = ['-B', files('launch.py'), '--build', meson.project_build_root()]
