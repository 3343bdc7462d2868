soak = executable('soak', 'soak.cc', dependencies: api_dep)
test('soak', soak, args: '200000', suite: 'host', timeout: 300)
