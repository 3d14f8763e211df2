"""Mail about jobs (`notification`): `outbox` says what is due, and `mailer` has it delivered."""
