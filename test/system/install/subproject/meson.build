# A user's project, with stepgraph linked or copied to subprojects/stepgraph.
project('consumer', 'cpp', default_options: {'cpp_std': 'c++20'})

stepgraph = dependency('stepgraph-ops', fallback: 'stepgraph')
test('model', executable('model', 'model.cc', dependencies: stepgraph))
