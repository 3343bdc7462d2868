# <stepgraph/stepgraph.h>: all that wraps and times a loop, without the ops or the ranks.
api_dep = declare_dependency(include_directories: 'include', dependencies: report_dep)
stepgraph_dep = declare_dependency(dependencies: [api_dep, cuda_backend_dep])
