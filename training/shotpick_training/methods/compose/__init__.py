"""The default policy for outputs with structure: it composes its picks from their parts."""
