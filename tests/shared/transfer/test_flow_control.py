import asyncio

from hypothesis import given, settings
from hypothesis import strategies as st

from kuntur.shared.transfer.concurrency import AsyncCreditWindow, CreditWindow, UnansweredRequests


class Network:
    """A machine and a shadow, with each message's fate in the test's hands."""

    def __init__(self, size, costs):
        self.window = CreditWindow(size)
        self.unanswered = UnansweredRequests()
        self.open = {}
        self.done = []
        self.sent = []
        self.working = set()
        self.in_flight = []
        for request, (transfer, cost) in enumerate(costs):
            self.window.wait(transfer, request, cost)
        self.admit()

    def admit(self):
        for request, cost in self.window.admit():
            self.open[request] = cost
            self.unanswered.sent(request)
            self.send(request)

    def send(self, request):
        self.sent.append(request)
        self.in_flight.append(("request", request))

    def deliver(self, message):
        match message:
            case "request", request:
                self.working.add(request)
            case "probe", number:
                self.in_flight.append(("working", number, set(self.working)))
            case "working", number, working:
                for request in self.unanswered.lost(number, working):
                    self.send(request)
            case "answer", request if request in self.open:
                self.unanswered.settled(request)
                self.window.release(self.open.pop(request))
                self.done.append(request)
                self.admit()

    def step(self, action, choice):
        if action == "probe":
            self.in_flight.append(("probe", self.unanswered.probe()))
        elif action == "crash":
            self.working.clear()
        elif action == "answer" and self.working:
            request = sorted(self.working)[choice % len(self.working)]
            self.working.remove(request)
            self.in_flight.append(("answer", request))
        elif action in ("deliver", "lose", "repeat") and self.in_flight:
            index = choice % len(self.in_flight)
            message = self.in_flight[index] if action == "repeat" else self.in_flight.pop(index)
            if action != "lose":
                self.deliver(message)

    def settle(self):
        self.step("probe", 0)
        while self.in_flight or self.working:
            self.step("deliver" if self.in_flight else "answer", 0)


costs = st.lists(st.tuples(st.integers(0, 3), st.integers(1, 10)), max_size=30)


def steps(*actions):
    return st.lists(st.tuples(st.sampled_from(actions), st.integers(0, 50)), max_size=150)


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 30), costs, steps("deliver", "lose", "repeat", "answer", "probe", "crash"))
def test_all_is_done_once_within_the_window_despite_loss_and_disorder(size, costs, steps):
    network = Network(size, costs)
    for step in steps:
        network.step(*step)
        assert network.window.used == sum(network.open.values()) < size + 10
    network.settle()
    assert sorted(network.done) == list(range(len(costs)))
    assert network.window.used == 0
    assert not network.unanswered


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 30), costs, steps("deliver", "answer", "probe"))
def test_nothing_is_repeated_to_a_shadow_that_is_only_slow(size, costs, steps):
    network = Network(size, costs)
    for action, choice in steps:
        network.step(action, 0 if action == "deliver" else choice)
    network.settle()
    assert sorted(network.sent) == list(range(len(costs)))


def test_a_backlog_of_probes_repeats_a_request_once():
    unanswered = UnansweredRequests()
    unanswered.sent(1)
    probes = [unanswered.probe() for _ in range(5)]
    assert [unanswered.lost(probe, []) for probe in probes] == [[1], [], [], [], []]


def test_transfers_take_turns():
    window = CreditWindow(6)
    for piece in range(100):
        window.wait("large", f"large{piece}", 1)
    window.wait("small", "small0", 1)
    window.wait("small", "small1", 1)
    admitted = [ticket for ticket, _ in window.admit()]
    assert admitted == ["large0", "small0", "large1", "small1", "large2", "large3"]


def test_a_cancelled_task_keeps_no_credit():
    async def main():
        credit, order = AsyncCreditWindow(1), []

        async def use(name):
            async with credit.using(name, 1):
                order.append(name)

        async with credit.using("first", 1):
            tasks = [asyncio.create_task(use(name)) for name in ("waiting", "admitted", "last")]
            await asyncio.sleep(0)
            tasks[0].cancel()
        tasks[1].cancel()
        await asyncio.wait_for(tasks[2], 5)
        return order

    assert asyncio.run(main()) == ["last"]
