"""The base classes of the policies that can be trained."""
