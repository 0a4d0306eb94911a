"""What goes in and out: examples, requests and selections, and the values inside them."""
