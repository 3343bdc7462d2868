# A folder for each release: programs written against it, and files that it wrote.
released = executable('released', 'v0.1/program.cc', dependencies: cli_dep, override_options: quickly)
test('0.1 on the cpu', released, args: meson.current_build_dir() / 'saved', suite: 'host')
if 'simulator' in targets
  released_cuda = executable(
    'released-cuda',
    simulate.process('v0.1/program.cu'),
    dependencies: [engine_sim_dep, api_dep],
    override_options: quickly,
  )
  test('0.1 on the simulator', released_cuda, suite: 'simulator')
endif
