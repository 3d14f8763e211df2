"""The messages that daemons exchange, with a module for each conversation.

`matching` is between the negotiator, schedds and machines; `orders` and `reports` between a schedd
and a machine; `transfer` between a shadow and a machine; `shadow` between a schedd and its shadow;
`remote` between schedds; and `accounting` between a schedd and the negotiator. `tunnel` has the
bytes of a shell in a job. `codec` and `channel` carry them all. The package `client` has the
requests of users' programs to a schedd.

Messages through RabbitMQ may be lost, repeated or late. So each states a whole fact or desired
state, rather than a change, and is repeated until its effect is seen.
"""
