# A folder for each release: programs written against it, and files that it wrote.
foreach release : ['0.1', '0.2']
  released = executable(f'released-@release@', f'v@release@/program.cc', dependencies: cli_dep, override_options: quickly)
  test(f'@release@ on the cpu', released, args: meson.current_build_dir() / f'saved-@release@', suite: 'host')
  if 'simulator' in targets
    released_cuda = executable(
      f'released-cuda-@release@',
      simulate.process(f'v@release@/program.cu'),
      dependencies: [engine_sim_dep, api_dep, c_api_sim_dep],
      override_options: quickly,
    )
    test(f'@release@ on the simulator', released_cuda, suite: 'simulator')
  endif
endforeach
if with_cuda
  # On a GPU host, the bundle runs this.
  executable('released-c-api', 'v0.2/program.cu', dependencies: c_api_dep, link_language: 'cpp')
endif
