workload_sources = files(
  'cnn.cc',
  'deep.cc',
  'gpt.cc',
  'lstm.cc',
  'mlp.cc',
  'rollout.cc',
  'siamese.cc',
  'spin.cc',
)
