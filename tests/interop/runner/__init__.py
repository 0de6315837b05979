"""Builds the clients, starts the servers and reports on the cases."""
