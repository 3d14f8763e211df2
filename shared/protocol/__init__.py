"""The messages that daemons exchange, a module for each conversation.

Messages through RabbitMQ may be lost, repeated or late. So each states a fact or a wish whole,
rather than a change, and is repeated until its effect is seen.
"""
