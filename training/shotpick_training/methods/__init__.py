"""The ways to train a policy, and what they share. `registry` lists them."""
