"""The code that several parts of Kuntur use. Each line imports only the lines below it.

- `client`: the library behind the commands, the web pages, DAGMan and the Python API.
- `submit`, `attempt`, `shell`: the submit language; one run of a job; an ssh server inside a job.
- `transfer`, `storage`, `environments`: jobs' files; their URLs; their Python packages.
  `daemon`, `collector`, `matching`: what every daemon has; the pool's ads; when two ads match.
- `agent`, `brokers`: the process that acts as a user; the links to Redis and RabbitMQ.
- `protocol`: the messages and requests.
- `config`, `eventlog`: settings; jobs' event logs.
- `job`: what a job's attributes mean.
- `macros`, `classad`: the syntax that submit and configuration files share; ClassAds.
- `ipc`, `system`: msgpack and sockets; calls to the operating system.
- `chirp`: `condor_chirp`, which jobs run.
"""
