"""The selection loop, and the policies that it runs."""
