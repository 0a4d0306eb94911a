"""The gateway: a provider's own routes, with examples added on the way to one upstream."""
