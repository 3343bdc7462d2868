sources = files(
  '__init__.py',
  '_audit.py',
  '_blame.py',
  '_capture.py',
  '_check.py',
  '_flights.py',
  '_gpu.py',
  '_gradients.py',
  '_graphed.py',
  '_harness.py',
  '_hazards.py',
  '_hooks.py',
  '_leaves.py',
  '_live.py',
  '_loans.py',
  '_lookout.py',
  '_memory.py',
  '_optimizers.py',
  '_placement.py',
  '_refusals.py',
  '_replayer.py',
  '_scaling.py',
  '_scope.py',
  '_settings.py',
  '_signature.py',
  '_spying.py',
  '_tape.py',
  '_undo.py',
)
py.install_sources(sources, subdir: 'stepgraph/torch')
foreach source : sources
  python_package += import('fs').copyfile(source)
endforeach
