"""What the library runs on: devices, array types and optional packages."""
