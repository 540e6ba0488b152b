"""The command line. It parses options, calls a service and formats the result."""
