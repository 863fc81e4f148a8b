"""A network as flat ops: what they are, what they cost, what makes them safe to run, and what the head's mean."""
