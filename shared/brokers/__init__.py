"""How daemons reach the two brokers, Redis and RabbitMQ, and the names that they use there."""
