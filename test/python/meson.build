here = meson.current_source_dir()
test_modules = [here, here / '../devices/stand_in', here / '../support']

# In front of what the caller has there, which may be another PyTorch.
stand_in_env = environment()
stand_in_env.prepend('PYTHONPATH', meson.project_build_root() / 'python', test_modules)
test('python', py, args: [discover, here], env: stand_in_env, depends: python_package, suite: 'python', timeout: 900)

if with_simulator
  null_env = environment({'STEPGRAPH_TEST_DEVICE': 'cuda'})
  null_env.prepend('PYTHONPATH', test_modules)
  foreach name, suite : {
    'python on the null device': [here, ['--values']],
    'graphs and memory on the null device': [here / 'on_null_device', []],
  }
    test(
      name,
      py,
      args: [null_device_launcher, suite[1], '-m', 'unittest', 'discover', '-s', suite[0]],
      env: null_env,
      depends: [python_package, null_device_lib],
      suite: 'python',
      timeout: 1800,
    )
  endforeach
endif
