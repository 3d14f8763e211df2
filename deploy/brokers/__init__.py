"""Finds, configures and runs Redis and RabbitMQ, and makes their accounts, for any pool."""
