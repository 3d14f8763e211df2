"""Reaching RabbitMQ and Redis: names, credentials and connections."""
