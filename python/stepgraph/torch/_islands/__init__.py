"""Eager islands: functions that run as Python on every call, between the graphs of a program.

In a warm-up or an eager call, an island is a plain call. In an audit it runs out of the audit's
sight, and a plan is noted of it. In a capture it does not run at all: it allocates its results by
that plan, and splits the graph. So it runs once in each call, and always on real values.

To autograd it is one node. Its backward pass splits the graph again, and there differentiates the
eager graph that the same call has built.

    site.py          one call of an island within a step, and how to run it on given tensors
    arguments.py     the copies that it gets, and how its changes come back
    python_state.py  what it sees of the Python state that the step has changed
    plan.py          what a capture needs to know of it
    audit.py         records it as one op of an audited call
    run_watcher.py   finds, in that run, what a replay could not do for it
    capture.py       adds it to a program
"""
