"""Recognisers: each looks at the one scan of DATA, and proposes Readings. None decides.

Any module here that has a function `propose(scan) -> Iterable[Proposal]` is one. What it logs or
warns of is only said if one of its proposals is taken.
"""
