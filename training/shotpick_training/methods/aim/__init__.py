"""The policy for labels, choices, numbers and images: it aims at one guess of the answer."""
