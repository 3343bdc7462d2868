# Tests of the project as a whole.
subdir('fuzz')
subdir('stress')

here = meson.current_source_dir()
build_env = {'STEPGRAPH_BUILD': meson.global_build_root(), 'PYTHONPATH': here / '../support'}
test('docs', python, args: [discover, here / 'docs'], suite: 'docs')
test('use from outside', python, args: [discover, here / 'install'], env: build_env, depends: [stepgraph_exe, with_cuda ? c_api_lib : []], suite: 'install', timeout: 900)
if with_simulator
  subdir('hardware')
  subdir('kernels')
  test('simulate', python, args: [discover, here / 'simulate'], env: build_env, depends: stepgraph_sim_exe, suite: 'install', timeout: 900)
endif
if get_option('python') == 'yes'
  test('pip', py, args: [discover, here / 'pip'], suite: 'install', timeout: 1800)
  package_env = environment()
  package_env.prepend('PYTHONPATH', meson.project_build_root() / 'python')
  test('reference', py, args: [discover, here / 'reference'], env: package_env, depends: python_package, suite: 'python', timeout: 900)
endif
