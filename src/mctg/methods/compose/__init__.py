"""compose: attributes that interact only by adding, which is what carries over to new combinations.

`head` learns the additive terms, and `attribution` divides them among confounded aspects. `terms`
turns them into next-token scores, `steering` guides those, `surprise` keeps them fluent, and the
guide of `methods.drafts` checks finished texts.
"""
