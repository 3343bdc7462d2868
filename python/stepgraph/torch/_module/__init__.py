"""Graphs a module's forward pass and its backward pass apart, under a loop that is the user's.

A replayed call is one autograd node over the call's arguments and the real parameters, so their
hooks fire. Its activations stay in the pool until its backward pass, and are copied out only if
another replay comes first.

    forward_pass.py  calls the module's own forward, and hands its results to the caller
    passes.py        what the warm-ups of one key have shown of its two passes
    audit.py         an audited call, which also rehearses the backward pass
    watchers.py      sees which outputs get gradients, and which the caller changes
    inner_results.py notices that the gradient of one output by another is wanted
    capture.py       the forward graph, and a backward graph for each set of results with gradients
    waiting.py       a replayed call between its two passes
    backward.py      its node, and its backward passes
    recompute.py     a backward pass that no graph was made for
    room.py          leaves the rest of the loop the memory that it needs
    extra_steps.py   posts backward passes to the ledger
    replayer.py      joins these to the keys, the policy and the ledger
"""
