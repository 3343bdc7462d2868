"""Pads a module's arguments to a few sizes, so that batches of any length share a few graphs.

buckets.py  what the user declares, and the padding of one call
padder.py   checks each bucket on its first calls, and cuts the results of later ones back
trial.py    one run of both passes, without randomness or rounding, that is then taken back
verdict.py  compares a padded trial with an unpadded one, and names a likely cause
advice.py   proposes buckets from the sizes that were seen
"""
