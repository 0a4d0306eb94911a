"""The calls through the gateway: their records, and the checks that can stop skipping."""
