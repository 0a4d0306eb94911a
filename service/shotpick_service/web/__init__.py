"""What stands between HTTP and the routes: keys, limits, bodies and errors."""
