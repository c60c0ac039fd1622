"""One module a family holds the inputs that show its faults."""
