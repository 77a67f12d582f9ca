"""Best of N: write several drafts of a text, and keep one that looks right.

`choosing` is the rule, and `guide` the classifier behind it; compose uses both with its own states.
`filter` puts the guide on a frozen backbone, which serves any other method.
"""
