"""compose: attributes that interact only by adding, which is what carries over to new combinations.

`head` learns the additive terms, `attribution` divides them among confounded aspects, `steering`
turns them into next-token scores, `surprise` keeps those fluent, and `guide` checks finished texts.
"""
