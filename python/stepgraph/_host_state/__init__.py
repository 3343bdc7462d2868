"""Finds the Python state that a step reads and writes, so that a replay can stand in for it.

A replay runs none of the step's Python. So the audited calls are followed instruction by
instruction, and each *place* that they touch is noted: a global, an attribute, an item, a cell, a
slot or a whole container, also one that is absent. Then, for a place that the step

    reads                         a guard compares it before each replay;
    stores, counts or appends to  the same is done after each replay;
    reads, and that has changed   a plain value joins the key, and any other drops the graphs.

What fits none of these, such as a timestamp, is a *finding*, and the step runs eagerly.

    events.py     hears of calls, instructions and returns, on each version of CPython
    bytecode.py   says what each instruction takes from the stack, and what it does
    tracer.py     keeps a copy of each frame's stack, which CPython does not show
    closures.py   finds the cells of a frame, which CPython does not show either
    calls.py      works out the places behind a call; attributes.py and containers.py are its bases
    escaped.py    keeps the objects that went into C, for when one comes back unrecognized
    footprint.py  notes what one call did to each of places.py's places
    review.py     compares two calls, and gives the effects.py that a replay repeats
    guards.py     watches what all of a step's graphs have read

Nothing here knows a framework. State that is kept in C is out of sight, and left to audits.
"""
