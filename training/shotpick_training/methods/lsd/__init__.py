"""LSD, a dueling DQN."""
